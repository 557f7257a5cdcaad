"""Confidence intervals."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from functools import lru_cache
from statistics import fmean, stdev
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

IntervalKind = Literal["bootstrap", "cluster", "epoch_t"]

_RESAMPLES = 1000
_BYTES_AT_ONCE = 2**18
_LOW, _HIGH = 25, 974  # places in the sorted resamples: the paper's 95% interval


@lru_cache(maxsize=8)
def draws(size: int) -> NDArray[np.unsignedinteger[Any]]:
    """What `random.Random(0).randrange(size)` gives, a resample to a row, without the loop."""
    source, filled = random.Random(0), 0
    draws = np.empty(_RESAMPLES * size, np.min_scalar_type(size))
    while filled < len(draws):
        words = np.frombuffer(source.randbytes(_BYTES_AT_ONCE), "<u4") >> (32 - size.bit_length())
        taken = words[words < size][: len(draws) - filled]
        draws[filled : filled + len(taken)] = taken
        filled += len(taken)
    return draws.reshape(_RESAMPLES, size)


def bootstrap(values: Sequence[float]) -> tuple[float, float]:
    """The paper's percentile interval for a mean. It depends on the order of `values`."""
    known, blocks = np.asarray(values), np.split(draws(len(values)), 10)  # to spare memory
    means = np.sort(np.concatenate([known[block].mean(axis=1) for block in blocks]))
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


def median_error(clusters: Sequence[Sequence[float]]) -> float:
    """The standard error of the median of all values, by resampling whole clusters."""
    count, values = len(clusters), np.concatenate(clusters)
    order = np.argsort(values)
    values, owners = values[order], np.repeat(range(count), [*map(len, clusters)])[order]
    medians = []
    for block in np.split(draws(count), 20):  # to spare memory
        times_drawn = np.array([np.bincount(drawn, minlength=count) for drawn in block])
        ranks = times_drawn[:, owners].cumsum(axis=1)
        half = ranks[:, -1:] / 2
        medians.append(
            (values[(ranks < half).sum(axis=1)] + values[(ranks <= half).sum(axis=1)]) / 2
        )
    return float(np.concatenate(medians).std(ddof=1)) * math.sqrt(count / (count - 1))


def t_reach(values: Sequence[float]) -> float:
    """Half the width of Student's interval for a mean."""
    return t_quantile(0.975, len(values) - 1) * stdev(values) / math.sqrt(len(values))
