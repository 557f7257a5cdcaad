"""Scores from results files."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import get_args

from ihbench_async.analysis.intervals import IntervalKind
from ihbench_async.analysis.scores import Summary, summarize_results
from ihbench_async.dataset.loading import StrPath
from ihbench_async.errors import UsageError, did_you_mean
from ihbench_async.store.results import Results, read_results

_VARIANT_FOLDERS = ("textonly", "notag")  # where the reference toolkit keeps such runs


def summarize(*paths: StrPath, ci: IntervalKind = "bootstrap") -> dict[str, Summary]:
    """Scores by model name. A path is a results file, a folder of them, or a run's folder."""
    if ci not in get_args(IntervalKind):
        raise UsageError(f"unknown interval {ci!r}; {did_you_mean(ci, get_args(IntervalKind))}")
    runs = read_runs(map(Path, paths))
    return {name: summarize_results(results, ci) for name, results in runs.items()}


def read_runs(paths: Iterable[Path]) -> dict[str, Results]:
    return {name: read_results(path) for name, path in results_files(paths).items()}


def read_run(path: Path) -> Results:
    """A results file, or a folder with just one."""
    files = list(results_files([path]).values())
    if len(files) > 1:
        raise UsageError(f"{path}: holds {len(files)} results files; name one, such as {files[0]}")
    return read_results(files[0])


def results_files(paths: Iterable[Path]) -> dict[str, Path]:
    """By name: the file's stem, or its path where stems clash."""
    found = {file.resolve(): (name, file) for path in paths for name, file in _files_in(path)}
    uses = Counter(name for name, _ in found.values())
    return {name if uses[name] == 1 else str(file): file for name, file in found.values()}


def _files_in(path: Path) -> list[tuple[str, Path]]:
    if not path.is_dir():
        return [(path.stem, path)]
    folder = path / "results" if (path / "results").is_dir() else path
    files = [(file.stem, file) for file in sorted(folder.glob("[!.]*.jsonl"))]
    for variant in _VARIANT_FOLDERS:
        files += [
            (f"{variant}/{f.stem}", f) for f in sorted((folder / variant).glob("[!.]*.jsonl"))
        ]
    if not files:
        raise UsageError(f"{path}: holds no results (*.jsonl)")
    return files


def pair_by_name(
    first: Mapping[str, Results], second: Mapping[str, Results], *, any_names: bool = True
) -> dict[str, tuple[Results, Results]]:
    """With `any_names`, one run on each side makes a pair whatever they are called."""
    if any_names and len(first) == len(second) == 1:
        second = dict(zip(first, second.values(), strict=True))
    pairs = {name: (run, second[name]) for name, run in first.items() if name in second}
    if not pairs:
        raise UsageError(f"no name is on both sides: {', '.join(first)}; and {', '.join(second)}")
    return pairs
