"""Tables for a terminal."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ihbench_async.analysis.live_scores import LiveSummary
from ihbench_async.analysis.scores import Summary
from ihbench_async.files.text import one_line, printable
from ihbench_async.report.document import Block, Bullets, Grid, Heading, Note
from ihbench_async.report.live_tables import live_blocks
from ihbench_async.report.score_tables import score_blocks

_STYLES = {"plain": "", "aside": "dim", "warning": "bold yellow"}
_PIPE_WIDTH = 200


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(printable(text), **options)


def console(*, stderr: bool = False) -> Console:
    """Prints text as it is: names and errors come from outside, and may look like markup."""
    on_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if on_terminal else _PIPE_WIDTH
    return _PlainConsole(stderr=stderr, width=width, markup=False, highlight=False, emoji=False)


def table(first: str, *others: str) -> Table:
    laid_out = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    laid_out.add_column(first, overflow="fold")
    for heading in others:
        laid_out.add_column(heading, justify="right", overflow="fold")
    return laid_out


def print_scores(summaries: Mapping[str, Summary]) -> None:
    print_blocks(score_blocks(summaries, in_full=False))


def print_live_scores(summaries: Mapping[str, LiveSummary]) -> None:
    print_blocks(live_blocks(summaries))


def print_blocks(blocks: Iterable[Block], *, stderr: bool = False) -> None:
    out = console(stderr=stderr)
    after_grid = False
    for block in blocks:
        if after_grid or isinstance(block, Heading):
            out.print()
        after_grid = isinstance(block, Grid)
        match block:
            case Heading(text):
                out.print(one_line(text), style="bold", soft_wrap=True)
            case Note(text, tone):
                out.print(one_line(text), style=_STYLES[tone], soft_wrap=True)
            case Bullets(items):
                out.print("\n".join(f"  - {one_line(item)}" for item in items), soft_wrap=True)
            case Grid():
                out.print(_laid_out(block))


def _laid_out(grid: Grid) -> Table:
    laid_out = table(*map(one_line, grid.headings))
    for section in grid.sections:
        for row in section:
            laid_out.add_row(*map(one_line, row))
        laid_out.add_section()
    return laid_out
