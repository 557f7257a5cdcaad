"""Decides what survives a start."""

from __future__ import annotations

from collections.abc import (
    Collection,
    Mapping,
    Sequence,
)
from pathlib import Path
from typing import Any

from ihbench_async.errors import DataError, UsageError
from ihbench_async.files.reading import Record, read_records
from ihbench_async.store.manifest import (
    Manifest,
    beside,
    changed_settings,
    epochs_by_sample,
    planned_keys,
    read_manifest,
)
from ihbench_async.store.rows import Key, key_of


class StoredRun:
    """What an earlier start left, checked against this one's settings. Changes nothing.

    `companions` are the run's other files, which are set aside with it.
    """

    def __init__(
        self,
        path: Path,
        manifest: Manifest,
        *,
        overwrite: bool,
        may_change: Collection[str] = (),
        companions: Sequence[Path] = (),
    ) -> None:
        self.path = path
        self.companions = companions
        self.manifest = manifest
        self.rows: list[Record] = []
        self.journal: list[dict[str, Any]] = []
        self.replaces_a_run = False
        if path.is_dir():
            raise UsageError(f"{path}: is a folder; give a file's name")
        before = read_manifest(path)
        if before and before.kind != manifest.kind:
            raise UsageError(
                f"{path}: this name is in use for {before.kind}; choose another output"
            )
        rows = self._our_rows(before)
        if before is None:
            if taken := next(filter(Path.exists, companions), None):
                raise UsageError(f"{taken}: would be written over; choose another output")
            self.replaces_a_run = beside(path, "journal").exists()  # nothing says what made it
        elif overwrite:
            self.replaces_a_run = True
        else:
            self._resume(before, rows, may_change)

    def key_of(self, row: Mapping[str, Any]) -> Key:
        return (row.get("id", ""), 0) if self.manifest.kind == "conversations" else key_of(row)

    def _our_rows(self, before: Manifest | None) -> list[Record]:
        if not self.path.exists() or not self.path.stat().st_size:
            return []
        if before is None:
            raise UsageError(
                f"{self.path}: exists, and has no manifest to show that ihbench-async wrote it; "
                "move it, or choose another output"
            )
        rows = _read(self.path)
        for row in rows:
            if row.fields.get("fingerprint") != before.fingerprint:
                raise UsageError(
                    f"{row.where}: this row is not from the run that the manifest describes; "
                    "move the file, or choose another output"
                )
        return rows

    def _resume(self, before: Manifest, rows: list[Record], may_change: Collection[str]) -> None:
        journal = [entry.fields for entry in _read(beside(self.path, "journal"))]
        if changes := changed_settings(before, self.manifest, may_change):
            if rows or any("verdict" in entry or "answer" in entry for entry in journal):
                raise UsageError(self._refusal(changes))
            self.replaces_a_run = True  # it got nothing done, as with a mistyped model
            if before.settings.get("transcriber") == self.manifest.settings.get("transcriber"):
                self.journal = [entry for entry in journal if "note" in entry]
            return
        self.rows, self.journal = rows, journal
        planned = planned_keys(self.manifest)
        if any(self.key_of(row.fields) not in planned for row in rows):
            # Those rows stay and are scored, so the gaps beside them must stay on record too.
            planned |= planned_keys(before)
        kept = {"fingerprint": before.fingerprint, "plan": epochs_by_sample(planned)}
        self.manifest = self.manifest.model_copy(update=kept)

    def _refusal(self, changes: list[str]) -> str:
        advice = "Restore them, choose another output, or start again with --overwrite."
        if self.manifest.kind == "results":
            advice += "\nTo keep the replies and only judge again, use `ihbench judge`."
        if any(change.startswith("base_url") for change in changes):
            advice += "\nIf the same server has only moved, give its config an `endpoint_name`."
        listed = "".join(f"\n  {change}" for change in changes)
        return f"{self.path}: can't be resumed with other settings:{listed}\n{advice}"


def _read(path: Path) -> list[Record]:
    faults: list[str] = []
    records = list(read_records(path, faults, may_be_torn=True)) if path.exists() else []
    if faults:
        raise DataError([f"{fault}; mend or delete this line to go on" for fault in faults])
    return records
