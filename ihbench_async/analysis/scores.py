"""TF and RQ: epochs are averaged per sample, then samples are averaged."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from ihbench_async.analysis.intervals import bootstrap
from ihbench_async.dataset.model import INTERRUPTION_TYPES
from ihbench_async.store.rows import Key, ResultRow, Results

METRICS = {"tf_win_rate": "tf_win_score", "rq_pass_rate": "rq_pass", "rq_avg_score": "rq_score"}
_DEPTH_BIN = 5


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """A mean with its 95% interval; None where there is nothing to compute it from."""

    value: float | None = None
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Scores:
    n: int  # samples, each of which may have several epochs
    tf_win_rate: Estimate
    rq_pass_rate: Estimate
    rq_avg_score: Estimate


@dataclass(frozen=True, kw_only=True)
class Summary(Scores):
    """`planned`, `answered` and `judged` count rows: one for each sample in each epoch."""

    planned: int
    answered: int
    judged: int
    # With rows missing: each metric's lowest and highest value, however those turn out.
    possible: dict[str, tuple[float, float]] | None
    simulated: bool
    toy_judge: bool
    by_type: dict[str, Scores]
    by_depth: dict[str, Scores]


def summarize_results(results: Results) -> Summary:
    rows = results.rows
    judged = sum(all(getattr(row, f) is not None for f in METRICS.values()) for row in rows)
    possible = {
        metric: _possible(_by_sample(rows, field), results.planned)
        for metric, field in METRICS.items()
        if judged < len(results.planned)
    }
    return Summary(
        **vars(_scores(rows)),
        planned=len(results.planned),
        answered=results.answered,
        judged=judged,
        possible=possible or None,
        simulated=any(row.simulated for row in rows),
        toy_judge=any(row.toy_judge for row in rows),
        by_type=_grouped(sorted(rows, key=_type_order), lambda row: row.interruption_type),
        by_depth=_grouped(sorted(rows, key=lambda row: row.turn_depth), _depth_bin),
    )


def _type_order(row: ResultRow) -> tuple[int, str]:
    kind, known = row.interruption_type, INTERRUPTION_TYPES
    return known.index(kind) if kind in known else len(known), kind


def _depth_bin(row: ResultRow) -> str:
    first = row.turn_depth - row.turn_depth % _DEPTH_BIN
    return f"{first}-{first + _DEPTH_BIN - 1}"


def _grouped(rows: Iterable[ResultRow], label: Callable[[ResultRow], str]) -> dict[str, Scores]:
    groups = defaultdict(list)
    for row in rows:
        groups[label(row)].append(row)
    return {name: _scores(group) for name, group in groups.items()}


def _scores(rows: Sequence[ResultRow]) -> Scores:
    values = {metric: _by_sample(rows, field) for metric, field in METRICS.items()}
    scored = {sample_id for by_sample in values.values() for sample_id in by_sample}
    return Scores(n=len(scored), **{metric: _estimate(each) for metric, each in values.items()})


def _by_sample(rows: Iterable[ResultRow], field: str) -> dict[str, list[float]]:
    values = defaultdict(list)
    for row in rows:
        if (value := getattr(row, field)) is not None:
            values[row.sample_id].append(float(value))
    return dict(values)


def _estimate(by_sample: dict[str, list[float]]) -> Estimate:
    # In id order, so that the order in which replies came in can't move the interval.
    means = [fmean(by_sample[sample_id]) for sample_id in sorted(by_sample)]
    if len(means) < 2:
        return Estimate(value=means[0] if means else None)
    low, high = bootstrap(means)
    return Estimate(value=fmean(means), low=low, high=high)


def _possible(by_sample: dict[str, list[float]], planned: Collection[Key]) -> tuple[float, float]:
    lowest, highest = [], []
    for sample_id, epochs in Counter(sample_id for sample_id, _ in planned).items():
        known = by_sample.get(sample_id, [])
        lowest.append(sum(known) / epochs)
        highest.append((sum(known) + epochs - len(known)) / epochs)
    return fmean(lowest), fmean(highest)
