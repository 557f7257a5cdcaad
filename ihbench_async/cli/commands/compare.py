"""`ihbench compare`"""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from ihbench_async.errors import UsageError

Format = Annotated[Literal["table", "json", "markdown"], Option(help="How to print it.")]

_EXIT_STATUS = {"passed": 0, "incomplete": 1, "regressed": 3, "inconclusive": 4}


def compare(
    base: Annotated[Path, Argument(help="The results to hold on to.")],
    candidate: Annotated[Path, Argument(help="The results after the change.")],
    margin: Annotated[float, Option(help="The drop in TF or RQ that is tolerated.")] = 0.05,
    allow_missing: Annotated[
        int, Option(min=0, help="Give a verdict with up to N rows missing on each side.")
    ] = 0,
    force: Annotated[
        bool, Option("--force", help="Compare even if the judges or datasets differ.")
    ] = False,
    format: Format = "table",
) -> None:
    """Test whether a candidate is worse than a base, as a gate.

    Exit status: 0 no worse than the margin, 3 regressed, 4 inconclusive, 1 a side is incomplete.
    """
    from ihbench_async.analysis.comparability import doubts, mismatches, require_comparable
    from ihbench_async.analysis.comparison import compare_results
    from ihbench_async.report.comparison_findings import comparison_findings
    from ihbench_async.report.printing import print_findings
    from ihbench_async.report.summaries import read_run

    if not 0 <= margin < 1:
        raise UsageError(f"--margin is a share from 0 to 1, such as 0.05; got {margin:g}")
    sides = read_run(base), read_run(candidate)
    notes = [*require_comparable(*sides, mismatches, force=force), *doubts(*sides)]
    comparison = compare_results(*sides, margin=margin, allow_missing=allow_missing)
    print_findings(comparison_findings(comparison, *sides, notes), format)
    raise typer.Exit(_EXIT_STATUS[comparison.verdict])
