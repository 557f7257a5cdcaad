"""Text and JSON input, in whatever encoding and layout it was saved."""

from __future__ import annotations

import codecs
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import orjson

from ihbench_async.errors import DataError

_NOT_UNICODE = "not UTF-8 or UTF-16 text; save it as UTF-8"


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
    raw = read_bytes(path)
    try:
        return raw.decode(_encoding_of(raw))
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise DataError([f"{path}:{line}: {_NOT_UNICODE}"]) from error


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
    try:
        with path.open("rb") as file:
            for where, value in _json_values(path, file, faults, may_be_torn):
                if isinstance(value, dict):
                    yield Record(with_plain_keys(value), where)
                else:
                    faults.append(f"{where}: expected a JSON object")
    except OSError as error:
        raise DataError([f"{path}: {error.strerror}"]) from error


def _json_values(
    path: Path, file: io.BufferedReader, faults: list[str], may_be_torn: bool
) -> Iterator[tuple[str, Any]]:
    """A line at a time where it can be, so that a large file is never in memory twice."""
    lines: Iterable[bytes] = file
    start = file.peek()
    if start.strip(b"\0") and _encoding_of(start) != "utf-8-sig":
        start = read_text(path).encode()
        lines = io.BytesIO(start)
    if start.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"["):
        items = _parsed(b"".join(lines), path, 1, faults) or []
        yield from ((f"{path}, item {number}", item) for number, item in enumerate(items, 1))
        return
    for number, line in enumerate((part for each in lines for part in each.splitlines(True)), 1):
        unfinished = may_be_torn and not line.endswith(b"\n")
        if unfinished:
            line = line.rstrip(b"\0")  # a power cut can leave zeros in place of the last write
        problems = [] if unfinished and line.startswith(b"{") else faults
        if line.removeprefix(codecs.BOM_UTF8).strip():
            known = len(problems)
            value = _parsed(line.rstrip(), path, number, problems)
            if len(problems) == known:
                yield f"{path}:{number}", value


def _parsed(content: bytes, path: Path, first_line: int, faults: list[str]) -> Any:
    try:
        return orjson.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = first_line + content.count(b"\n", 0, error.start)
        faults.append(f"{path}:{line}: {_NOT_UNICODE}")
    except orjson.JSONDecodeError as error:
        faults.append(f"{path}:{first_line + error.lineno - 1}: not valid JSON: {error.msg}")
    return None


@lru_cache(maxsize=1024)
def plain_word(word: str) -> str:
    """`Topic Switch` and `topic-switch` both become `topic_switch`."""
    return re.sub(r"[\s-]+", "_", word.strip().lower())


def with_plain_keys(fields: Mapping[Any, Any]) -> dict[str, Any]:
    return {plain_word(str(key)): value for key, value in fields.items()}
