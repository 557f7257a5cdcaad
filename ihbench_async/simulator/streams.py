"""Audio that arrives in chunks, and how closely it kept to real time.

The server can't know when a client's clock started. It takes the chunk that came earliest,
relative to the audio before it, as on time, and measures every other chunk against that one.
"""

import time
import zlib
from array import array
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .audio import AudioFormat
from .context import Turn

BULK_CHUNK_S = 1.0  # a turn that opens with more than this is an upload, not a stream
END_OF_SPEECH_S = 0.5
_BIN_MS = 0.05
_BINS = 40_000


@dataclass(frozen=True, slots=True, eq=False)
class StreamedTurn:
    audio_s: float
    first_chunk_s: float
    wall_s: float  # from the first chunk to the last
    lateness_ms: NDArray[np.float32]  # one entry a chunk

    @property
    def chunks(self) -> int:
        return len(self.lateness_ms)

    @property
    def rate(self) -> float:
        """Audio seconds per wall second. The first chunk's audio predates its arrival."""
        return (self.audio_s - self.first_chunk_s) / self.wall_s if self.wall_s else float("inf")


class AudioBuffer:
    """The turn being received. It holds the samples only if told to keep them."""

    def __init__(self, *, keep: bool = False) -> None:
        self.seconds = 0.0
        self._kept = bytearray() if keep else None
        self._form: AudioFormat | None = None
        self._bytes = 0
        self._digest = 0
        self._silence_s = 0.0
        self._arrivals = array("d")
        self._audio_ends = array("d")

    def append(self, samples: bytes, form: AudioFormat) -> None:
        self._arrivals.append(time.perf_counter())
        self._form = form
        if self._kept is not None:
            self._kept += samples
        self._bytes += len(samples)
        self._digest = zlib.crc32(samples, self._digest)
        self.seconds = self._bytes / form.bytes_per_s
        self._audio_ends.append(self.seconds)

    def speech_ended(self, samples: bytes, form: AudioFormat) -> bool:
        """Toy turn detection, fed each appended chunk: sound, then enough digital silence."""
        is_silent = not samples.strip(form.silence)
        self._silence_s = self._silence_s + len(samples) / form.bytes_per_s if is_silent else 0.0
        return END_OF_SPEECH_S <= self._silence_s < self.seconds - 1e-6

    def turn(self) -> Turn:
        return Turn(
            "user",
            audio_s=self.seconds,
            audio_digest=self._digest,
            audio_format=self._form.name if self._form else "",
            audio_rate=self._form.rate if self._form else 0,
            audio=bytes(self._kept or b""),
        )

    def timing(self) -> StreamedTurn | None:
        if len(self._arrivals) < 2 or self._audio_ends[0] > BULK_CHUNK_S:
            return None
        offsets = np.asarray(self._arrivals) - np.asarray(self._audio_ends)
        return StreamedTurn(
            audio_s=self.seconds,
            first_chunk_s=self._audio_ends[0],
            wall_s=self._arrivals[-1] - self._arrivals[0],
            lateness_ms=((offsets - offsets.min()) * 1000).astype(np.float32),
        )


class StreamTotals:
    """Rate and lateness over any number of turns, in fixed memory."""

    def __init__(self) -> None:
        self._turns = 0
        self._audio_s = self._timed_audio_s = self._wall_s = self._worst_ms = 0.0
        self._histogram = np.zeros(_BINS, dtype=np.int64)

    def add(self, turn: StreamedTurn) -> None:
        self._turns += 1
        self._audio_s += turn.audio_s
        self._timed_audio_s += turn.audio_s - turn.first_chunk_s
        self._wall_s += turn.wall_s
        self._worst_ms = max(self._worst_ms, float(turn.lateness_ms.max()))
        bins = np.minimum(turn.lateness_ms / _BIN_MS, _BINS - 1).astype(np.intp)
        np.add.at(self._histogram, bins, 1)

    def summary(self) -> dict[str, object]:
        shares = {"p50": 0.5, "p99": 0.99, "max": 1.0}
        return {
            "turns": self._turns,
            "chunks": int(self._histogram.sum()),
            "audio_s": self._audio_s,
            "rate": self._timed_audio_s / self._wall_s if self._wall_s else None,
            "lateness_ms": {name: self._percentile(share) for name, share in shares.items()},
        }

    def _percentile(self, share: float) -> float | None:
        """The upper edge of the bin, so that lateness is never understated."""
        if not self._turns:
            return None
        below = self._histogram.cumsum()
        edge = int(np.searchsorted(below, share * below[-1])) + 1
        return round(self._worst_ms if edge == _BINS else min(edge * _BIN_MS, self._worst_ms), 3)
