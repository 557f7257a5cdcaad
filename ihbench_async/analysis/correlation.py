"""Correlations between scores, over models."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean

import numpy as np
from scipy import stats

from ihbench_async.analysis.estimates import Estimate
from ihbench_async.analysis.intervals import draws

FEWEST_MODELS = 3  # two points always lie on a line


@dataclass(frozen=True, kw_only=True)
class Correlation:
    n: int  # models
    pearson: Estimate
    spearman: float | None


def correlation(first: Sequence[float], second: Sequence[float]) -> Correlation:
    """Pearson's interval is a percentile bootstrap over the models."""
    n = len(first)
    if n < FEWEST_MODELS or len(set(first)) < 2 or len(set(second)) < 2:
        return Correlation(n=n, pearson=Estimate(), spearman=None)
    x, y = np.asarray(first)[draws(n)], np.asarray(second)[draws(n)]
    varied = (np.ptp(x, axis=1) > 0) & (np.ptp(y, axis=1) > 0)
    resampled = stats.pearsonr(x[varied], y[varied], axis=1).statistic
    low, high = map(float, np.percentile(resampled, (2.5, 97.5)))
    return Correlation(
        n=n,
        pearson=Estimate(value=float(stats.pearsonr(first, second).statistic), low=low, high=high),
        spearman=float(stats.spearmanr(first, second).statistic),
    )


def correlations(axes: Mapping[str, Mapping[str, float]]) -> dict[tuple[str, str], Correlation]:
    """Each pair of axes, over the models that have both. An axis holds scores by model."""
    found = {}
    for first, second in combinations(axes, 2):
        models = sorted(axes[first].keys() & axes[second].keys())
        scores = ([axes[axis][model] for model in models] for axis in (first, second))
        found[first, second] = correlation(*scores)
    return found


def mean_correlation(axis: str, pairs: Mapping[tuple[str, str], Correlation]) -> float | None:
    values = [each.pearson.value for pair, each in pairs.items() if axis in pair]
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
