"""`ihbench compare`"""

from functools import partial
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
    by_type: Annotated[
        bool,
        Option(
            "--by-type", help="Also fail if one type has surely fallen by more than the margin."
        ),
    ] = False,
    shared: Annotated[
        bool, Option("--shared", help="Compare only the samples that both sides have.")
    ] = False,
    format: Annotated[
        Literal["table", "json", "markdown", "junit"], Option(help="How to print it.")
    ] = "table",
) -> None:
    """Test whether a candidate is worse than a base, as a gate.

    Exit status: 0 no worse than the margin, 3 regressed, 4 inconclusive, 1 a side is incomplete.
    """
    from ihbench_async.analysis.comparability import doubts, mismatches, require_comparable
    from ihbench_async.analysis.comparison import compare_results
    from ihbench_async.report.comparison_findings import comparison_findings
    from ihbench_async.report.comparison_junit import comparison_suite
    from ihbench_async.report.junit import junit
    from ihbench_async.report.printing import print_findings
    from ihbench_async.report.summaries import read_run
    from ihbench_async.report.terminal import print_blocks

    if not 0 <= margin < 1:
        raise UsageError(f"--margin is a share from 0 to 1, such as 0.05; got {margin:g}")
    sides = read_run(base), read_run(candidate)
    advice = ""
    if not shared and not any(mismatches(*sides, shared=True)):
        advice = "The samples that both have are the same. To compare those, add --shared."
    check = partial(mismatches, shared=shared)
    notes = [*require_comparable(*sides, check, force=force, advice=advice), *doubts(*sides)]
    comparison = compare_results(
        *sides, margin=margin, allow_missing=allow_missing, by_type=by_type, shared=shared
    )
    findings = comparison_findings(comparison, *sides, notes)
    if format == "junit":
        typer.echo(junit([comparison_suite(comparison, *sides, findings)]))
        print_blocks(findings.blocks, stderr=True)
    else:
        print_findings(findings, format)
    raise typer.Exit(_EXIT_STATUS[comparison.verdict])
