"""One output file with its manifest, journal and lock, open for writing."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import (
    AsyncIterator,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread
import filelock

from ihbench_async.errors import DataError, UsageError
from ihbench_async.files.reading import Record, read_records
from ihbench_async.files.writing import cannot_write
from ihbench_async.store.log import AppendLog
from ihbench_async.store.manifest import (
    Manifest,
    beside,
    changed_settings,
    epochs_by_sample,
    manifest_path,
    planned_keys,
    read_manifest,
    write_manifest,
)
from ihbench_async.store.rows import Key, key_of

_RESERVE_BYTES = 2**20  # room for the rows of all the calls that can be in flight
_SYNC_EVERY_S = 1.0


class Stored:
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


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The system frees the lock when the process dies, so a kill leaves nothing to clean up."""
    lock = filelock.FileLock(beside(path, "lock"), timeout=0, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UsageError(f"{path}: another process is writing to it") from None
    except OSError as error:
        raise cannot_write(path, error) from error
    try:
        yield
    finally:
        lock.release()


class RunFile:
    """Needs the lock. A failed write is reported to `on_trouble`, which should stop new calls."""

    def __init__(
        self, stored: Stored, rows: Iterable[dict[str, Any]], on_trouble: Callable[[str], None]
    ) -> None:
        self.path = path = stored.path
        self.fingerprint = stored.manifest.fingerprint
        self._on_trouble = on_trouble
        rows = list(rows)
        plan = epochs_by_sample(planned_keys(stored.manifest) | set(map(stored.key_of, rows)))
        try:
            if stored.replaces_a_run:
                _set_aside(path, stored.companions)
            write_manifest(path, stored.manifest.model_copy(update={"plan": plan}))
            with ExitStack() as opened:
                self._rows = opened.enter_context(closing(AppendLog(path, rows)))
                journal = AppendLog(beside(path, "journal"), stored.journal)
                self._journal = opened.enter_context(closing(journal))
                self._reserve = opened.enter_context(tempfile.TemporaryFile(dir=path.parent))
                self._reserve.write(os.urandom(_RESERVE_BYTES))
                self._reserve.flush()
                self._opened = opened.pop_all()
        except OSError as error:
            raise cannot_write(path, error) from error

    def add_row(self, row: Mapping[str, Any]) -> bool:
        """Whether the row is on disk."""
        return self._append(self._rows, {**row, "fingerprint": self.fingerprint})

    def add_to_journal(self, entry: Mapping[str, Any]) -> bool:
        return self._append(self._journal, entry)

    def _append(self, log: AppendLog, row: Mapping[str, Any]) -> bool:
        for _ in range(2):
            try:
                log.append(row)
            except OSError as error:
                # On a full disk, this makes room for what has been paid for already.
                self._reserve.close()
                self._on_trouble(str(cannot_write(log.path, error)))
            else:
                return True
        return False

    def sync(self) -> None:
        """Blocks."""
        self._rows.sync()
        self._journal.sync()

    def close(self) -> None:
        with self._opened:
            try:
                self.sync()
            except OSError as error:
                self._on_trouble(str(cannot_write(self.path, error)))


@asynccontextmanager
async def keep_synced(files: Sequence[RunFile]) -> AsyncIterator[None]:
    async def sync_now_and_then() -> None:
        while True:
            await anyio.sleep(_SYNC_EVERY_S)
            for file in files:
                with suppress(OSError):  # closing tries again, and reports it
                    await anyio.to_thread.run_sync(file.sync)

    async with anyio.create_task_group() as background:
        background.start_soon(sync_now_and_then)
        yield
        background.cancel_scope.cancel()


def _set_aside(rows: Path, companions: Sequence[Path]) -> None:
    """Starting again keeps the earlier run as `.bakN` files: it was paid for."""
    # The manifest goes last, so that a kill in between leaves no rows without one.
    paths = [*companions, rows, beside(rows, "journal"), beside(rows, "audio"), manifest_path(rows)]
    for number in itertools.count(1):
        backups = {path: path.with_name(f"{path.name}.bak{number}") for path in paths}
        if not any(backup.exists() for backup in backups.values()):
            break
    for path, backup in backups.items():
        if path.exists():
            path.rename(backup)
