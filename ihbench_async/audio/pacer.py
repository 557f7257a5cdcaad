"""Sends audio at the speed of speech.

Sleeping 20 ms between 20 ms chunks drifts: every wake-up is a little late and the delays add up.
So each chunk has an absolute deadline, worked out from the samples sent so far, and a late chunk
does not delay the next. As from a microphone, a chunk is due when its audio has ended.
"""

from __future__ import annotations

import math
from array import array
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio

from ihbench_async.audio.clip import BYTES_PER_SAMPLE, Audio


@dataclass(frozen=True)
class Lateness:
    p99_s: float
    max_s: float


class Pacer:
    """Paces the turns that lead up to one reply, and keeps count of how well it did."""

    def __init__(self, chunk_ms: int) -> None:
        self._chunk_ms = chunk_ms
        self._late_s = array("d")
        self.speech_ended_at: float | None = None

    async def stream(self, audio: Audio, send: Callable[[bytes], Awaitable[None]]) -> None:
        """Send PCM at 1.0x. Returns at the clip's true end."""
        bytes_per_second = audio.rate * BYTES_PER_SAMPLE
        size = audio.rate * self._chunk_ms // 1000 * BYTES_PER_SAMPLE
        start = due = anyio.current_time()
        for offset in range(0, len(audio.data), size):
            chunk = audio.data[offset : offset + size]
            due = start + (offset + len(chunk)) / bytes_per_second
            await anyio.sleep_until(due)
            await send(chunk)
            self._late_s.append(max(0.0, anyio.current_time() - due))
        self.speech_ended_at = due

    async def wait_out(self, audio: Audio) -> None:
        """Let the clip's time pass, for a backend that takes it whole."""
        self.speech_ended_at = anyio.current_time() + audio.seconds
        await anyio.sleep_until(self.speech_ended_at)

    def lateness(self) -> Lateness | None:
        if not self._late_s:
            return None
        ordered = sorted(self._late_s)
        return Lateness(ordered[math.ceil(0.99 * len(ordered)) - 1], ordered[-1])
