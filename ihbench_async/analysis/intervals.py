"""Confidence intervals."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean, stdev
from typing import Literal

import numpy as np
from numpy.typing import NDArray

IntervalKind = Literal["bootstrap", "cluster", "epoch_t"]

_RESAMPLES = 1000
_LOW, _HIGH = 25, 974  # places in the sorted resamples: the paper's 95% interval


@lru_cache(maxsize=32)
def draws(size: int) -> NDArray[np.uint32]:
    """What `random.Random(0).randrange(size)` gives, a resample to a row, without the loop."""
    source, needed = random.Random(0), _RESAMPLES * size
    draws = np.empty(0, np.uint32)
    while len(draws) < needed:
        words = np.frombuffer(source.randbytes(4 * needed), "<u4") >> (32 - size.bit_length())
        draws = np.concatenate([draws, words[words < size]])
    return draws[:needed].reshape(_RESAMPLES, size)


def bootstrap(values: Sequence[float]) -> tuple[float, float]:
    """The paper's percentile interval for a mean. It depends on the order of `values`."""
    means = np.sort(np.asarray(values)[draws(len(values))].mean(axis=1))
    return float(means[_LOW]), float(means[_HIGH])


def t_quantile(probability: float, degrees: int) -> float:
    from scipy.special import stdtrit  # slow to import, and a run never needs it

    return float(stdtrit(degrees, probability))


def cluster_error(clusters: Sequence[Sequence[float]]) -> float:
    """The standard error of the mean of all values, by resampling whole clusters."""
    sums = np.array([math.fsum(cluster) for cluster in clusters])
    sizes = np.array([len(cluster) for cluster in clusters])
    count = len(clusters)
    means = sums[draws(count)].sum(axis=1) / sizes[draws(count)].sum(axis=1)
    return float(means.std(ddof=1)) * math.sqrt(count / (count - 1))


def cluster_interval(clusters: Sequence[Sequence[float]]) -> tuple[float, float]:
    """Student's t on that error: with a few dozen clusters, percentiles are too narrow."""
    mean = fmean(value for cluster in clusters for value in cluster)
    reach = t_quantile(0.975, len(clusters) - 1) * cluster_error(clusters)
    return mean - reach, mean + reach


def t_reach(values: Sequence[float]) -> float:
    """Half the width of Student's interval for a mean."""
    return t_quantile(0.975, len(values) - 1) * stdev(values) / math.sqrt(len(values))
