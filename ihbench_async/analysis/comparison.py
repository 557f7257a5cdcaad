"""The regression gate: differences paired by sample and resampled by conversation."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, variance
from typing import Literal

from ihbench_async.analysis.estimates import (
    Estimate,
    Measure,
    SampleId,
    by_conversation,
    by_sample,
    sample_means,
)
from ihbench_async.analysis.intervals import cluster_error, t_quantile
from ihbench_async.analysis.scores import HEADLINE_METRICS, METRICS, rows_by_type
from ihbench_async.store.results import Results
from ihbench_async.store.rows import ResultRow

Decision = Literal["passed", "regressed", "inconclusive", "incomplete"]

MOST_EPOCHS = 50  # beyond this, the advice is to add conversations
# The interval's width comes from how the conversations differ, and a handful can agree by luck.
_FEWEST_CONVERSATIONS = 5
FEW_CONVERSATIONS = 10  # below this, no spread at all is taken for such luck
_POWER = 0.8
_DIGITS = 12  # so that rounding error can't carry a difference across the margin


@dataclass(frozen=True, kw_only=True)
class Difference(Estimate):
    """Candidate minus base, over the `n` samples that both have."""

    n: int = 0
    conversations: int = 0
    base: float | None = None
    candidate: float | None = None
    detectable: float | None = None  # the true change that would be told from zero 80% of the time
    no_interval: str | None = None  # the reason


@dataclass(frozen=True, kw_only=True)
class Comparison:
    verdict: Decision  # its name in the JSON output
    margin: float
    differences: dict[str, Difference]
    by_type: dict[str, dict[str, Difference]]
    missing: dict[str, int]  # rows, by side
    epochs_to_decide: int | None


def compare_results(
    base: Results, candidate: Results, *, margin: float, allow_missing: int = 0
) -> Comparison:
    differences = _differences(base.rows, candidate.rows)
    missing = {"base": _missing(base, candidate), "candidate": _missing(candidate, base)}
    verdict: Decision = "incomplete"
    if max(missing.values()) <= allow_missing and any(each.n for each in differences.values()):
        verdict = decide(differences.values(), margin)
    epochs = None
    if verdict == "inconclusive":
        epochs = _epochs_to_decide(base.rows, candidate.rows, differences, margin)
    return Comparison(
        verdict=verdict,
        margin=margin,
        differences=differences,
        by_type={
            kind: _differences(rows, candidate.rows)
            for kind, rows in rows_by_type(base.rows).items()
        },
        missing=missing,
        epochs_to_decide=epochs,
    )


def decide(differences: Collection[Estimate], margin: float) -> Decision:
    if any(each.high is not None and each.high < -margin for each in differences):
        return "regressed"
    if all(each.low is not None and each.low >= -margin for each in differences):
        return "passed"
    return "inconclusive"


def _differences(base: Sequence[ResultRow], other: Sequence[ResultRow]) -> dict[str, Difference]:
    return {
        metric: difference(
            sample_means(base, METRICS[metric]), sample_means(other, METRICS[metric])
        )
        for metric in HEADLINE_METRICS
    }


def difference(base: dict[SampleId, float], candidate: dict[SampleId, float]) -> Difference:
    changes = {sample: candidate[sample] - base[sample] for sample in base if sample in candidate}
    if not changes:
        return Difference(no_interval="no sample has a score on both sides")
    clusters, value = by_conversation(changes), fmean(changes.values())
    low = high = detectable = None
    if not (no_interval := _why_no_interval(clusters)):
        degrees, error = len(clusters) - 1, cluster_error(clusters)
        reach = t_quantile(0.975, degrees) * error
        low, high = (
            round(max(value - reach, -1.0), _DIGITS),
            round(min(value + reach, 1.0), _DIGITS),
        )
        # With no spread at all, the data say nothing of how noisy a change would be.
        detectable = round(reach + t_quantile(_POWER, degrees) * error, _DIGITS) or None
    return Difference(
        value=round(value, _DIGITS),
        low=low,
        high=high,
        n=len(changes),
        conversations=len(clusters),
        base=fmean(base[sample] for sample in changes),
        candidate=fmean(candidate[sample] for sample in changes),
        detectable=detectable,
        no_interval=no_interval,
    )


def _why_no_interval(clusters: Sequence[Sequence[float]]) -> str | None:
    count = len(clusters)
    if count < _FEWEST_CONVERSATIONS:
        return f"it takes {_FEWEST_CONVERSATIONS} conversations, and the sides share {count}"
    if count < FEW_CONVERSATIONS and len({round(fmean(each), _DIGITS) for each in clusters}) == 1:
        return f"all {count} conversations show the same change, which among so few may be luck"
    return None


def _missing(side: Results, other: Results) -> int:
    """Rows that `side` planned or that `other` shows it should have. Fewer epochs are no lack."""
    planned = side.planned_in_all_shards
    samples = {sample_id for sample_id, _ in planned}
    epochs = {epoch for _, epoch in planned} or {0}
    absent = {sample_id for sample_id, _ in other.planned} - samples
    expected = set(planned) | {(sample_id, epoch) for sample_id in absent for epoch in epochs}
    if side.manifest is None:  # the toolkit drops failed rows without a trace
        expected |= {key for key in other.planned if key[1] in epochs}
    return len(expected - {row.key for row in side.rows if row.judged})


def _epochs_to_decide(
    base: Sequence[ResultRow],
    candidate: Sequence[ResultRow],
    differences: dict[str, Difference],
    margin: float,
) -> int | None:
    """Per side, if the differences stay as they are. None if epochs won't do it."""
    to_pass: list[float] = []
    to_regress: list[float] = []
    for metric, found in differences.items():
        if found.value is None or found.low is None:
            return None
        gap = found.value + margin
        if found.low < -margin:
            needed = _epochs_to_close(abs(gap), base, candidate, METRICS[metric])
            (to_regress if gap < 0 else to_pass).append(needed)
    needed = min(to_regress) if to_regress else max(to_pass)
    present = min(len({row.epoch for row in rows}) for rows in (base, candidate))
    return max(math.ceil(needed), present + 1) if needed <= MOST_EPOCHS else None


def _epochs_to_close(
    gap: float, base: Iterable[ResultRow], candidate: Iterable[ResultRow], measure: Measure
) -> float:
    """Epochs shrink the noise between a sample's replies, but not real differences in samples."""
    sides = by_sample(base, measure), by_sample(candidate, measure)
    shared = [sample for sample in sides[0] if sample in sides[1]]
    clusters = by_conversation({s: fmean(sides[1][s]) - fmean(sides[0][s]) for s in shared})
    observed = cluster_error(clusters) ** 2
    allowed = (gap / t_quantile(0.975, len(clusters) - 1)) ** 2
    spreads = [[variance(side[s]) for s in shared if len(side[s]) > 1] for side in sides]
    share = sum(fmean(1 / len(side[s]) for s in shared) for side in sides)
    measured = [fmean(spread) / len(shared) for spread in spreads if spread]
    # What one epoch of one side adds to the variance. With a single epoch, take it all for noise.
    noise = fmean(measured) if measured else observed / share
    lasting = observed - noise * share
    if lasting < 2 * noise * share * math.sqrt(2 / (len(clusters) - 1)):
        lasting = 0  # within two standard errors of what noise alone would show
    return 2 * noise / (allowed - lasting) if allowed > lasting else math.inf
