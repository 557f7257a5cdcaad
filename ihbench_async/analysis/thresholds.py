"""The limits of `summarize --fail-under` and `--fail-over`, and their check on a replay."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from ihbench_async.analysis.conditions import Run, expected_keys, finished_keys
from ihbench_async.analysis.differences import DIGITS
from ihbench_async.analysis.estimates import sample_means
from ihbench_async.analysis.live_scores import LIVE_METRICS, TIMES, applies, worse_sign
from ihbench_async.analysis.scores import METRICS, scored_metrics
from ihbench_async.dataset.model import INTERRUPTION_TYPES
from ihbench_async.errors import UsageError, did_you_mean
from ihbench_async.store.live_run import LiveRun
from ihbench_async.store.results import Results

_METRICS = {"tf": "tf_win_rate", "rq": "rq_pass_rate"}
_SHAPE = re.compile(r"(?:(?P<type>[^=]+)\.)?(?P<score>[^.=]+)=(?P<limit>[^=]+)")
_EXPECTED = {
    "--fail-under": "a score and its minimum, such as rq=0.7, filler.tf=0.5 or stop_rate=0.9",
    "--fail-over": "a score and its maximum, such as mute_rate=0.05 or correction.stop_s=0.8",
}
_LOWER_IS_BETTER = [metric for metric in LIVE_METRICS if worse_sign(metric) > 0]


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


@dataclass(frozen=True, kw_only=True)
class LiveThreshold:
    type: str | None
    metric: str
    limit: float  # a minimum for the stop rate and RQ, and a maximum for the other scores


def parse_thresholds(
    under: Collection[str], over: Collection[str], runs: Collection[Run]
) -> tuple[list[Threshold], list[LiveThreshold]]:
    """Raises one error with every fault. `runs` may have types of their own."""
    types = {*INTERRUPTION_TYPES, *(row.interruption_type for run in runs for row in run.rows)}
    found, faults = [], []
    for flag, texts in {"--fail-under": under, "--fail-over": over}.items():
        for text in texts:
            try:
                found += _for_runs(_parse(flag, text, sorted(types)), runs)
            except ValueError as fault:
                faults.append(f"{flag} {text}: {fault}")
    if faults:
        raise UsageError("\n".join(faults))
    found = list(dict.fromkeys(found))
    replay = [each for each in found if isinstance(each, Threshold)]
    return replay, [each for each in found if isinstance(each, LiveThreshold)]


def _parse(flag: str, text: str, types: Collection[str]) -> Threshold | LiveThreshold:
    if not (parts := _SHAPE.fullmatch(text)):
        raise ValueError(f"expected {_EXPECTED[flag]}")
    score = _parse_score(flag, parts["score"])
    kind = parts["type"]
    if kind is not None and kind not in types:
        kind = re.sub(r"[ -]", "_", kind.strip().lower())
        if kind not in types:
            raise ValueError(f"unknown type {kind!r}; {did_you_mean(kind, types)}")
    limit = _parse_limit(score, parts["limit"].strip())
    if score in _METRICS:
        return Threshold(type=kind, metric=_METRICS[score], minimum=limit)
    if kind is not None and not applies(score, kind):
        raise ValueError(
            f"{kind} has no {score}; a stop counts in false_stop_rate at a filler, "
            "and in stop_rate at any other type"
        )
    return LiveThreshold(type=kind, metric=score, limit=limit)


def _parse_score(flag: str, written: str) -> str:
    score = re.sub(r"[ -]", "_", written.strip().lower())
    if score not in (*_METRICS, "stop_rate", *_LOWER_IS_BETTER):
        known = "rq or tf, or stop_rate for live calls"
        if flag == "--fail-over":
            known = f"one of {', '.join(_LOWER_IS_BETTER)}"
        raise ValueError(f"the score is {known}, not {score!r}")
    better, right = (
        ("lower", "--fail-over") if score in _LOWER_IS_BETTER else ("higher", "--fail-under")
    )
    if flag != right:
        raise ValueError(f"a {better} {score} is better, so use {right}")
    return score


def _parse_limit(score: str, written: str) -> float:
    is_number = re.fullmatch(r"\d+\.?\d*|\.\d+", written)
    if score in TIMES:
        if not is_number:
            raise ValueError("the maximum is a number of seconds, such as 0.8")
    elif not is_number or float(written) > 1:
        bound = "maximum" if score in _LOWER_IS_BETTER else "minimum"
        raise ValueError(f"the {bound} is a share from 0 to 1, such as 0.7")
    return float(written)


def _for_runs(
    threshold: Threshold | LiveThreshold, runs: Collection[Run]
) -> list[Threshold | LiveThreshold]:
    """Both kinds of run have RQ. Calls that were only timed don't fail a replay's limit on it."""
    live = [run for run in runs if isinstance(run, LiveRun)]
    is_live, has_replays = isinstance(threshold, LiveThreshold), len(live) < len(runs)
    found = [threshold] if (live if is_live else has_replays) else []
    if isinstance(threshold, Threshold) and threshold.metric in LIVE_METRICS:
        limit = LiveThreshold(type=threshold.type, metric=threshold.metric, limit=threshold.minimum)
        found += [limit] if not has_replays or any(run.results for run in live) else []
    if not found:
        kind = "live calls" if is_live else "the results of a replay"
        raise ValueError(f"only {kind} have this score, and none were given")
    return found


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


def why_incomplete(results: Run) -> str:
    """Empty if it is complete."""
    planned = results.planned_in_all_shards | expected_keys(results)
    if not (missing := planned - finished_keys(results)):
        return ""
    is_part = results.planned_in_all_shards != results.planned
    of_shard = f", as this is only shard {results.shard}" if is_part else ""
    return f"{len(missing)} of {len(planned)} rows are missing{of_shard}"
