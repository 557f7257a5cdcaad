"""What every analysis says about the runs that it rests on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from ihbench_async.report.document import Block, Grid, Heading, Note, labelled, marks, warnings
from ihbench_async.report.printing import Findings
from ihbench_async.store.results import Results


def run_label(name: str, results: Results) -> str:
    return labelled(
        name, marks(results) + ["incomplete"] * (_judged(results) < len(results.planned))
    )


def one_run_per_model(runs: Mapping[str, Results]) -> tuple[dict[str, Results], list[Block]]:
    """The runs on one kind of input, the usual if there are any, and a note of the others.

    A model's `notag` and text-only runs would otherwise count as further, independent models.
    """
    variants = {results.variant for results in runs.values()}
    chosen = min(variants, key=lambda variant: variant or "", default=None)
    kept = {name: results for name, results in runs.items() if results.variant == chosen}
    others = ", ".join(name for name in runs if name not in kept)
    text = f"Not counted as models, being text-only or notag variants: {others}."
    return kept, [Note(text, "aside")] if others else []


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
        name: counts[name] | {key: getattr(run, key) for key in ("simulated", "toy_judge", "shard")}
        for name, run in runs.items()
    }
    rows = [[run_label(name, run), *map(str, counts[name].values())] for name, run in runs.items()]
    table: list[Block] = (
        [Heading("Rows"), Grid(["run", "planned", "answered", "judged"], [rows])] if runs else []
    )
    return Findings(data | {"runs": described}, [*blocks, *table, *warnings(runs.values())])


def p_value(p: float | None) -> str:
    return "no data" if p is None else "< 0.001" if p < 0.001 else f"{p:.3f}"
