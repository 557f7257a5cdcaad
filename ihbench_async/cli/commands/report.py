"""`ihbench report`"""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, echo

from ihbench_async.cli.options import DatasetFlags

if TYPE_CHECKING:
    from ihbench_async.dataset.model import Dataset
    from ihbench_async.store.results import Results


@dataclass(frozen=True)
class LocalDatasetFlags:
    """For commands that read stored results. None of them downloads a dataset."""

    dataset: Annotated[
        str | None,
        Option(help="The dataset that was run. [default: the manifest's, if it is on this disk]"),
    ] = None
    audio_dir: Annotated[
        Path | None, Option(help="Clips of a JSONL dataset. [default: audio/ beside it]")
    ] = None
    baseline_responses: Annotated[
        Path | None, Option(help="The replies that TF was judged against. [default: the dataset's]")
    ] = None
    audio_cache: Annotated[Path, Option(help="Where a parquet file's clips are kept.")] = (
        DatasetFlags.audio_cache
    )

    def find(self, runs: Iterable["Results"]) -> "Dataset | None":
        from ihbench_async.report.datasets import find_dataset

        flags = asdict(self)
        return find_dataset(runs, flags.pop("dataset"), **flags)


def report(
    paths: Annotated[
        list[Path], Argument(help="Results files, folders of them, or runs' folders.")
    ],
    *,
    output: Annotated[Path, Option(help="The page to write: F.html.")],
    no_audio: Annotated[bool, Option("--no-audio", help="Leave the audio out.")] = False,
    data: LocalDatasetFlags,
) -> None:
    """Write one HTML page, which works offline, with the scores and every sample."""
    from ihbench_async.report.page import write_page
    from ihbench_async.report.summaries import read_runs

    runs = read_runs(paths)
    write_page(runs, output, data.find(runs.values()), with_audio=not no_audio)
    echo(f"Wrote {output} ({output.stat().st_size / 1e6:.1f} MB).", err=True)
