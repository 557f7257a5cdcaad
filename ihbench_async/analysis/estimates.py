"""Means and medians over rows, with their intervals."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from statistics import fmean, median
from typing import Protocol, TypeVar

import numpy as np

from ihbench_async.analysis.intervals import (
    IntervalKind,
    bootstrap,
    cluster_interval,
    median_error,
    t_quantile,
    t_reach,
)
from ihbench_async.store.rows import ResultRow

Measure = Callable[[ResultRow], float | None]
SampleId = tuple[str, str]  # conversation id, sample id

_RESAMPLED = {"bootstrap": "sample_id", "cluster": "conversation_id", "epoch_t": "epoch"}


class _Observation(Protocol):
    @property
    def conversation_id(self) -> str: ...
    @property
    def sample_id(self) -> str: ...
    @property
    def epoch(self) -> int: ...


R = TypeVar("R", bound=_Observation)


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value with its 95% interval; None where there is nothing to compute it from."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Median(Estimate):
    """The value is the median of `n` times or counts."""

    p90: float | None = None
    n: int = 0


def by_sample(
    rows: Iterable[R], measure: Callable[[R], float | None]
) -> dict[SampleId, list[float]]:
    """In id order, so that the order in which replies came in can't move an interval."""
    values = defaultdict(list)
    for row in rows:
        if (value := measure(row)) is not None:
            values[row.conversation_id, row.sample_id].append(float(value))
    return dict(sorted(values.items(), key=lambda item: item[0][1]))


def sample_means(rows: Iterable[R], measure: Callable[[R], float | None]) -> dict[SampleId, float]:
    return {sample: fmean(values) for sample, values in by_sample(rows, measure).items()}


def by_conversation(means: Mapping[SampleId, float]) -> list[list[float]]:
    clusters = defaultdict(list)
    for (conversation_id, _), mean in means.items():
        clusters[conversation_id].append(mean)
    return list(clusters.values())


def estimate(
    rows: Iterable[R], measure: Callable[[R], float | None], kind: IntervalKind
) -> Estimate:
    """For a measure from 0 to 1. Epochs are averaged per sample, then samples are averaged."""
    rows = list(rows)
    means = sample_means(rows, measure)
    if not means:
        return Estimate()
    value = fmean(means.values())
    if kind == "bootstrap" and len(means) > 1:
        low, high = bootstrap(list(means.values()))
    elif kind == "cluster" and len(clusters := by_conversation(means)) > 1:
        low, high = cluster_interval(clusters)
    elif kind == "epoch_t" and len(epochs := _epoch_means(rows, measure)) > 1:
        low, high = value - t_reach(epochs), value + t_reach(epochs)
    else:
        return Estimate(value=value)
    return Estimate(value=value, low=max(low, 0.0), high=min(high, 1.0))


def estimate_median(
    rows: Iterable[R], measure: Callable[[R], float | None], kind: IntervalKind
) -> Median:
    """Over single rows, since averaging a sample's epochs would hide the slow ones."""
    grouped = defaultdict(list)
    for row in sorted(rows, key=attrgetter("sample_id")):
        if (seconds := measure(row)) is not None:
            grouped[getattr(row, _RESAMPLED[kind])].append(seconds)
    if not (groups := list(grouped.values())):
        return Median()
    times = [seconds for group in groups for seconds in group]
    value, low, high = median(times), None, None
    if len(groups) > 1:
        if kind == "epoch_t":
            reach = t_reach([median(group) for group in groups])
        else:
            reach = t_quantile(0.975, len(groups) - 1) * median_error(groups)
        low, high = max(value - reach, min(0.0, *times)), value + reach
    return Median(
        value=value, low=low, high=high, p90=float(np.percentile(times, 90)), n=len(times)
    )


def _epoch_means(rows: Iterable[R], measure: Callable[[R], float | None]) -> list[float]:
    values = defaultdict(list)
    for row in rows:
        if (value := measure(row)) is not None:
            values[row.epoch].append(value)
    return [fmean(values[epoch]) for epoch in sorted(values)]
