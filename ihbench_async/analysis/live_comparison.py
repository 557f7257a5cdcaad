"""The regression gate for live calls: what the changes between two runs amount to."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ihbench_async.analysis.comparison import Decision, Flip, flips, missing_rows
from ihbench_async.analysis.conditions import samples_of
from ihbench_async.analysis.differences import FEWEST_CONVERSATIONS, Difference, Means, difference
from ihbench_async.analysis.estimates import sample_means
from ihbench_async.analysis.live_scores import (
    LIVE_METRICS,
    MEMORY_RATES,
    TIMES,
    counted_in,
    worse_sign,
)
from ihbench_async.analysis.scores import rows_by_type
from ihbench_async.store.live_run import LiveRun

# A cut-in is missed when the agent's turn is short, which is no fault. Memory is checked only at
# the cut-ins that a tap or a service's transcript happens to show.
GATED = tuple(metric for metric in LIVE_METRICS if metric not in ("missed_rate", *MEMORY_RATES))


@dataclass(frozen=True, kw_only=True)
class LiveDifference(Difference):
    """For a time, this is the change in the mean, in seconds."""

    outcome: Decision  # of this score alone
    improved: bool


Differences = dict[str, LiveDifference]  # by metric


@dataclass(frozen=True, kw_only=True)
class LiveComparison:
    verdict: Decision
    margin: float
    margin_s: float
    differences: Differences
    metrics: tuple[str, ...]  # those that the verdict rests on
    by_type: dict[str, Differences]  # with intervals widened for the number of types
    types_enter_verdict: bool
    flipped: list[Flip]
    missing: dict[str, int]  # rows, by side
    not_judged: dict[str, int]  # cut-ins, by side; 0 unless the base was judged
    unshared: dict[str, int]  # samples that only this side has, by side
    shared_only: bool


def compare_live_runs(
    base: LiveRun,
    candidate: LiveRun,
    *,
    margin: float,
    margin_s: float,
    allow_missing: int = 0,
    by_type: bool = False,
    shared: bool = False,
) -> LiveComparison:
    both = samples_of(base) & samples_of(candidate)
    rows = [[row for row in run.rows if row.sample_id in both] for run in (base, candidate)]
    types = {
        kind: {(row.conversation_id, row.sample_id) for row in group}
        for kind, group in rows_by_type(rows[0]).items()
    }

    def paired(metric: str, kind: str | None = None) -> tuple[Means, Means]:
        measure = LIVE_METRICS[metric]
        before, after = (sample_means(counted_in(metric, side, kind), measure) for side in rows)
        return before, after

    def changed(metric: str, kind: str | None = None) -> LiveDifference:
        change = _difference(metric, *paired(metric, kind), one_of=len(types) if kind else 1)
        return _decided(metric, change, margin_s if metric in TIMES else margin)

    optional = ("rq_pass_rate", *MEMORY_RATES)  # they take a judge or a tap
    differences = {m: changed(m) for m in LIVE_METRICS if m not in optional or any(paired(m))}
    # A score that only the base has can't be shown safe. One that it lacks can't have got worse.
    metrics = tuple(metric for metric in GATED if paired(metric)[0])
    of_types = {
        kind: {metric: each for metric in GATED if (each := changed(metric, kind)).n}
        for kind in types
    }
    outcomes = {differences[metric].outcome for metric in metrics}
    sides = {"base": (base, candidate), "candidate": (candidate, base)}
    missing = {side: missing_rows(*pair, shared=shared) for side, pair in sides.items()}
    not_judged = {
        side: sum(row.lacks_verdict for row in its_rows) if base.results else 0
        for side, its_rows in zip(sides, rows, strict=True)
    }
    lacking = max(missing[side] + not_judged[side] for side in sides)
    verdict: Decision
    if lacking > allow_missing or not any(differences[m].n for m in metrics):
        verdict = "incomplete"
    elif "regressed" in outcomes or (by_type and any(regressed_types(of_types))):
        verdict = "regressed"
    else:
        verdict = "inconclusive" if "inconclusive" in outcomes else "passed"
    return LiveComparison(
        verdict=verdict,
        margin=margin,
        margin_s=margin_s,
        differences=differences,
        metrics=metrics,
        by_type=of_types,
        types_enter_verdict=by_type,
        flipped=list(flips({m: paired(m) for m in metrics if m not in TIMES}, types)),
        missing=missing,
        not_judged=not_judged,
        unshared={side: len(samples_of(a) - samples_of(b)) for side, (a, b) in sides.items()},
        shared_only=shared,
    )


def regressed_types(by_type: Mapping[str, Differences]) -> Iterator[tuple[str, str]]:
    """Each as a metric and a type."""
    for kind, found in by_type.items():
        yield from ((metric, kind) for metric, each in found.items() if each.outcome == "regressed")


def _difference(metric: str, base: Means, candidate: Means, *, one_of: int) -> Difference:
    change = difference(base, candidate, one_of=one_of, most=math.inf if metric in TIMES else 1)
    unchanged = all(candidate.get(sample, before) == before for sample, before in base.items())
    if not (change.no_interval and unchanged and change.conversations >= FEWEST_CONVERSATIONS):
        return change
    # A sound agent is never mute on either side, so no change at all is the usual case here. It
    # rules out any share of samples so large that `n` would miss it less than one time in twenty.
    reach = 0.0 if metric in TIMES else 1 - (0.05 / one_of) ** (1 / change.n)
    return replace(change, low=0 - reach, high=reach, no_interval=None, at_least=None)


def _decided(metric: str, change: Difference, margin: float) -> LiveDifference:
    sign = worse_sign(metric)
    least, most = -math.inf, math.inf  # by how much it got worse
    if change.low is not None and change.high is not None:
        least, most = sorted((sign * change.low, sign * change.high))
    elif change.at_least:
        sure = sign * change.at_least
        least, most = (sure, most) if sure > 0 else (least, sure)
    outcome: Decision = "passed" if most <= margin else "inconclusive"
    if least > margin:
        outcome = "regressed"
    return LiveDifference(**vars(change), outcome=outcome, improved=most < 0)
