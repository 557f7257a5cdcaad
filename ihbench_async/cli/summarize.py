"""`ihbench summarize`"""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo


def summarize(
    paths: Annotated[
        list[Path] | None,
        Argument(help="Results files, folders of them, or runs' folders. [default: results]"),
    ] = None,
    format: Annotated[Literal["table", "json"], Option(help="How to print them.")] = "table",
) -> None:
    """Print the scores in stored results."""
    from ihbench_async.report import summaries, terminal

    found = summaries.summarize(*(paths or [Path("results")]))
    if format == "json":
        echo(summaries.as_json(found))
    else:
        terminal.print_scores(found)
