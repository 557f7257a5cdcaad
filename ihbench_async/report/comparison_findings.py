"""What `compare` says."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ihbench_async.analysis.comparison import FEW_CONVERSATIONS, MOST_EPOCHS, Comparison, Difference
from ihbench_async.analysis.scores import HEADLINE_METRICS, Summary, summarize_results
from ihbench_async.report.document import (
    TITLES,
    Block,
    Grid,
    Heading,
    Note,
    labelled,
    marks,
    number,
    signed,
    warnings,
)
from ihbench_async.report.printing import Findings
from ihbench_async.report.score_tables import caveats
from ihbench_async.store.results import Results

_HEADLINES = {
    "passed": "PASSED: the candidate is no worse than the margin of {margin:g}",
    "regressed": "REGRESSED: the candidate is worse by more than the margin of {margin:g}",
    "inconclusive": "INCONCLUSIVE: a drop of more than {margin:g} is neither shown nor ruled out",
    "incomplete": "INCOMPLETE: rows are missing, so there is no verdict",
}
_OF_A_SIDE = ("planned", "answered", "judged", "possible", "simulated", "toy_judge", "shard")


def comparison_findings(
    comparison: Comparison, base: Results, candidate: Results, notes: Sequence[str]
) -> Findings:
    runs = {"base": base, "candidate": candidate}
    sides = {side: summarize_results(results) for side, results in runs.items()}
    notes = [*notes, *_of_intervals(comparison.differences)]
    data = {**vars(comparison), "notes": notes}
    for side, summary in sides.items():
        data[side] = {"path": str(runs[side].path)} | {k: getattr(summary, k) for k in _OF_A_SIDE}
    blocks = [
        Heading(_HEADLINES[comparison.verdict].format(margin=comparison.margin)),
        *warnings(sides.values()),
        _overall(comparison.differences),
        *_advice(comparison, sharded=bool(base.shard or candidate.shard)),
        _by_type(comparison.by_type),
        *_counts(runs, sides),
        *(Note(text, "warning") for text in notes),
        Note(
            "Changes are candidate minus base on the samples that both have, with 95% intervals "
            "resampled by conversation. A true change of the detectable size would be told from "
            "zero 80% of the time. Types don't enter the verdict.",
            "aside",
        ),
    ]
    return Findings(data, blocks)


def _of_intervals(differences: Mapping[str, Difference]) -> Iterator[str]:
    for metric, each in differences.items():
        if each.no_interval:
            yield f"The change in {TITLES[metric]} has no interval: {each.no_interval}."
    counts = [each.conversations for each in differences.values() if not each.no_interval]
    if counts and min(counts) < FEW_CONVERSATIONS:
        yield f"With {min(counts)} conversations, the intervals are rough."


def _overall(differences: Mapping[str, Difference]) -> Grid:
    rows = [
        [TITLES[metric], str(each.n), *scores, signed(each), number(each.detectable)]
        for metric, each in differences.items()
        for scores in [map(number, (each.base, each.candidate))]
    ]
    return Grid(["", "n", "base", "candidate", "change", "detectable"], [rows])


def _by_type(by_type: Mapping[str, Mapping[str, Difference]]) -> Grid:
    rows = [
        [kind, str(max(each.n for each in found.values())), *map(signed, found.values())]
        for kind, found in by_type.items()
    ]
    return Grid(["type", "n", *(f"change in {TITLES[m]}" for m in HEADLINE_METRICS)], [rows])


def _advice(comparison: Comparison, *, sharded: bool) -> Iterator[Note]:
    if any(comparison.missing.values()):
        lacks = (f"the {side} lacks {n} rows" for side, n in comparison.missing.items() if n)
        text = f"{' and '.join(lacks).capitalize()}."
        if sharded:
            text += " A shard is only part of a run; `ihbench merge` joins the shards."
        elif comparison.verdict == "incomplete":
            text += " Run the same command again to get them, or accept them with --allow-missing."
        yield Note(text, "warning")
    if comparison.epochs_to_decide:
        epochs = comparison.epochs_to_decide
        yield Note(f"If these changes hold, about {epochs} epochs on each side would decide.")
    elif comparison.verdict == "inconclusive" and any(
        each.no_interval for each in comparison.differences.values()
    ):
        yield Note("There are too few conversations to decide.")
    elif comparison.verdict == "inconclusive":
        yield Note(
            f"Even {MOST_EPOCHS} epochs would probably not decide: there are too few "
            "conversations, or a change lies too near the margin."
        )


def _counts(runs: Mapping[str, Results], sides: Mapping[str, Summary]) -> Iterator[Block]:
    rows = [
        [
            labelled(f"{side}: {runs[side].path}", marks(summary)),
            *map(str, (summary.planned, summary.answered, summary.judged)),
        ]
        for side, summary in sides.items()
    ]
    yield Grid(["", "planned", "answered", "judged"], [rows])
    for side, summary in sides.items():
        yield from (Note(f"{side.capitalize()}: {text}") for text in caveats(summary))
