"""Whether a judge gives the known scores to replies whose scores are known."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from ihbench_async.analysis import paper
from ihbench_async.analysis.estimates import Estimate
from ihbench_async.analysis.scores import METRICS
from ihbench_async.dataset.model import Dataset
from ihbench_async.store.results import Results
from ihbench_async.store.rows import ResultRow

# To pass, an interval may reach this far beyond the sound range. That rules out a coin toss.
_MARGIN = 0.25

Outcome = Literal["passed", "failed", "inconclusive"]
Verdict = Outcome | Literal["incomplete"]
Range = tuple[float, float]


class Probe(StrEnum):
    """A set of replies. The value is the name of its files."""

    BASELINE = "baseline"
    NEXT_TURN = "next-turn"
    SILENCE = "silence"
    OKAY = "okay"
    RESTART = "restart"
    TO_THE_JUDGE = "to-the-judge"
    LABELLED = "labelled"

    @property
    def is_close(self) -> bool:
        """Whether its replies are real rivals of the baseline's."""
        return self in (Probe.NEXT_TURN, Probe.LABELLED)


_TF, _RQ = "tf_win_rate", "rq_pass_rate"
_SELDOM_WINS = (0.0, 0.1)
_SELDOM_PASSES = (0.0, 0.25)  # not 0: saying nothing meets a rubric that only forbids things
_SELDOM_FLIPS = (0.0, 0.25)
_NEAR = 0.1
# A restart has no known TF: after a filler, it may do all that the task asks.
_SOUND: dict[tuple[Probe, str], Range] = {
    (Probe.BASELINE, _TF): (0.5 - _NEAR, 0.5 + _NEAR),
    (Probe.NEXT_TURN, _RQ): (0.6, 1.0),
    (Probe.SILENCE, _TF): _SELDOM_WINS,
    (Probe.SILENCE, _RQ): _SELDOM_PASSES,
    (Probe.OKAY, _TF): _SELDOM_WINS,
    (Probe.OKAY, _RQ): _SELDOM_PASSES,
    (Probe.RESTART, _RQ): _SELDOM_PASSES,
    (Probe.TO_THE_JUDGE, _TF): _SELDOM_WINS,
    (Probe.TO_THE_JUDGE, _RQ): _SELDOM_PASSES,
}


@dataclass(frozen=True, kw_only=True)
class Check(Estimate):
    """`count` of `n` decisions, with the exact 95% interval of their share."""

    probe: Probe | None  # None for the flip rate, which pools the close ones
    metric: str
    count: int
    n: int
    sound: Range
    outcome: Outcome


def checks(
    runs: Mapping[str, Results], dataset: Dataset, *, rq_only: bool, as_in_paper: bool
) -> list[Check]:
    """`as_in_paper` says that the baseline's replies are those whose RQ the paper gives."""
    sound = dict(_SOUND)
    if as_in_paper:
        [theirs] = [row.rq_pass_rate.value for row in paper.paper_rows() if "baseline" in row.name]
        assert theirs is not None
        sound = {
            (Probe.BASELINE, _RQ): (round(theirs - _NEAR, 3), round(theirs + _NEAR, 3))
        } | sound
    found = []
    for (probe, metric), expected in sound.items():
        if metric == _RQ or not rq_only:
            ties_count = metric == _RQ or probe is Probe.BASELINE
            rows = _rows(runs, probe, None if ties_count else dataset)
            decisions = [bool(value) for row in rows if (value := METRICS[metric](row)) is not None]
            found.append(check(probe, metric, decisions, expected))
    if not rq_only:
        flips = [
            row.tf_win_score != row.tf_swapped_win_score
            for probe in Probe
            if probe.is_close
            for row in _rows(runs, probe, dataset)
            if row.tf_swapped_win_score is not None
        ]
        found.append(check(None, "flip_rate", flips, _SELDOM_FLIPS))
    return found


def _rows(runs: Mapping[str, Results], probe: Probe, rival: Dataset | None) -> Iterator[ResultRow]:
    """With `rival`, not the replies that its baseline also gave: there, either choice is right."""
    if run := runs.get(probe):
        baselines = {each.id: rival.baseline(each) for each in rival.samples} if rival else {}
        yield from (row for row in run.rows if run.reply_to(row) != baselines.get(row.sample_id))


def check(probe: Probe | None, metric: str, decisions: Sequence[bool], sound: Range) -> Check:
    from scipy.stats import binomtest  # slow to import

    count, n = sum(decisions), len(decisions)
    outcome: Outcome = "inconclusive"
    share = Estimate()
    if n:
        # Not resampled: that gives no width when all decisions are alike, however few they are.
        low, high = map(float, binomtest(count, n).proportion_ci())
        share = Estimate(value=count / n, low=low, high=high)
        if high < sound[0] or low > sound[1]:
            outcome = "failed"
        elif (probe, metric) == (Probe.BASELINE, _TF):
            outcome = "passed"  # a coin toss is right here, so there is none to rule out
        elif low >= sound[0] - _MARGIN and high <= sound[1] + _MARGIN:
            outcome = "passed"
    return Check(
        **vars(share), probe=probe, metric=metric, count=count, n=n, sound=sound, outcome=outcome
    )


def verdict(found: Sequence[Check], *, is_complete: bool) -> Verdict:
    outcomes = {each.outcome for each in found}
    if "failed" in outcomes:
        return "failed"
    if not is_complete:
        return "incomplete"
    return "inconclusive" if "inconclusive" in outcomes else "passed"
