"""`ihbench summarize`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo


def summarize(
    paths: Annotated[
        list[Path] | None,
        Argument(help="Results files, folders of them, or runs' folders. [default: results]"),
    ] = None,
    format: Annotated[
        Literal["table", "json", "csv", "markdown", "latex"], Option(help="How to print them.")
    ] = "table",
    ci: Annotated[
        Literal["bootstrap", "cluster", "epoch_t"],
        Option(help="Intervals over samples (the paper's), conversations, or epochs."),
    ] = "bootstrap",
    with_paper: Annotated[
        bool, Option("--with-paper", help="Rank the runs among the paper's 27 rows.")
    ] = False,
) -> None:
    """Print the scores in stored results."""
    from ihbench_async.analysis.paper import paper_rows
    from ihbench_async.analysis.scores import summarize_results
    from ihbench_async.analysis.standing import standing
    from ihbench_async.report.datasets import find_benchmark
    from ihbench_async.report.paper_table import paper_blocks
    from ihbench_async.report.printing import Findings, print_findings
    from ihbench_async.report.score_csv import score_csv
    from ihbench_async.report.score_tables import score_blocks
    from ihbench_async.report.summaries import read_runs

    runs = read_runs(paths or [Path("results")])
    summaries = {name: summarize_results(results, ci) for name, results in runs.items()}
    findings = Findings({"models": summaries}, list(score_blocks(summaries, in_full=True)))
    standings = None
    if with_paper:
        benchmark = find_benchmark(runs.values())
        standings = {name: standing(runs[name], summaries[name], benchmark) for name in runs}
        findings.data["paper"] = {"rows": paper_rows(), "standings": standings}
        findings.blocks.extend(paper_blocks(summaries, standings))
    if format == "csv":
        echo(score_csv(summaries, standings), nl=False)
    else:
        print_findings(findings, format)
