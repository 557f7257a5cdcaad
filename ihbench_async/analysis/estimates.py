"""A mean over rows: epochs are averaged per sample, then samples are averaged."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from ihbench_async.analysis.intervals import IntervalKind, bootstrap, cluster_interval, t_reach
from ihbench_async.store.rows import ResultRow

Measure = Callable[[ResultRow], float | None]
SampleId = tuple[str, str]  # conversation id, sample id


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A value with its 95% interval; None where there is nothing to compute it from."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


def by_sample(rows: Iterable[ResultRow], measure: Measure) -> dict[SampleId, list[float]]:
    """In id order, so that the order in which replies came in can't move an interval."""
    values = defaultdict(list)
    for row in rows:
        if (value := measure(row)) is not None:
            values[row.conversation_id, row.sample_id].append(float(value))
    return dict(sorted(values.items(), key=lambda item: item[0][1]))


def sample_means(rows: Iterable[ResultRow], measure: Measure) -> dict[SampleId, float]:
    return {sample: fmean(values) for sample, values in by_sample(rows, measure).items()}


def by_conversation(means: Mapping[SampleId, float]) -> list[list[float]]:
    clusters = defaultdict(list)
    for (conversation_id, _), mean in means.items():
        clusters[conversation_id].append(mean)
    return list(clusters.values())


def estimate(rows: Iterable[ResultRow], measure: Measure, kind: IntervalKind) -> Estimate:
    """For a measure that runs from 0 to 1."""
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


def _epoch_means(rows: Iterable[ResultRow], measure: Measure) -> list[float]:
    values = defaultdict(list)
    for row in rows:
        if (value := measure(row)) is not None:
            values[row.epoch].append(value)
    return [fmean(values[epoch]) for epoch in sorted(values)]
