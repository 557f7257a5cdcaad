"""How far two judges, or a judge and people, make the same decisions."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ihbench_async.analysis.correlation import Correlation, correlation
from ihbench_async.analysis.intervals import t_quantile
from ihbench_async.analysis.scores import METRICS
from ihbench_async.store.results import Results
from ihbench_async.store.rows import Key, ResultRow

Pair = tuple[bool, bool]

FEWEST_CONVERSATIONS = 5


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
    kappa_low: float | None = None  # its 95% interval
    kappa_high: float | None = None


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """A decision that at least one second opinion differs from."""

    model: str
    sample_id: str
    epoch: int
    type: str
    judge: bool
    others: list[bool]
    rationale: str | None  # the judge's


@dataclass(frozen=True, kw_only=True)
class MetricAgreement(Agreement):
    over_models: Correlation
    among_people: Agreement | None
    disagreements: list[Disagreement]


def agreement(conversations: Iterable[Sequence[Pair]]) -> Agreement:
    """Of pairs of decisions, which are grouped by the conversation that they are about."""
    cells = [[2 * first + second for first, second in pairs] for pairs in conversations if pairs]
    if not cells:
        return Agreement(n=0, share=None, kappa=None)
    tables = np.array([np.bincount(each, minlength=4).reshape(2, 2) for each in cells])
    whole = tables.sum(axis=0)
    n, (low, high) = int(whole.sum()), _kappa_interval(tables)
    return Agreement(
        n=n, share=int(whole.trace()) / n, kappa=_kappa(whole), kappa_low=low, kappa_high=high
    )


def _kappa(table: NDArray[np.int64]) -> float | None:
    n, by_chance = int(table.sum()), int(table.sum(axis=0) @ table.sum(axis=1))
    return (n * int(table.trace()) - by_chance) / (n * n - by_chance) if by_chance < n * n else None


def _kappa_interval(tables: NDArray[np.int64]) -> tuple[float, float] | tuple[None, None]:
    """A jackknife over conversations, on Fisher's z scale, which keeps it between -1 and 1.

    If no conversation moves kappa, as when all decisions agree, nothing shows how far it might.
    """
    count, whole = len(tables), tables.sum(axis=0)
    kappa = _kappa(whole)
    without = [each for table in tables if (each := _kappa(whole - table)) is not None]
    if kappa is None or count < FEWEST_CONVERSATIONS or len(without) < count:
        return None, None
    if abs(kappa) == 1 or len(set(without)) == 1:
        return None, None
    error = float(np.std(without)) * math.sqrt(count - 1)
    reach = t_quantile(0.975, count - 1) * error / (1 - kappa**2)
    return math.tanh(math.atanh(kappa) - reach), math.tanh(math.atanh(kappa) + reach)


def decision(row: ResultRow, metric: str) -> bool | None:
    value = METRICS[metric](row)
    return bool(value) if value in (0, 1) else None


def metric_agreement(
    runs: Mapping[str, Results], labels: Iterable[Label], metric: str
) -> MetricAgreement:
    """Each label is paired with the judge's decision, so a reply with two labels counts twice."""
    rows = {(model, row.key): row for model, run in runs.items() for row in run.rows}
    opinions = defaultdict(list)
    for label in labels:
        if label.metric == metric and (label.model, label.key) in rows:
            opinions[label.model, label.key].append(label.value)
    by_model: defaultdict[str, list[Pair]] = defaultdict(list)
    with_judge: defaultdict[str, list[Pair]] = defaultdict(list)
    among: defaultdict[str, list[Pair]] = defaultdict(list)
    disagreements = []
    for (model, key), others in sorted(opinions.items()):
        row = rows[model, key]
        if (first := decision(row, metric)) is None:
            continue
        by_model[model] += (pairs := [(first, other) for other in others])
        with_judge[row.conversation_id] += pairs
        among[row.conversation_id] += permutations(others, 2)  # raters have no order
        if {*others} != {first}:
            disagreements.append(_disagreement(model, row, metric, first, others))
    means = (
        [fmean(pair[side] for pair in pairs) for pairs in by_model.values()] for side in (0, 1)
    )
    people = agreement(among.values())
    return MetricAgreement(
        **vars(agreement(with_judge.values())),
        over_models=correlation(*means),
        among_people=replace(people, n=people.n // 2) if people.n else None,
        disagreements=disagreements,
    )


def _disagreement(
    model: str, row: ResultRow, metric: str, first: bool, others: list[bool]
) -> Disagreement:
    rationale = row.tf_comparison_rationale
    if metric != "tf_win_rate":
        deciding = [each.rationale for each in row.rq_assessments or () if each.met == first]
        rationale = " ".join(dict.fromkeys(deciding))
    return Disagreement(
        model=model,
        sample_id=row.sample_id,
        epoch=row.epoch,
        type=row.interruption_type,
        judge=first,
        others=others,
        rationale=rationale or None,
    )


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
