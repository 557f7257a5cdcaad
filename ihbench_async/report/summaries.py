"""Scores from results files."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from pathlib import Path

import orjson

from ihbench_async.analysis.scores import Summary, summarize_results
from ihbench_async.dataset.loading import StrPath
from ihbench_async.errors import UsageError
from ihbench_async.store.rows import read_results

_VARIANT_FOLDERS = ("textonly", "notag")  # where the reference toolkit keeps such runs


def summarize(*paths: StrPath) -> dict[str, Summary]:
    """Scores by model name. A path is a results file, a folder of them, or a run's folder."""
    files = results_files([Path(path) for path in paths])
    return {name: summarize_results(read_results(path)) for name, path in files.items()}


def results_files(paths: list[Path]) -> dict[str, Path]:
    """By name: the file's stem, or its whole path where stems clash."""
    found = {file.resolve(): (name, file) for path in paths for name, file in _files_in(path)}
    uses = Counter(name for name, _ in found.values())
    return {name if uses[name] == 1 else str(file): file for name, file in found.values()}


def _files_in(path: Path) -> list[tuple[str, Path]]:
    if not path.is_dir():
        return [(path.stem, path)]
    folder = path / "results" if (path / "results").is_dir() else path
    files = [(file.stem, file) for file in sorted(folder.glob("*.jsonl"))]
    for variant in _VARIANT_FOLDERS:
        files += [(f"{variant}/{f.stem}", f) for f in sorted((folder / variant).glob("*.jsonl"))]
    if not files:
        raise UsageError(f"{path}: holds no results (*.jsonl)")
    return files


def as_json(summaries: dict[str, Summary]) -> str:
    models = {name: asdict(summary) for name, summary in summaries.items()}
    return orjson.dumps({"models": models}, option=orjson.OPT_INDENT_2).decode()
