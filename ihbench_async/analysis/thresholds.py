"""The lowest scores that a run may have, for `summarize --fail-under`."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ihbench_async.analysis.differences import DIGITS
from ihbench_async.analysis.estimates import sample_means
from ihbench_async.analysis.scores import METRICS, scored_metrics
from ihbench_async.dataset.model import INTERRUPTION_TYPES
from ihbench_async.errors import UsageError, did_you_mean
from ihbench_async.store.results import Results

_METRICS = {"tf": "tf_win_rate", "rq": "rq_pass_rate"}
_SHAPE = re.compile(r"(?:(?P<type>[^=]+)\.)?(?P<score>[^.=]+)=(?P<minimum>[^=]+)")


@dataclass(frozen=True, kw_only=True)
class Threshold:
    type: str | None  # None for all samples together
    metric: str
    minimum: float


@dataclass(frozen=True, kw_only=True)
class ThresholdResult(Threshold):
    outcome: Literal["passed", "failed", "incomplete", "absent"]
    value: float | None
    reason: str | None  # why it is incomplete or absent
    samples_below: list[str]  # their ids, the lowest first


def parse_thresholds(texts: Collection[str], runs: Collection[Results]) -> list[Threshold]:
    """Raises one error with every fault. `runs` may have types of their own."""
    types = {*INTERRUPTION_TYPES, *(row.interruption_type for run in runs for row in run.rows)}
    thresholds, faults = [], []
    for text in texts:
        try:
            thresholds.append(_parse(text, sorted(types)))
        except ValueError as fault:
            faults.append(f"--fail-under {text}: {fault}")
    if faults:
        raise UsageError("\n".join(faults))
    return list(dict.fromkeys(thresholds))


def _parse(text: str, types: Collection[str]) -> Threshold:
    if not (parts := _SHAPE.fullmatch(text)):
        raise ValueError("expected a score and its minimum, such as rq=0.7 or filler.tf=0.5")
    if (score := parts["score"].strip().lower()) not in _METRICS:
        raise ValueError(f"the score is rq or tf, not {score!r}")
    kind = parts["type"]
    if kind is not None and kind not in types:
        kind = re.sub(r"[ -]", "_", kind.strip().lower())
        if kind not in types:
            raise ValueError(f"unknown type {kind!r}; {did_you_mean(kind, types)}")
    written = parts["minimum"].strip()
    if not re.fullmatch(r"\d+\.?\d*|\.\d+", written) or float(written) > 1:
        raise ValueError("the minimum is a share from 0 to 1, such as 0.7")
    return Threshold(type=kind, metric=_METRICS[score], minimum=float(written))


def check_threshold(threshold: Threshold, results: Results) -> ThresholdResult:
    """By the score itself, with no interval, so that three samples are enough to fail."""
    rows = [row for row in results.rows if threshold.type in (None, row.interruption_type)]
    means = sample_means(rows, METRICS[threshold.metric])
    value = fmean(means.values()) if means else None
    outcome: Literal["passed", "failed", "incomplete", "absent"]
    if threshold.metric not in scored_metrics(results):
        outcome, reason = "absent", "the run was made with --rq-only"
    elif reason := why_incomplete(results):
        outcome = "incomplete"
    elif value is None:
        outcome, reason = "absent", "the run has no such sample"
    else:
        outcome = "failed" if round(value, DIGITS) < threshold.minimum else "passed"
    below = [sample for sample, mean in means.items() if round(mean, DIGITS) < threshold.minimum]
    return ThresholdResult(
        **vars(threshold),
        outcome=outcome,
        value=value,
        reason=reason or None,
        samples_below=[sample_id for _, sample_id in sorted(below, key=means.__getitem__)],
    )


def why_incomplete(results: Results) -> str:
    """Empty if it is complete."""
    planned = results.planned_in_all_shards
    if not (missing := planned - {row.key for row in results.rows if row.judged}):
        return ""
    of_shard = f", as this is only shard {results.shard}" if planned != results.planned else ""
    return f"{len(missing)} of {len(planned)} rows are missing{of_shard}"
