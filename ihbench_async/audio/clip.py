"""Audio in the form that a backend asked for."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

import pybase64

BYTES_PER_SAMPLE = 2


@dataclass(frozen=True)
class AudioFormat:
    """`pcm16` is bare little-endian samples; `wav` is the same in a file. Both are mono.

    With no `rate`, a clip keeps its own.
    """

    encoding: Literal["pcm16", "wav"]
    rate: int | None = None

    def __post_init__(self) -> None:
        if self.encoding not in ("pcm16", "wav"):
            raise ValueError(f"the encoding must be 'pcm16' or 'wav', and not {self.encoding!r}")


@dataclass(frozen=True, kw_only=True)
class Audio:
    data: bytes = field(repr=False)
    encoding: Literal["pcm16", "wav"]
    rate: int
    seconds: float

    @property
    def base64(self) -> bytes:
        return pybase64.b64encode(self.data)


def pcm_audio(data: bytes, rate: int) -> Audio:
    seconds = len(data) / BYTES_PER_SAMPLE / rate
    return Audio(data=data, encoding="pcm16", rate=rate, seconds=seconds)
