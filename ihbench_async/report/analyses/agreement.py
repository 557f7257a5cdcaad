"""`analyze agreement`"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ihbench_async.analysis.agreement import (
    Agreement,
    Label,
    MetricAgreement,
    labels_of_second_judge,
    metric_agreement,
)
from ihbench_async.analysis.correlation import FEWEST_MODELS
from ihbench_async.analysis.scores import HEADLINE_METRICS
from ihbench_async.errors import UsageError
from ihbench_async.report.analyses.common import with_runs
from ihbench_async.report.analyses.labels import read_labels
from ihbench_async.report.document import TITLES, Block, Grid, Heading, Note, interval, number
from ihbench_async.report.printing import Findings
from ihbench_async.report.summaries import pair_by_name, read_runs
from ihbench_async.store.rows import Results


def agreement_findings(runs: Mapping[str, Results], others: Sequence[Path]) -> Findings:
    """`others` are a second judge's results, or files of people's labels."""
    judged = [path.is_dir() or path.suffix.lower() in (".jsonl", ".json") for path in others]
    if any(judged) and not all(judged):
        raise UsageError("give either a second judge's results or people's labels, not both")
    shown, left_out = dict(runs), 0
    if all(judged):
        pairs = pair_by_name(runs, read_runs(others))
        labels, left_out = _second_judge(pairs)
        shown = {name: first for name, (first, _) in pairs.items()}
        shown |= {f"{name}: second judge": second for name, (_, second) in pairs.items()}
    else:
        labels = read_labels(others, runs)
    found = {metric: metric_agreement(runs, labels, metric) for metric in HEADLINE_METRICS}
    if not any(each.n for each in found.values()):
        raise UsageError("no reply has a verdict on both sides; were the same responses judged?")
    blocks = list(_blocks(found, "a second judge" if all(judged) else "people"))
    if left_out:
        blocks.append(Note(f"{left_out} rows are left out: their replies differ.", "warning"))
    return with_runs(shown, {**found, "left_out": left_out}, blocks)


def _second_judge(pairs: Mapping[str, tuple[Results, Results]]) -> tuple[list[Label], int]:
    found = [labels_of_second_judge(name, *pair, HEADLINE_METRICS) for name, pair in pairs.items()]
    return [label for labels, _ in found for label in labels], sum(count for _, count in found)


def _blocks(found: Mapping[str, MetricAgreement], whom: str) -> Iterator[Block]:
    def row(name: str, each: Agreement) -> list[str]:
        return [name, str(each.n), number(each.share), number(each.kappa)]

    names = {metric: TITLES[metric].split()[0] for metric in found}
    people = [
        row(f"{names[metric]}, people with people", each.among_people)
        for metric, each in found.items()
        if each.among_people
    ]
    rows = [row(names[metric], each) for metric, each in found.items()]
    yield Heading(f"The judge with {whom}, decision by decision")
    yield Grid(["", "pairs", "share agreeing", "Cohen's kappa"], [rows, people])
    if all(each.over_models.n < FEWEST_MODELS for each in found.values()):
        yield Note(f"A correlation of the models' means needs {FEWEST_MODELS} models.", "aside")
        return
    rows = [
        [names[metric], str(means.n), number(means.spearman), interval(means.pearson)]
        for metric, each in found.items()
        for means in [each.over_models]
    ]
    yield Heading("Over the models' means")
    yield Grid(["", "models", "Spearman", "Pearson"], [rows])
