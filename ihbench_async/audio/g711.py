"""G.711 mu-law, a telephone's encoding, by table: a live call converts 50 frames a second."""

from __future__ import annotations

import io
from functools import cache

import numpy as np
import soundfile
from numpy.typing import NDArray

TELEPHONE_RATE = 8000


def to_mu_law(pcm: bytes) -> bytes:
    return _codes().take(np.frombuffer(pcm, "<u2")).tobytes()


def from_mu_law(encoded: bytes) -> bytes:
    return _levels().take(np.frombuffer(encoded, np.uint8)).tobytes()


@cache
def _codes() -> NDArray[np.uint8]:
    every_sample, encoded = np.arange(2**16, dtype=np.uint16).view(np.int16), io.BytesIO()
    soundfile.write(encoded, every_sample, TELEPHONE_RATE, "ULAW", format="RAW")
    return np.frombuffer(encoded.getvalue(), np.uint8)


@cache
def _levels() -> NDArray[np.int16]:
    raw = {"samplerate": TELEPHONE_RATE, "channels": 1, "format": "RAW", "subtype": "ULAW"}
    samples, _ = soundfile.read(io.BytesIO(bytes(range(256))), dtype="int16", **raw)
    return np.asarray(samples, "<i2")
