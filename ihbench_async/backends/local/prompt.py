"""A prompt as tokens, with the encoded audio that stands in for some of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from ihbench_async.errors import Rejected

if TYPE_CHECKING:
    from torch import Tensor

Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Sound:
    vectors: Tensor  # one for each token that it takes up
    key: int  # negative, and the same only for the same audio


@dataclass(frozen=True)
class Prompt:
    tokens: Integers
    # What prefixes are compared by. Any two clips of one length have the same tokens.
    keys: Integers
    sounds: tuple[tuple[int, Sound], ...] = ()  # each with its first position

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def audio_tokens(self) -> int:
        return sum(len(sound.vectors) for _, sound in self.sounds)

    def followed_by(self, tokens: Sequence[int]) -> Prompt:
        more = np.array(tokens, np.int64)
        return Prompt(np.append(self.tokens, more), np.append(self.keys, more), self.sounds)

    def vectors_in(self, start: int, end: int) -> list[tuple[int, Tensor]]:
        """The audio between two positions, each stretch with its offset from `start`."""
        return [
            (max(at - start, 0), sound.vectors[max(start - at, 0) : end - at])
            for at, sound in self.sounds
            if start < at + len(sound.vectors) and at < end
        ]


def prompt_with(tokens: Sequence[int], placeholder: int | None, sounds: Sequence[Sound]) -> Prompt:
    """Widens each placeholder to hold its sound."""
    given = np.array(tokens, np.int64)
    places = np.flatnonzero(given == placeholder)
    if len(places) != len(sounds):
        raise Rejected(
            f"the prompt has places for {len(places)} clips, but {len(sounds)} are given"
        )
    widths, keys = np.ones_like(given), given.copy()
    widths[places] = [len(sound.vectors) for sound in sounds]
    keys[places] = [sound.key for sound in sounds]
    starts = (widths.cumsum() - widths)[places].tolist()
    return Prompt(
        given.repeat(widths), keys.repeat(widths), tuple(zip(starts, sounds, strict=True))
    )


def common_prefix(first: Integers, second: Integers) -> int:
    shorter = min(len(first), len(second))
    differing = np.flatnonzero(first[:shorter] != second[:shorter])
    return int(differing[0]) if len(differing) else shorter
