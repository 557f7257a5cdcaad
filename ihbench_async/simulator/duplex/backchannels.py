"""Tells a backchannel from an interruption, with no recogniser: by knowing its recording.

Length can't do it in time. "Okay." lasts longer than the "Hey," that opens a real interruption.
"""

from functools import lru_cache
from pathlib import Path

import numpy as np
import orjson
import soxr

from ..refusals import Json
from .listener import Utterance
from .voice import Samples, read_clip

_SAMPLE = Path(__file__).parents[2] / "dataset" / "sample"
_RATE = 8000
_LIKENESS = 0.8  # the correlation from which two sounds count as one recording


class Backchannels:
    def __init__(self, clips: list[Samples]) -> None:
        # In one row, with a second of silence after each, so that one search covers them all.
        row = np.concatenate([np.zeros(_RATE), *(np.pad(clip, (0, _RATE)) for clip in clips)])
        self._size = 1 << len(row).bit_length()
        self._spectrum = np.fft.rfft(row.astype(np.float32), self._size)
        self._energy = np.cumsum(row**2)

    def likeness(self, utterance: Utterance) -> float:
        """The best correlation of its opening with any stretch of a known clip."""
        heard = soxr.resample(np.concatenate(utterance.opening), utterance.rate, _RATE)
        products = np.fft.irfft(self._spectrum * np.fft.rfft(heard, self._size).conj())
        energies = self._energy[len(heard) :] - self._energy[: -len(heard)]
        scale = np.sqrt((energies + 1e-4) * (heard @ heard + 1e-9))
        return float(np.max(products[1 : len(scale) + 1] / scale))

    def __contains__(self, utterance: Utterance) -> bool:
        return self.likeness(utterance) >= _LIKENESS


@lru_cache(maxsize=4)
def known_backchannels(paths: tuple[Path, ...] | None) -> Backchannels:
    """None stands for the backchannels of the sample dataset."""
    return Backchannels(
        [read_clip(path, _RATE) for path in (_of_sample() if paths is None else paths)]
    )


def sample_callers() -> list[tuple[Path, Json]]:
    """Each clip of the sample dataset, with its message."""
    lines = (_SAMPLE / "conversations.jsonl").read_bytes().splitlines()
    return [
        (_SAMPLE / "audio" / conversation["id"] / f"{index}.ogg", message)
        for conversation in map(orjson.loads, lines)
        for index, message in enumerate(conversation["conversation_history"])
        if message["role"] == "user"
    ]


def _of_sample() -> list[Path]:
    return [
        path
        for path, message in sample_callers()
        if message.get("interruption_spec", {}).get("interruption_type") == "filler"
    ]
