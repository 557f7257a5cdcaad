"""`ihbench analyze`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer, echo

from ihbench_async.cli.commands.compare import Format
from ihbench_async.cli.commands.report import LocalDatasetFlags
from ihbench_async.cli.options import Command, with_option_groups
from ihbench_async.errors import UsageError

Paths = Annotated[list[Path], Argument(help="Results files, folders of them, or runs' folders.")]


def depth(
    paths: Paths,
    open: Annotated[
        list[str] | None, Option(metavar="NAME", help="A run of an open-weight model. Repeatable.")
    ] = None,
    closed: Annotated[
        list[str] | None, Option(metavar="NAME", help="A run of a closed model. Repeatable.")
    ] = None,
    format: Format = "table",
) -> None:
    """Test whether TF falls as a call goes on."""
    from ihbench_async.report.analyses.depth import depth_findings
    from ihbench_async.report.printing import print_findings
    from ihbench_async.report.summaries import read_runs

    print_findings(depth_findings(read_runs(paths), open or [], closed or []), format)


def modality(
    audio: Annotated[Path, Argument(help="Results on audio: a file or a folder.")],
    text: Annotated[
        Path | None, Argument(help="Results with --text-only. [default: textonly/ in AUDIO]")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Go on even if the judges, datasets or prompts differ.")
    ] = False,
    format: Format = "table",
) -> None:
    """Test whether audio scores the same as text."""
    from ihbench_async.report.analyses.modality import modality_findings, modality_pairs
    from ihbench_async.report.printing import print_findings

    print_findings(modality_findings(modality_pairs(audio, text), force=force), format)


def agreement(
    results: Annotated[Path, Argument(help="The judge's results: a file or a folder.")],
    others: Annotated[
        list[Path], Argument(help="A second judge's results, or CSV files of people's labels.")
    ],
    force: Annotated[
        bool, Option("--force", help="Go on even if the datasets or baselines differ.")
    ] = False,
    format: Format = "table",
) -> None:
    """Measure how far the judge agrees with another, or with people."""
    from ihbench_async.report.analyses.agreement import agreement_findings
    from ihbench_async.report.printing import print_findings
    from ihbench_async.report.summaries import read_runs

    print_findings(agreement_findings(read_runs([results]), others, force=force), format)


def sheet(
    results: Annotated[Path, Argument(help="The judge's results: a file or a folder.")],
    *,
    output: Annotated[Path, Option(help="The CSV file to write.")],
    per_model: Annotated[int, Option(min=1, help="Samples from each model.")] = 60,
    data: LocalDatasetFlags,
) -> None:
    """Write a blinded sheet for people to label, for `agreement`."""
    from ihbench_async.files.writing import write_atomically
    from ihbench_async.report.analyses.label_sheet import label_sheet
    from ihbench_async.report.document import warnings
    from ihbench_async.report.summaries import read_runs

    if output.exists():
        raise UsageError(f"{output}: exists, and may hold labels; choose another output")
    runs = read_runs([results])
    text = label_sheet(runs, data.find(runs.values()), per_model)
    write_atomically(output, text.encode("utf-8-sig"))  # Excel needs the mark to see UTF-8
    echo(f"Wrote {output}.", err=True)
    for note in warnings(runs.values()):
        echo(note.text, err=True)


def correlate(
    paths: Annotated[
        list[Path] | None, Argument(help="Results files or folders. [default: the paper's rows]")
    ] = None,
    scores: Annotated[
        Path | None, Option(help="Another benchmark: a CSV with `model` and a column per score.")
    ] = None,
    format: Format = "table",
) -> None:
    """Correlate TF, RQ and other benchmarks' scores over models."""
    from ihbench_async.report.analyses.correlate import correlation_findings
    from ihbench_async.report.printing import print_findings
    from ihbench_async.report.summaries import read_runs

    if tables := [path for path in paths or [] if path.suffix.lower() == ".csv"]:
        raise UsageError(f"{tables[0]}: give another benchmark's scores with --scores")
    print_findings(correlation_findings(read_runs(paths or []), scores), format)


def audit(paths: Paths, format: Format = "table") -> None:
    """Show how far order and length sway the TF judge."""
    from ihbench_async.report.analyses.audit import audit_findings
    from ihbench_async.report.printing import print_findings
    from ihbench_async.report.summaries import read_runs

    print_findings(audit_findings(read_runs(paths)), format)


app = Typer(no_args_is_help=True, help="The paper's analyses and a judge audit, on stored results.")
for command in (depth, modality, agreement, sheet, correlate, audit):
    app.command(cls=Command)(with_option_groups(command))
