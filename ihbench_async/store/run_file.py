"""One output file with its manifest, journal and lock, open for writing."""

from __future__ import annotations

import itertools
import os
import tempfile
from collections.abc import (
    AsyncIterator,
    Callable,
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
import orjson

from ihbench_async.errors import UsageError
from ihbench_async.files.writing import cannot_write, write_atomically
from ihbench_async.store.manifest import (
    beside,
    epochs_by_sample,
    manifest_path,
    planned_keys,
    write_manifest,
)
from ihbench_async.store.resume import StoredRun

_RESERVE_BYTES = 2**20  # room for the rows of all the calls that can be in flight
_SYNC_EVERY_S = 1.0


def _line(row: Mapping[str, Any]) -> bytes:
    return orjson.dumps(row, option=orjson.OPT_APPEND_NEWLINE)


class AppendLog:
    def __init__(self, path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
        """Opens the file holding exactly `rows`. If it differs, it is replaced in one step."""
        content = b"".join(map(_line, rows))
        if not path.exists() or path.read_bytes() != content:
            write_atomically(path, content)
        self.path = path
        self._file = path.open("ab", buffering=0)
        self._size = self._synced_size = len(content)

    def append(self, row: Mapping[str, Any]) -> None:
        """Once this returns, the row outlives the process. If it raises, nothing was added."""
        line = _line(row)
        written = 0
        try:
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self._size)
            raise
        self._size += written

    def sync(self) -> None:
        """Make the rows outlive a power cut too. Blocks."""
        size = self._size
        if size != self._synced_size:
            os.fsync(self._file.fileno())
            self._synced_size = size

    def close(self) -> None:
        self._file.close()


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
        self, stored: StoredRun, rows: Iterable[dict[str, Any]], on_trouble: Callable[[str], None]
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
