"""A comparison as JUnit tests. One of them fails if and only if the gate does."""

from __future__ import annotations

from collections.abc import Iterator

from ihbench_async.analysis.comparison import Comparison, decide, has_fallen
from ihbench_async.analysis.differences import Difference
from ihbench_async.report.comparison_verdict import advice, headline
from ihbench_async.report.document import labelled, marks, score_title, signed
from ihbench_async.report.junit import Case, Outcome, Suite
from ihbench_async.report.markup import markdown
from ihbench_async.report.printing import Findings
from ihbench_async.store.results import Results


def comparison_suite(
    comparison: Comparison, base: Results, candidate: Results, findings: Findings
) -> Suite:
    names = (labelled(run.path.stem, marks(run)) for run in (candidate, base))
    steps = [note.text for note in advice(comparison, sharded=bool(base.shard or candidate.shard))]
    if comparison.verdict == "incomplete":
        cases = [Case("both sides are complete", "error", headline(comparison), steps)]
    else:
        cases = [Case("both sides are complete", "passed", "There are enough rows for a verdict.")]
        cases += [*_overall(comparison, steps), *_types(comparison)]
    return Suite(" against ".join(names), cases, markdown(findings.blocks))


def _overall(comparison: Comparison, steps: list[str]) -> Iterator[Case]:
    for metric in comparison.metrics:
        change = comparison.differences[metric]
        name, text = f"{score_title(metric)} holds", _described(change)
        match decide([change], comparison.margin):
            case "passed":
                improved = any((c.metric, c.type) == (metric, None) for c in comparison.improved)
                yield Case(name, "passed", f"It improved. {text}" if improved else text)
            case "regressed":
                yield Case(name, "failure", f"It fell. {text}", _flips(comparison, metric))
            case _:
                yield Case(name, "error", f"It is inconclusive. {text}", steps)


def _types(comparison: Comparison) -> Iterator[Case]:
    for kind, found in comparison.by_type_corrected.items():
        for metric in comparison.metrics:
            change, name = found[metric], f"{score_title(metric, kind)} is not shown to have fallen"
            text = _described(change)
            if has_fallen(change, comparison.margin):
                outcome: Outcome = "failure" if comparison.types_enter_verdict else "skipped"
                if outcome == "skipped":
                    text += " With --by-type, this fails the gate."
                yield Case(name, outcome, f"It fell. {text}", _flips(comparison, metric, kind))
            elif comparison.types_enter_verdict:
                yield Case(name, "skipped" if change.no_interval else "passed", text)


def _described(change: Difference) -> str:
    if change.no_interval:
        return f"The change has no interval: {change.no_interval}."
    return f"The change is {signed(change)}."


def _flips(comparison: Comparison, metric: str, kind: str | None = None) -> list[str]:
    return [
        f"{flip.sample_id} went from {flip.base:.2f} to {flip.candidate:.2f}."
        for flip in comparison.flipped
        if flip.metric == metric and kind in (None, flip.type) and flip.candidate < flip.base
    ]
