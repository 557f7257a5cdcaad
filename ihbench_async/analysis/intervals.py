"""Confidence intervals."""

from __future__ import annotations

import random
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 1000
_LOW, _HIGH = 25, 974  # places in the sorted resamples: the paper's 95% interval


@lru_cache(maxsize=4)
def _draws(size: int) -> NDArray[np.uint32]:
    """What `random.Random(0).randrange(size)` gives, a resample to a row, without the loop."""
    source, needed = random.Random(0), _RESAMPLES * size
    draws = np.empty(0, np.uint32)
    while len(draws) < needed:
        words = np.frombuffer(source.randbytes(4 * needed), "<u4") >> (32 - size.bit_length())
        draws = np.concatenate([draws, words[words < size]])
    return draws[:needed].reshape(_RESAMPLES, size)


def bootstrap(values: Sequence[float]) -> tuple[float, float]:
    """The paper's percentile interval for a mean. It depends on the order of `values`."""
    means = np.sort(np.asarray(values)[_draws(len(values))].mean(axis=1))
    return float(means[_LOW]), float(means[_HIGH])
