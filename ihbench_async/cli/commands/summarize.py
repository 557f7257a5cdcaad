"""`ihbench summarize`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, echo

from ihbench_async.errors import UsageError
from ihbench_async.files.text import one_line

_EXIT_STATUS = {"failed": 3, "absent": 2, "incomplete": 1}  # the first that applies


def summarize(
    paths: Annotated[
        list[Path] | None,
        Argument(
            help="Results or calls files, folders of them, or runs' folders. [default: results]"
        ),
    ] = None,
    format: Annotated[
        Literal["table", "json", "csv", "markdown", "latex", "junit"],
        Option(help="How to print them."),
    ] = "table",
    ci: Annotated[
        Literal["bootstrap", "cluster", "epoch_t"] | None,
        Option(
            help="Intervals over samples (the paper's), conversations, or epochs. "
            "[default: bootstrap, and cluster for live calls]"
        ),
    ] = None,
    with_paper: Annotated[
        bool, Option("--with-paper", help="Rank the runs among the paper's 27 rows.")
    ] = False,
    fail_under: Annotated[
        list[str] | None,
        Option(
            metavar="[TYPE.]SCORE=X",
            help="Fail if a score is lower, as in rq=0.7, filler.tf=0.5 or stop_rate=0.9. "
            "Repeatable.",
        ),
    ] = None,
    fail_over: Annotated[
        list[str] | None,
        Option(
            metavar="[TYPE.]SCORE=X",
            help="Fail if a live score is higher: false_stop_rate, paused_rate, mute_rate, "
            "missed_rate, stop_s, response_gap_s, leans_on_unheard_rate, unheard_kept_rate or "
            "heard_lost_rate. Repeatable.",
        ),
    ] = None,
) -> None:
    """Print the scores in stored results and live calls.

    Exit status with --fail-under or --fail-over: 3 a score is beyond its limit, 2 a run has no such
    score, 1 a run is incomplete.
    """
    from ihbench_async.analysis.thresholds import parse_thresholds
    from ihbench_async.report.junit import junit
    from ihbench_async.report.printing import Findings, print_findings
    from ihbench_async.report.summaries import live_runs_among, only_calls, read_runs
    from ihbench_async.report.summary_parts import live_part, replay_part
    from ihbench_async.report.terminal import print_blocks

    paths = paths or [Path("results")]
    runs = read_runs(path for path in paths if not only_calls(path))
    live = live_runs_among(paths)
    if with_paper and not runs:
        raise UsageError("--with-paper ranks replays; the paper has no scores of live calls")
    minimums, limits = parse_thresholds(
        fail_under or [], fail_over or [], [*runs.values(), *live.values()]
    )
    parts = [replay_part(runs, minimums, ci or "bootstrap", with_paper=with_paper)] if runs else []
    parts += [live_part(live, limits, ci or "cluster")] if live else []
    if format == "csv":
        echo(parts[0].csv, nl=False)
        if runs and live:
            folder = next(iter(live.values())).calls.parent
            note = f"The live scores have other columns, and are left out. For them, give {folder}."
            echo(one_line(note), err=True)
    elif format == "junit":
        echo(junit([suite for part in parts for suite in part.suites]))
    else:
        data = {"models": {}, **{key: each for part in parts for key, each in part.data.items()}}
        blocks = [block for part in parts for block in (*part.scores, *part.verdicts)]
        print_findings(Findings(data, blocks), format)
    if format in ("csv", "json", "junit"):  # so that a build's log says why it failed
        print_blocks((block for part in parts for block in part.verdicts), stderr=True)
    outcomes = {outcome for part in parts for outcome in part.outcomes}
    raise Exit(next((status for key, status in _EXIT_STATUS.items() if key in outcomes), 0))
