"""How far two judges, or a judge and people, make the same decisions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

from ihbench_async.analysis.correlation import Correlation, correlation
from ihbench_async.analysis.scores import METRICS
from ihbench_async.store.results import Results
from ihbench_async.store.rows import Key, ResultRow


class Label(NamedTuple):
    """A second opinion on one of the judge's decisions: a TF win, or an RQ pass."""

    model: str
    key: Key
    metric: str
    value: bool


@dataclass(frozen=True, kw_only=True)
class Agreement:
    n: int  # pairs of decisions
    share: float | None
    kappa: float | None


@dataclass(frozen=True, kw_only=True)
class MetricAgreement(Agreement):
    over_models: Correlation
    among_people: Agreement | None


def agreement(pairs: Sequence[tuple[bool, bool]]) -> Agreement:
    if not pairs:
        return Agreement(n=0, share=None, kappa=None)
    share = fmean(first == second for first, second in pairs)
    first_yes, second_yes = (fmean(side) for side in zip(*pairs, strict=True))
    by_chance = first_yes * second_yes + (1 - first_yes) * (1 - second_yes)
    kappa = (share - by_chance) / (1 - by_chance) if by_chance < 1 else None
    return Agreement(n=len(pairs), share=share, kappa=kappa)


def decision(row: ResultRow, metric: str) -> bool | None:
    value = METRICS[metric](row)
    return bool(value) if value in (0, 1) else None


def metric_agreement(
    runs: Mapping[str, Results], labels: Iterable[Label], metric: str
) -> MetricAgreement:
    """Each label is paired with the judge's decision, so a reply with two labels counts twice."""
    judged = {(m, row.key): decision(row, metric) for m, run in runs.items() for row in run.rows}
    by_model, by_reply = defaultdict(list), defaultdict(list)
    for label in labels:
        if label.metric == metric and (first := judged.get((label.model, label.key))) is not None:
            by_model[label.model].append((first, label.value))
            by_reply[label.model, label.key].append(label.value)
    groups = [by_model[model] for model in sorted(by_model)]
    means = ([fmean(pair[side] for pair in pairs) for pairs in groups] for side in (0, 1))
    return MetricAgreement(
        **vars(agreement([pair for pairs in groups for pair in pairs])),
        over_models=correlation(*means),
        among_people=_among(by_reply.values()),
    )


def _among(opinions: Iterable[list[bool]]) -> Agreement | None:
    """Raters have no order, so each pair is taken both ways round."""
    pairs = [(first, second) for each in opinions for first, second in permutations(each, 2)]
    found = agreement(pairs)
    return Agreement(n=found.n // 2, share=found.share, kappa=found.kappa) if pairs else None


class SecondJudge(NamedTuple):
    labels: list[Label]
    left_out: int  # rows in which the two judged different replies
    unchecked: int  # rows in which nothing shows whether they did


def labels_of_second_judge(
    model: str, first: Results, second: Results, metrics: Iterable[str]
) -> SecondJudge:
    ours, theirs = _judged_replies(first), _judged_replies(second)
    shared = [row for row in second.rows if row.key in ours]
    same = [row for row in shared if len({ours[row.key], theirs[row.key]} - {None}) < 2]
    labels = [
        Label(model, row.key, metric, value)
        for metric in metrics
        for row in same
        if (value := decision(row, metric)) is not None
    ]
    unchecked = sum(None in (ours[row.key], theirs[row.key]) for row in same)
    return SecondJudge(labels, len(shared) - len(same), unchecked)


def _judged_replies(results: Results) -> dict[Key, str | None]:
    """Their digests. The toolkit's results hold none, so there the responses have to tell."""
    stored = {key: reply.digest for key, reply in results.replies.items()}
    return {row.key: row.response_digest or stored.get(row.key) for row in results.rows}
