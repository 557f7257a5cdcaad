"""What was sent and received for a row, for `--trace`. It holds no headers and no audio."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal

import anyio

from ihbench_async.config.secrets import Secrets
from ihbench_async.files.text import parse_json, whole_characters

_AUDIO = "[audio]"
_ABOUT_AUDIO = {"format", "mimeType", "mime_type"}
_SHORTEST_BARE_AUDIO = 64
_DEEPEST = 64

_current: ContextVar[Trace | None] = ContextVar("trace", default=None)


class Trace:
    def __init__(self, secrets: Secrets, outer: Trace | None) -> None:
        self.items: list[dict[str, Any]] = []
        self.outermost: Trace = outer.outermost if outer else self
        self._secrets = secrets
        self._started = anyio.current_time()

    def note(self, direction: Literal["sent", "received"], content: bytes, **about: Any) -> None:
        item = self._clean(about) | {direction: self._clean(_readable(content))}
        last = self.items[-1] if self.items else {}
        if _AUDIO in str(item) and all(last.get(key) == value for key, value in item.items()):
            last["times"] = last.get("times", 1) + 1  # a second of speech is 50 frames
        else:
            self.items.append({"at_s": round(anyio.current_time() - self._started, 3), **item})

    def _clean(self, value: Any, depth: int = 0) -> Any:
        if depth > _DEEPEST:
            return "..."
        if isinstance(value, list):
            return [self._clean(each, depth + 1) for each in value]
        if isinstance(value, dict):
            return {
                self._clean(key): _AUDIO if _is_audio(value, key) else self._clean(each, depth + 1)
                for key, each in value.items()
            }
        if isinstance(value, int) and abs(value) >= 2**63:
            return str(value)
        return self._secrets.redact(whole_characters(value)) if isinstance(value, str) else value


def _is_audio(fields: dict[str, Any], key: str) -> bool:
    is_delta = key == "delta" and str(fields.get("type")).endswith("audio.delta")
    if not isinstance(value := fields[key], str) or not (is_delta or key in ("audio", "data")):
        return False
    # A tool's result may have such a key too.
    is_long = len(value) > _SHORTEST_BARE_AUDIO and " " not in value
    return is_long or "audio" in str(fields.get("type")) or not _ABOUT_AUDIO.isdisjoint(fields)


def _readable(content: bytes) -> Any:
    if content.startswith((b"data:", b":", b"event:")):
        return [_readable(line[5:]) for line in content.splitlines() if line.startswith(b"data:")]
    try:
        return parse_json(content)
    except ValueError:
        return _AUDIO if b"\0" in content else content.decode(errors="replace")


def current_trace() -> Trace | None:
    return _current.get()


@contextmanager
def tracing(secrets: Secrets) -> Iterator[Trace]:
    token = _current.set(trace := Trace(secrets, _current.get()))
    try:
        yield trace
    finally:
        _current.reset(token)
