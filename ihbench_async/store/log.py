"""A JSONL file that only grows, by whole lines."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import orjson

from ihbench_async.files.writing import write_atomically


def _line(row: Mapping[str, Any]) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


class AppendLog:
    def __init__(self, path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
        """Opens the file holding exactly `rows`. If it differs, it is replaced in one step."""
        content = b"".join(map(_line, rows))
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)
        self.path = path
        self._file = path.open("ab", buffering=0)
        self._size = self._synced_size = len(content)

    def append(self, row: Mapping[str, Any]) -> None:
        """Once this returns, the row outlives the process. If it raises, nothing was added."""
        line = _line(row)
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size += written

    def sync(self) -> None:
        """Make the rows outlive a power cut too. Blocks."""
        size = self._size
        if size != self._synced_size:
            os.fsync(self._file.fileno())
            self._synced_size = size

    def close(self) -> None:
        self._file.close()
