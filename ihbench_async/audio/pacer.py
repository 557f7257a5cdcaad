"""Sends audio at the speed of speech.

Sleeping 20 ms between 20 ms chunks drifts: every wake-up is a little late and the delays add up.
So each chunk has an absolute deadline, worked out from the samples sent so far, and a late chunk
does not delay the next. As from a microphone, a chunk is due when its audio has ended.
"""

from __future__ import annotations

import math
from array import array
from asyncio import get_running_loop
from collections.abc import Callable, Sequence

import anyio

from ihbench_async.audio.clip import BYTES_PER_SAMPLE, Audio
from ihbench_async.audio.metronome import Beats, metronome

Send = Callable[[bytes], bool]  # False if the connection can't take the chunk yet

_RETRY_SEND_S = 0.002


class Pacer:
    """Paces the turns that lead up to one reply, and keeps count of how well it did."""

    def __init__(self, chunk_ms: int) -> None:
        self._chunk_ms = chunk_ms
        self.late_s = array("d")  # for each chunk
        self.paced_s = 0.0
        self.speech_ended_at: float | None = None

    async def stream(self, audio: Audio, send: Send) -> None:
        """Send PCM at 1.0x. Returns at the clip's true end."""
        self.paced_s += audio.seconds
        await metronome().play(self._beats(audio, send))

    def _beats(self, audio: Audio, send: Send) -> Beats:
        now, pcm = get_running_loop().time, audio.data
        bytes_per_second = audio.rate * BYTES_PER_SAMPLE
        size = audio.rate * self._chunk_ms // 1000 * BYTES_PER_SAMPLE
        start = due = now()
        for offset in range(0, len(pcm), size):
            due = start + min(offset + size, len(pcm)) / bytes_per_second
            yield due
            while not send(pcm[offset : offset + size]):
                yield now() + _RETRY_SEND_S
            self.late_s.append(now() - due)
        self.speech_ended_at = due

    async def wait_out(self, audio: Audio) -> None:
        """Let the clip's time pass, for a backend that takes it whole."""
        self.speech_ended_at = anyio.current_time() + audio.seconds
        await self.pause(audio.seconds)

    async def pause(self, seconds: float) -> None:
        self.paced_s += seconds
        await anyio.sleep(seconds)


def percentile(values: Sequence[float], share: float) -> float | None:
    """By nearest rank, so that it is a value that really occurred."""
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)] if values else None
