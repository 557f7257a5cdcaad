"""What every analysis says about the runs that it rests on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ihbench_async.analysis.conditions import is_rq_only, line_of
from ihbench_async.errors import UsageError
from ihbench_async.report.document import Block, Grid, Heading, Note, labelled, marks, warnings
from ihbench_async.report.printing import Findings
from ihbench_async.store.results import Results


def run_label(name: str, results: Results) -> str:
    return labelled(
        name, marks(results) + ["incomplete"] * (_judged(results) < len(results.planned))
    )


def one_run_per_model(runs: Mapping[str, Results]) -> tuple[dict[str, Results], list[Block]]:
    """The runs on one kind of input, the usual if there are any, and a note of the others.

    A model's `notag`, text-only and phone runs would otherwise count as independent models.
    """
    inputs = {name: (run.variant or "", str(line_of(run) or "")) for name, run in runs.items()}
    chosen = min(inputs.values(), default=None)
    kept = {name: run for name, run in runs.items() if inputs[name] == chosen}
    others = ", ".join(name for name in runs if name not in kept)
    text = f"Not counted as models, being text-only, notag or on another line: {others}."
    return kept, [Note(text, "aside")] if others else []


def with_tf(runs: Mapping[str, Results]) -> tuple[dict[str, Results], list[Block]]:
    """For an analysis of TF: the runs that have it, and a note of the others."""
    kept = {name: run for name, run in runs.items() if not is_rq_only(run)}
    others = ", ".join(name for name in runs if name not in kept)
    if not kept:
        raise UsageError(f"this analysis is of TF, which --rq-only left out of {others}")
    return kept, [Note(f"Left out, having no TF: {others}.", "aside")] if others else []


def _judged(results: Results) -> int:
    return sum(row.judged for row in results.rows)


def with_runs(
    runs: Mapping[str, Results], data: dict[str, Any], blocks: Iterable[Block]
) -> Findings:
    counts = {
        name: {"planned": len(run.planned), "answered": run.answered, "judged": _judged(run)}
        for name, run in runs.items()
    }
    described = {
        name: counts[name]
        | {key: getattr(run, key) for key in ("simulated", "toy_judge", "shard")}
        | {"rq_only": is_rq_only(run), "line": line_of(run)}
        for name, run in runs.items()
    }
    rows = [[run_label(name, run), *map(str, counts[name].values())] for name, run in runs.items()]
    table: list[Block] = (
        [Heading("Rows"), Grid(["run", "planned", "answered", "judged"], [rows])] if runs else []
    )
    return Findings(data | {"runs": described}, [*blocks, *table, *warnings(runs.values())])


def p_value(p: float | None) -> str:
    return "no data" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"
