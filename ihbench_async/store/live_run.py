"""A stored run of live calls: its cut-ins, what was planned, and what it cost."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ihbench_async.errors import DataError, UsageError
from ihbench_async.files.reading import read_records
from ihbench_async.limits.ledger import Account, Spending
from ihbench_async.store.manifest import Manifest, planned_keys, read_manifest
from ihbench_async.store.results import stored_charges, stored_prices
from ihbench_async.store.rows import CutInRow, Key, read_rows


@dataclass(frozen=True, kw_only=True)
class LiveRun:
    """A calls file, with what the files round it add."""

    path: Path
    rows: tuple[CutInRow, ...]
    planned: frozenset[Key]
    manifest: Manifest | None = None
    spending: Spending | None = None

    @property
    def simulated(self) -> bool:
        return any(row.simulated for row in self.rows)

    @property
    def model_settings(self) -> Mapping[str, Any]:
        return self.manifest.settings if self.manifest else {}

    @property
    def shard(self) -> str | None:
        """`I/N`, if these rows are only one shard of a run."""
        return self.manifest.operational.get("shard") if self.manifest else None

    @property
    def planned_in_all_shards(self) -> frozenset[Key]:
        plan = (self.manifest.plan_of_all_shards if self.manifest and self.shard else None) or {}
        return self.planned | {(id, epoch) for id, epochs in plan.items() for epoch in epochs}


def transcripts_path(calls: Path) -> Path:
    return _beside_calls(calls, "responses")


def results_path(calls: Path) -> Path:
    return _beside_calls(calls, "results")


def _beside_calls(calls: Path, folder: str) -> Path:
    calls = calls if calls.parent.name else calls.absolute()
    run = calls.parent.parent if calls.parent.name == "calls" else calls.parent
    return run / folder / f"{calls.stem}-live.jsonl"


def read_calls(path: Path, results: Path | None = None) -> LiveRun:
    rows, manifest = read_rows(CutInRow, path)
    if not (rows or manifest):
        raise UsageError(f"{path}: holds no cut-ins, and has no manifest; was it copied whole?")
    prices = stored_prices(manifest)
    # One call may make several rows, or none, so only the journal has its charge.
    charges = stored_charges(path, ()) if prices else None
    return LiveRun(
        path=path,
        rows=tuple(rows.values()),
        planned=frozenset(rows.keys() | (planned_keys(manifest) if manifest else set())),
        manifest=manifest,
        spending=Account(prices, charges).spending if charges else None,
    )


def is_calls_file(path: Path) -> bool:
    """By what it holds, as a folder named `calls` may just as well be a dataset."""
    if not path.is_file():
        return False
    if manifest := read_manifest(path):
        return manifest.kind == "calls"
    with suppress(DataError):  # whoever reads the file reports its faults
        for record in read_records(path, []):
            is_export = "missing_reason" in record.fields
            return record.fields.keys() >= {"reaction", "recording"} and not is_export
    return False


def calls_files_in(path: Path) -> list[Path]:
    """`path` is a file, a folder of files, or a run's folder."""
    files = (
        [*path.glob("calls/[!.]*.jsonl"), *path.glob("[!.]*.jsonl")] if path.is_dir() else [path]
    )
    return sorted(filter(is_calls_file, files))
