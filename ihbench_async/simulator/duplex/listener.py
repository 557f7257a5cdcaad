"""Finds the caller's speech in the incoming audio, by its energy, and places it on the clock."""

import io
import math
from collections import deque
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import soundfile

from ..audio import AudioFormat
from .voice import FRAME_S, Samples

_QUIETEST_SPEECH = 10 ** (-60 / 10)  # as a power, where full scale is 1
_OVER_NOISE = 10 ** (10 / 10)
_LONE_FRAME = 10 ** (3 / 10)  # a frame with no loud one before it must be this much louder still
_BLOCK_FRAMES = 5
_NOISE_BLOCKS = 50  # the noise is the quietest 0.1 s of the last 5 s
_OPENING_FRAMES = 20
_DRIFT_S = 0.0005  # how far the caller's clock may fall behind with each message
_GAP_S = 0.25  # audio that is later than this follows a gap in the stream


@dataclass(slots=True)
class Utterance:
    """Speech with any pauses in it. Its times count from the start of the caller's audio."""

    start_s: float
    end_s: float
    rate: int
    opening: list[Samples] = field(default_factory=list)  # its first frames


class Listener:
    def __init__(self) -> None:
        self.utterance: Utterance | None = None  # it grows until someone takes it away
        self.heard_s = 0.0
        self._origin = math.inf  # when the caller's audio began
        self._unread = b""
        self._block: list[float] = []
        self._blocks: deque[float] = deque(maxlen=_NOISE_BLOCKS)
        self._threshold = math.inf
        self._was_loud = False

    def hear(self, audio: bytes, form: AudioFormat, now: float) -> None:
        """Take audio that has just ended, as a microphone gives it."""
        audio = self._unread + audio
        size = math.ceil(form.rate * FRAME_S) * (form.bytes_per_s // form.rate)
        whole = len(audio) // size * size
        self._unread = audio[whole:]
        for start in range(0, whole, size):
            self._take_frame(_decode(audio[start : start + size], form), form.rate)
        # A frame can be late but never early, so the most punctual recent one gives the true time.
        origin = now - self.heard_s - len(self._unread) / form.bytes_per_s
        has_gap = origin > self._origin + _GAP_S
        self._origin = origin if has_gap else min(origin, self._origin + _DRIFT_S)

    def time_of(self, place_s: float) -> float:
        return self._origin + place_s

    def _take_frame(self, frame: Samples, rate: int) -> None:
        power, seconds = float(frame @ frame) / len(frame), len(frame) / rate
        self.heard_s += seconds
        is_loud = power > self._threshold
        if is_loud and (self._was_loud or power > self._threshold * _LONE_FRAME):
            if self.utterance is None:
                start_s = self.heard_s - seconds * (1 + self._was_loud)
                self.utterance = Utterance(start_s, self.heard_s, rate)
            self.utterance.end_s = self.heard_s
        if self.utterance and len(self.utterance.opening) < _OPENING_FRAMES:
            self.utterance.opening.append(frame)
        self._was_loud = is_loud
        self._follow_noise(power)

    def _follow_noise(self, power: float) -> None:
        self._block.append(power)
        if len(self._block) == _BLOCK_FRAMES:
            self._blocks.append(sum(self._block) / _BLOCK_FRAMES)
            self._block.clear()
            self._threshold = max(_QUIETEST_SPEECH, min(self._blocks) * _OVER_NOISE)


def _decode(audio: bytes, form: AudioFormat) -> Samples:
    if form.name == "pcm":
        return np.frombuffer(audio, "<i2").astype(np.float32) / np.float32(32768)
    return _g711(form.name).take(np.frombuffer(audio, np.uint8))


@cache
def _g711(name: str) -> Samples:
    subtype = {"pcmu": "ULAW", "pcma": "ALAW"}[name]
    raw = {"samplerate": 8000, "channels": 1, "format": "RAW", "subtype": subtype}
    table: Samples = soundfile.read(io.BytesIO(bytes(range(256))), dtype="float32", **raw)[0]
    return table
