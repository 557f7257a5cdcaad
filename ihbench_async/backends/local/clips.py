"""Clips as a model takes them: float samples, in pieces that fit its window, encoded once."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from ihbench_async.audio.clip import Audio
from ihbench_async.files.digest import digest

E = TypeVar("E")
Samples = NDArray[np.float32]

_FULL_SCALE = 32768
_FRAMES_PER_SECOND = 10
_LOOK_BACK_S = 5
_SHORTEST_PIECE_S = 1
_CLIPS_KEPT = 256


def pieces(audio: Audio, window_s: int | None) -> list[Samples]:
    """All of a pcm16 clip, split where it is quietest so that no word is cut in two."""
    rest = np.frombuffer(audio.data, "<i2").astype(np.float32) / np.float32(_FULL_SCALE)
    frame, done = audio.rate // _FRAMES_PER_SECOND, []
    while window_s is not None and len(rest) > window_s * audio.rate:
        latest = min(window_s * audio.rate, len(rest) - _SHORTEST_PIECE_S * audio.rate)
        earliest = latest - _LOOK_BACK_S * audio.rate
        loudness = np.square(rest[earliest:latest]).reshape(-1, frame).sum(axis=1)
        cut = earliest + int(loudness.argmin()) * frame + frame // 2
        done.append(rest[:cut])
        rest = rest[cut:]
    return [*done, rest]


class EncodedClips(Generic[E]):
    """The most recently used clips, as the model's audio encoder gave them."""

    def __init__(self, encode: Callable[[Samples], E], window_s: int | None) -> None:
        self._encode = encode
        self._window_s = window_s
        self._kept: OrderedDict[str, list[E]] = OrderedDict()

    def get(self, audio: Audio) -> list[E]:
        key = digest(audio.data)
        if key not in self._kept:
            self._kept[key] = [self._encode(piece) for piece in pieces(audio, self._window_s)]
            if len(self._kept) > _CLIPS_KEPT:
                self._kept.popitem(last=False)
        self._kept.move_to_end(key)
        return self._kept[key]
