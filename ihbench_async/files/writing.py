"""Whole-file writes that either happen or don't."""

from __future__ import annotations

import itertools
import os
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path

from ihbench_async.errors import StorageError

_SIGNED_BYTES = 1024


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace `path`. `durable=False` skips the disk flush, for files that can be made again."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(path, error) from error


def set_aside(paths: Sequence[Path], *, copy: bool = False) -> list[Path]:
    """Keeps those that exist as `.bakN`, all under one N. Returns the new paths."""
    for number in itertools.count(1):
        backups = {path: path.with_name(f"{path.name}.bak{number}") for path in paths}
        if not any(backup.exists() for backup in backups.values()):
            break
    backups = {path: backup for path, backup in backups.items() if path.exists()}
    for path, backup in backups.items():
        if copy:
            (shutil.copytree if path.is_dir() else shutil.copyfile)(path, backup)
        else:
            path.rename(backup)
    return list(backups.values())


def is_free_for(path: Path, signature: bytes) -> bool:
    """Whether at most an earlier file of ours is there. Those have `signature` near the start."""
    try:
        if not path.is_file():
            return not path.exists()
        with path.open("rb") as file:
            return signature in (file.read(_SIGNED_BYTES) or signature)
    except OSError:
        return not os.path.lexists(path)


def name_of_our_own(path: Path, signature: bytes) -> Path:
    """For a file whose name we chose: that name, or if a user's file has it, a numbered one."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(each for each in itertools.chain([path], numbered) if is_free_for(each, signature))


def cannot_write(path: Path, error: OSError) -> StorageError:
    return StorageError(f"cannot write {path}: {error.strerror or error}")
