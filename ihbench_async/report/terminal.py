"""Score tables for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping

from rich import box
from rich.console import Console
from rich.table import Table

from ihbench_async.analysis.scores import METRICS, Estimate, Scores, Summary

SIMULATED_NOTE = "SIMULATED: replies or verdicts came from the simulator. They measure no model."
TOY_NOTE = "PIPELINE CHECK: the judge is too small to judge. These are not benchmark scores."
_TITLES = {"tf_win_rate": "TF win rate", "rq_pass_rate": "RQ pass rate", "rq_avg_score": "RQ score"}
_PIPE_WIDTH = 200


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is: names and errors come from outside, and may look like markup."""
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if on_terminal else _PIPE_WIDTH
    return Console(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def table(first: str, *others: str) -> Table:
    laid_out = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    laid_out.add_column(first, overflow="fold")
    for heading in others:
        laid_out.add_column(heading, justify="right", overflow="fold")
    return laid_out


def print_scores(summaries: Mapping[str, Summary]) -> None:
    out = console()
    if len(summaries) > 1:
        out.print(_scores_table("model", [[(_label(n, s), s) for n, s in summaries.items()]]))
    for name, summary in summaries.items():
        out.print()
        counts = f"{summary.planned} planned, {summary.answered} answered, {summary.judged} judged"
        out.print(f"{_label(name, summary)}: {counts}", style="bold")
        depths = [(f"depth {span}", scores) for span, scores in summary.by_depth.items()]
        if summary.n:
            out.print(_scores_table("", [[("all", summary)], summary.by_type.items(), depths]))
        if summary.possible:
            out.print(_possible(summary.planned - summary.judged, summary.possible), style="yellow")
    out.print("\nn counts samples. In brackets: 95% bootstrap intervals.", style="dim")
    if any(summary.simulated for summary in summaries.values()):
        out.print(SIMULATED_NOTE, style="bold yellow")
    if any(summary.toy_judge for summary in summaries.values()):
        out.print(TOY_NOTE, style="bold yellow")


def _label(name: str, summary: Summary) -> str:
    marks = ["simulated"] * summary.simulated + ["toy judge"] * summary.toy_judge
    marks += ["incomplete"] * bool(summary.possible)
    return f"{name} ({', '.join(marks)})" if marks else name


def _scores_table(heading: str, sections: Iterable[Iterable[tuple[str, Scores]]]) -> Table:
    scores_table = table(heading, "n", *_TITLES.values())
    for section in sections:
        for label, scores in section:
            estimates = (_estimate(getattr(scores, metric)) for metric in METRICS)
            scores_table.add_row(label, str(scores.n), *estimates)
        scores_table.add_section()
    return scores_table


def _estimate(estimate: Estimate) -> str:
    if estimate.value is None:
        return "no data"
    if estimate.low is None:
        return f"{estimate.value:.3f}{'':13}"
    return f"{estimate.value:.3f} [{estimate.low:.2f}, {estimate.high:.2f}]"


def _possible(missing: int, possible: Mapping[str, tuple[float, float]]) -> str:
    ranges = (
        f"{_TITLES[metric]} {low:.3f} to {high:.3f}" for metric, (low, high) in possible.items()
    )
    return f"With {missing} missing, the scores could end at: {', '.join(ranges)}."
