"""Journal entries: each failed attempt, single verdict or step, written as it arrives."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ihbench_async.errors import ProviderError
from ihbench_async.store.rows import Key, ResponseRow
from ihbench_async.usage import Usage, usage_to_json

Entry = dict[str, Any]


def _entry(key: Key, call: str, usage: Usage | None) -> Entry:
    return {"sample_id": key[0], "epoch": key[1], "call": call, "usage": usage_to_json(usage)}


def failed_attempt(key: Key, call: str, error: ProviderError) -> Entry:
    reason = str(error).encode(errors="replace").decode()
    return _entry(key, call, error.usage) | {"error": type(error).__name__, "reason": reason}


def verdict_given(
    reply: ResponseRow,
    call: str,
    fields: Mapping[str, Any],
    *,
    raw: str,
    usage: Usage | None,
    simulated: bool,
) -> Entry:
    judged = {"response_digest": reply.digest, "verdict": fields, "raw": raw}
    return _entry(reply.key, call, usage) | judged | {"simulated": simulated}


def answer_given(
    key: Key, call: str, question: str, text: str, *, usage: Usage | None, **labels: Any
) -> Entry:
    """A step in making a conversation. `question` is a digest of what was asked."""
    answer = text.encode(errors="replace").decode()
    return _entry(key, call, usage) | {"question": question, "answer": answer, **labels}


def note_taken(key: str, text: str) -> Entry:
    return {"note": key, "text": text}


def notes(entries: Iterable[Entry]) -> dict[str, str]:
    return {entry["note"]: entry["text"] for entry in entries if "note" in entry}


class Verdicts:
    """The journal's verdicts. Each holds only for the very reply that it judged."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        self._entries: dict[tuple[Any, ...], Entry] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        if "verdict" in entry:
            names = ("sample_id", "epoch", "call", "response_digest")
            self._entries[tuple(map(entry.get, names))] = entry

    def forget(self, reply: ResponseRow, call: str) -> None:
        self._entries.pop((*reply.key, call, reply.digest), None)

    def find(self, reply: ResponseRow, call: str) -> Entry | None:
        return self._entries.get((*reply.key, call, reply.digest))
