"""Finds the JSON that was asked for in what a model wrote."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ihbench_async.files.text import whole_characters

M = TypeVar("M", bound=BaseModel)

_OBJECT_START = re.compile(r'\{\s*"')


def parse_answer(shape: type[M], answer: str) -> M:
    """Prose or a fence may surround the object. Raises `ValueError`, with the first fault."""
    sound, faults = [], []
    for candidate in list(_candidates(answer)) or [answer]:
        try:
            sound.append(shape.model_validate_json(candidate))
        except ValidationError as error:
            fault = error.errors()[0]
            faults.append(" ".join([*map(str, fault["loc"]), fault["msg"]]))
    if not sound:
        raise ValueError(faults[0])
    if any(each != sound[0] for each in sound):
        raise ValueError("it holds several JSON objects, and they differ")
    return sound[0]


def escaped_in_json(text: str, words: Sequence[str]) -> str:
    """Spells the words with an escape where a JSON object quotes them. Its value stays the same."""
    quoted = [word for word in words if word in text]
    pieces, done = [], 0
    for start, end in _objects_in(text) if quoted else ():
        if end:
            inside = text[start:end]
            for word in quoted:
                inside = inside.replace(word, f"\\u{ord(word[0]):04x}{word[1:]}")
            pieces += [text[done:start], inside]
            done = end
    return "".join(pieces) + text[done:]


def _objects_in(text: str) -> Iterator[tuple[int, int | None]]:
    """Where each starts and ends. A malformed one has no end."""
    position = 0
    while found := _OBJECT_START.search(text, position):
        try:
            end = json.JSONDecoder().raw_decode(text, found.start())[1]
        except (ValueError, RecursionError):
            end = None
        yield found.start(), end
        position = end or found.end()


def _candidates(answer: str) -> Iterator[str]:
    for start, end in _objects_in(answer):
        if end is None:
            # What is broken may have been the real answer, and what came before it a draft.
            raise ValueError("its JSON is malformed")
        found = answer[start:end]
        if "\\u" in found:  # it may spell half a surrogate pair
            found = json.dumps(json.loads(found), ensure_ascii=False)
        yield whole_characters(found)
