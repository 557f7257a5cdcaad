"""A parquet file's clips, spilled to disk so that a run can read them one at a time."""

from __future__ import annotations

from pathlib import Path

import orjson

from ihbench_async.dataset.model import ClipId
from ihbench_async.dataset.parquet import read_clips
from ihbench_async.errors import DataError
from ihbench_async.files.digest import digest, file_digest
from ihbench_async.files.writing import write_atomically

# The version is in the name, so that a later layout can live beside this one.
_INDEX = "index.v1.json"


def cached_clips(parquet: Path, cache: Path, wanted: list[ClipId]) -> dict[ClipId, Path]:
    """Paths of byte-identical copies of the clips. Damaged or missing copies are made again."""
    folder = cache / file_digest(parquet)
    paths = {clip: folder / _name(clip) for clip in wanted}
    index = _read_index(folder / _INDEX)
    stale = {clip for clip, path in paths.items() if not _intact(path, index.get(_name(clip)))}
    if stale:
        for clip, content in read_clips(parquet):
            if clip in stale:
                write_atomically(paths[clip], content, durable=False)
                index[_name(clip)] = digest(content)
                stale.remove(clip)
        write_atomically(folder / _INDEX, orjson.dumps(index), durable=False)
    if stale:
        raise DataError(
            [
                f"{parquet}: conversation {id}: user_turn_{(message + 1) // 2}_audio holds no audio"
                for id, message in sorted(stale)
            ]
        )
    return paths


def _name(clip: ClipId) -> str:
    return f"{clip[0]}/{clip[1]}.wav"


def _read_index(path: Path) -> dict[str, str]:
    try:
        index = orjson.loads(path.read_bytes())
    except (OSError, orjson.JSONDecodeError):
        return {}
    return index if isinstance(index, dict) else {}


def _intact(path: Path, expected: str | None) -> bool:
    return path.is_file() and file_digest(path) == expected
