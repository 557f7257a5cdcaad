"""Keeps whatever happens to the terminal away from a run: it may block, close or hang up."""

from __future__ import annotations

import io
import os
import select
import signal
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import TextIO

# One thread keeps stdout and stderr in order. Python waits for it at exit, so nothing is cut off.
_writer = ThreadPoolExecutor(1, thread_name_prefix="terminal")


class _BackgroundStream(io.TextIOBase):
    """Writing never waits and never fails."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.last_write: Future[None] | None = None

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._stream.encoding

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()

    def write(self, text: str) -> int:
        if not isinstance(text, str):  # which is how typer tells a text stream from a binary one
            raise TypeError("write() takes text")
        try:
            self.last_write = _writer.submit(self._write_now, text)
        except RuntimeError:  # Python is exiting, and the thread has ended
            self._write_now(text)
        return len(text)

    def _write_now(self, text: str) -> None:
        with suppress(OSError):
            if self._stream.isatty() and sys.platform == "win32":  # its console takes no bytes
                print(text, end="", file=self._stream, flush=True)
                return
            # Past Python's buffer, whose failed flush at exit would change the exit status.
            content = text.encode(self.encoding, "backslashreplace")
            while content:
                try:
                    content = content[os.write(self.fileno(), content) :]
                except BlockingIOError:
                    select.select([], [self], [])


def write_any_character() -> None:
    """A file or a pipe gets UTF-8 on Windows too, so that no name in it is mangled."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def detach_from_terminal() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:  # it was closed before we started
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115
        elif stream is getattr(sys, f"__{name}__"):
            setattr(sys, name, _BackgroundStream(stream))
    if sys.platform != "win32":
        for ignored in (signal.SIGHUP, signal.SIGTTOU):
            signal.signal(ignored, signal.SIG_IGN)


def terminal_is_behind() -> bool:
    """Progress is then left out, so that it doesn't pile up."""
    last = getattr(sys.stderr, "last_write", None)
    return last is not None and not last.done()
