"""Text and JSON input, in whatever encoding and layout it was saved."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from ihbench_async.errors import DataError


@dataclass(frozen=True)
class Record:
    """A JSON object, and where it was read, for messages."""

    fields: dict[str, Any]
    where: str


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise DataError([f"{path}: {error.strerror}"]) from error


def read_text(path: Path) -> str:
    return _decoded(path, read_bytes(path))


def _decoded(path: Path, raw: bytes) -> str:
    try:
        return raw.decode(_encoding_of(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DataError([f"{path}:{line}: not UTF-8 or UTF-16 text; save it as UTF-8"]) from error


def _encoding_of(raw: bytes) -> str:
    if raw.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows in the zero byte beside an ASCII first character.
    if raw[:1] == b"\0":
        return "utf-16-be"
    return "utf-16-le" if raw[1:2] == b"\0" else "utf-8-sig"


def read_records(path: Path, faults: list[str], *, may_be_torn: bool = False) -> Iterator[Record]:
    """The objects in a JSONL file or a JSON array. What can't be read goes to `faults`.

    `may_be_torn` passes over a last line that its writer did not finish.
    """
    raw = read_bytes(path)
    text = _decoded(path, _without_torn_line(raw) if may_be_torn else raw)
    for where, value in _json_values(path, text, faults):
        if isinstance(value, dict):
            yield Record(with_plain_keys(value), where)
        else:
            faults.append(f"{where}: expected a JSON object")


def _without_torn_line(raw: bytes) -> bytes:
    written = raw.rstrip(b"\0")  # a power cut can leave zeros in place of the last write
    if written and _encoding_of(written) != "utf-8-sig":
        return raw
    start = written.rfind(b"\n") + 1
    try:
        orjson.loads(written[start:])
    except orjson.JSONDecodeError:
        return written[:start] if written[start : start + 1] == b"{" else written
    return written


def _json_values(path: Path, text: str, faults: list[str]) -> Iterator[tuple[str, Any]]:
    if text.lstrip().startswith("["):
        try:
            items = orjson.loads(text)
        except orjson.JSONDecodeError as error:
            faults.append(f"{path}:{error.lineno}: not valid JSON: {error.msg}")
            return
        yield from ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))
        return
    # Not splitlines(): it also splits at U+2028, which JSON strings may hold.
    for number, line in enumerate(re.split(r"\r\n|\r|\n", text), 1):
        if not line.strip():
            continue
        try:
            yield f"{path}:{number}", orjson.loads(line.lstrip("\ufeff"))
        except orjson.JSONDecodeError as error:
            faults.append(f"{path}:{number}: not valid JSON: {error.msg}")


@lru_cache(maxsize=1024)
def plain_word(word: str) -> str:
    """`Topic Switch` and `topic-switch` both become `topic_switch`."""
    return re.sub(r"[\s-]+", "_", word.strip().lower())


def with_plain_keys(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return {plain_word(str(key)): value for key, value in fields.items()}
