"""What a duplex agent says: one recording of unbroken speech, encoded once for each format."""

import io
import math
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from ..audio import AudioFormat

Samples = NDArray[np.float32]

FRAME_S = 0.02
RECORDING = Path(__file__).with_name("answer.ogg")


@dataclass(frozen=True, slots=True)
class Track:
    """Encoded audio that repeats without end. Places in it are counted in frames."""

    data: bytes
    frame_bytes: int

    def read(self, start: int, frames: int) -> bytes:
        first, size = start * self.frame_bytes % len(self.data), frames * self.frame_bytes
        piece = self.data[first : first + size]
        return piece + self.data[: size - len(piece)]


@dataclass(frozen=True, slots=True)
class Voice:
    speech: Track  # with the noise, if there is any
    noise: Track | None


@lru_cache(maxsize=16)
def voice(form: AudioFormat, snr_db: float | None, wrong_format: bool) -> Voice:
    frame = round(form.rate * FRAME_S)
    speech = read_clip(RECORDING, form.rate)
    speech = speech[: len(speech) // frame * frame]
    # The wrong format is PCM in place of mu-law, or PCM with its bytes swapped.
    subtype = "ULAW" if form.name == "pcmu" and not wrong_format else "PCM_16"
    endian = "BIG" if form.name == "pcm" and wrong_format else "LITTLE"

    def track(samples: NDArray[np.floating]) -> Track:
        file = io.BytesIO()
        soundfile.write(file, samples.clip(-1, 1), form.rate, subtype, endian, "RAW")
        return Track(file.getvalue(), file.tell() // len(samples) * frame)

    if snr_db is None:
        return Voice(track(speech), None)
    level = float(speech.std()) / 10 ** (snr_db / 20)
    noise = np.random.default_rng(0).normal(0, level, len(speech))
    return Voice(track(speech + noise), track(noise))


def words(start: int, frames: int) -> str:
    """The transcript of these frames, as if every word took the same time."""
    text, words_per_frame = _transcript()
    first, last = (math.ceil(place * words_per_frame) for place in (start, start + frames))
    return "".join(f"{text[index % len(text)]} " for index in range(first, last))


def read_clip(file: Path | io.BytesIO, rate: int) -> Samples:
    samples, own_rate = soundfile.read(file, dtype="float32", always_2d=True)
    resampled: Samples = soxr.resample(samples[:, 0], own_rate, rate)
    return resampled


def script() -> list[str]:
    return RECORDING.with_suffix(".txt").read_text(encoding="utf-8").split()


@cache
def _transcript() -> tuple[list[str], float]:
    text = script()
    return text, len(text) / (soundfile.info(RECORDING).duration // FRAME_S)
