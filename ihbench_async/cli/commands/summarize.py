"""`ihbench summarize`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, echo

_EXIT_STATUS = {"failed": 3, "absent": 2, "incomplete": 1}  # the first that applies


def summarize(
    paths: Annotated[
        list[Path] | None,
        Argument(help="Results files, folders of them, or runs' folders. [default: results]"),
    ] = None,
    format: Annotated[
        Literal["table", "json", "csv", "markdown", "latex", "junit"],
        Option(help="How to print them."),
    ] = "table",
    ci: Annotated[
        Literal["bootstrap", "cluster", "epoch_t"],
        Option(help="Intervals over samples (the paper's), conversations, or epochs."),
    ] = "bootstrap",
    with_paper: Annotated[
        bool, Option("--with-paper", help="Rank the runs among the paper's 27 rows.")
    ] = False,
    fail_under: Annotated[
        list[str] | None,
        Option(
            metavar="[TYPE.]rq=X",
            help="Fail if a score is lower, as in rq=0.7 or filler.tf=0.5. Repeatable.",
        ),
    ] = None,
) -> None:
    """Print the scores in stored results.

    Exit status with --fail-under: 3 a score is lower, 2 a run has no such score, 1 a run is
    incomplete.
    """
    from ihbench_async.analysis.paper import paper_rows
    from ihbench_async.analysis.scores import summarize_results
    from ihbench_async.analysis.standing import standing
    from ihbench_async.analysis.thresholds import check_threshold, parse_thresholds
    from ihbench_async.report.datasets import find_benchmark
    from ihbench_async.report.junit import junit
    from ihbench_async.report.paper_table import paper_blocks
    from ihbench_async.report.printing import Findings, print_findings
    from ihbench_async.report.score_csv import score_csv
    from ihbench_async.report.score_tables import score_blocks
    from ihbench_async.report.summaries import read_runs
    from ihbench_async.report.terminal import print_blocks
    from ihbench_async.report.threshold_findings import summary_suite, threshold_blocks

    runs = read_runs(paths or [Path("results")])
    thresholds = parse_thresholds(fail_under or [], runs.values())
    summaries = {name: summarize_results(results, ci) for name, results in runs.items()}
    findings = Findings({"models": summaries}, list(score_blocks(summaries, in_full=True)))
    standings = None
    if with_paper:
        benchmark = find_benchmark(runs.values())
        standings = {name: standing(runs[name], summaries[name], benchmark) for name in runs}
        findings.data["paper"] = {"rows": paper_rows(), "standings": standings}
        findings.blocks.extend(paper_blocks(summaries, standings))
    checked = {name: [check_threshold(t, run) for t in thresholds] for name, run in runs.items()}
    verdicts = list(threshold_blocks(summaries, checked)) if thresholds else []
    findings.blocks.extend(verdicts)
    if thresholds:
        findings.data["thresholds"] = checked
    if format == "csv":
        echo(score_csv(summaries, standings), nl=False)
    elif format == "junit":
        echo(junit([summary_suite(n, runs[n], summaries[n], checked[n]) for n in runs]))
    else:
        print_findings(findings, format)
    if format in ("csv", "json", "junit"):  # so that a build's log says why it failed
        print_blocks(verdicts, stderr=True)
    outcomes = {each.outcome for results in checked.values() for each in results}
    raise Exit(next((status for key, status in _EXIT_STATUS.items() if key in outcomes), 0))
