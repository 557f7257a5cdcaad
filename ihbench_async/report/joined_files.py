"""Finds which results file goes with which responses file."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ihbench_async.errors import UsageError
from ihbench_async.files.reading import read_records
from ihbench_async.store.live_run import live_files_in, live_kind
from ihbench_async.store.manifest import read_manifest

STAGE_FOLDERS = ("results", "responses")

_VARIANT_FOLDERS = ("textonly", "notag")  # where the reference toolkit keeps such runs
_ROW_FILES = "[!.]*.jsonl"


@dataclass(frozen=True)
class FilePair:
    path: Path  # the results, or else the responses
    responses: Path | None
    results: Path | None

    @property
    def name(self) -> str:
        folder = self.path.parent.name
        return f"{folder}/{self.path.stem}" if folder in _VARIANT_FOLDERS else self.path.stem


def pair_files(path: Path) -> list[FilePair]:
    """Empty if `path` holds only live calls."""
    if not path.exists():
        raise UsageError(f"{path}: no such run folder or file")
    kinds = {file: _kind(file) for file in (_files_in(path) if path.is_dir() else [path])}
    pairs = [_with_responses(file) for file, kind in kinds.items() if kind == "results"]
    for file in (file for file, kind in kinds.items() if kind == "responses"):
        if not any(_is_of(pair, file) for pair in pairs):
            pairs += _with_results(file)
    if not (pairs or live_files_in(path)):
        hint = "; join its shards with `ihbench merge`" * (path / "shards").is_dir()
        raise UsageError(f"{path}: holds no responses or results{hint}")
    return pairs


def _files_in(folder: Path) -> list[Path]:
    stages = [folder / name for name in STAGE_FOLDERS if (folder / name).is_dir()] or [folder]
    places = [stage / variant for stage in stages for variant in ("", *_VARIANT_FOLDERS)]
    return [file for place in places for file in sorted(place.glob(_ROW_FILES))]


def _kind(path: Path) -> str | None:
    if live_kind(path):
        return "calls"
    if manifest := read_manifest(path):
        return manifest.kind
    for record in read_records(path, []):
        fields = record.fields
        if "sample_id" not in fields or "missing_reason" in fields:  # a dataset, or an export
            return None
        is_judged = fields.keys() & {"tf_win_score", "rq_pass"} or "response" not in fields
        return "results" if is_judged else "responses"
    return None


def _twin(path: Path, own: str, other: str) -> Path | None:
    """The layout of a run: results/[variant/]NAME.jsonl beside responses/[variant/]NAME.jsonl."""
    for spelt in (path, path.absolute()):
        if folder := next((each for each in spelt.parents[:2] if each.name == own), None):
            return folder.with_name(other) / spelt.relative_to(folder)
    return None


def _with_responses(results: Path) -> FilePair:
    if manifest := read_manifest(results):
        responses = results.parent / manifest.responses if manifest.responses else None
    else:
        responses = _twin(results, "results", "responses")
    if responses is None or not responses.is_file():
        return FilePair(results, None, results)
    tidy = Path(os.path.normpath(responses))  # but `..` after a link leads somewhere else
    return FilePair(results, tidy if tidy.resolve() == responses.resolve() else responses, results)


def _with_results(responses: Path) -> list[FilePair]:
    """More than one judge may have scored it."""
    twin = _twin(responses, "responses", "results")
    nearby = [file for each in (twin, responses) if each for file in each.parent.glob(_ROW_FILES)]
    pairs = []
    for file in sorted(nearby):
        with suppress(UsageError):  # nobody asked for that file, so it can't fail the command
            pairs += [_with_responses(file)] if _kind(file) == "results" else []
    found = [replace(pair, responses=responses) for pair in pairs if _is_of(pair, responses)]
    return found or [FilePair(responses, responses, None)]


def _is_of(pair: FilePair, responses: Path) -> bool:
    return pair.responses is not None and pair.responses.samefile(responses)
