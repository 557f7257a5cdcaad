"""Joins the files of a sharded run into those of an ordinary one, which can be resumed."""

from __future__ import annotations

import shutil
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from ihbench_async.errors import StorageError, UsageError
from ihbench_async.files.writing import cannot_write
from ihbench_async.store.manifest import (
    Manifest,
    beside,
    changed_settings,
    epochs_by_sample,
    read_manifest,
)
from ihbench_async.store.resume import StoredRun
from ihbench_async.store.rows import Key, ResponseRow, key_of, response_id
from ihbench_async.store.run_file import RunFile, locked

Rows = dict[Key, dict[str, Any]]

_MANIFEST = ".manifest.json"


@dataclass(frozen=True)
class Merged:
    path: Path
    rows: int
    gaps: list[Key]
    absent_shards: list[str]


def merge(target: Path) -> list[Merged]:
    """`target` is what the shards were given: `run`'s folder, or `infer`'s file."""
    if not target.is_dir():
        return [_merge_file(target, target.parent, Path(target.name))[0]]
    manifests = target.glob(f"shards/*-of-*/responses/*{_MANIFEST}")
    names = sorted({path.name.removesuffix(_MANIFEST) for path in manifests})
    if not names:
        raise UsageError(f"{target}: holds no shards")
    merged = []
    for name in names:
        responses, results = (Path(folder, f"{name}.jsonl") for folder in ("responses", "results"))
        joined, replies = _merge_file(target / responses, target, responses)
        merged += [joined, _merge_file(target / results, target, results, replies)[0]]
    return merged


def _merge_file(
    path: Path, root: Path, within_shard: Path, replies: Rows | None = None
) -> tuple[Merged, Rows]:
    shards = _read_shards([folder / within_shard for folder in root.glob("shards/*-of-*")], path)
    manifest, planned = _joined_manifest([shard.manifest for shard in shards])
    with locked(path):
        # What is there already, from an earlier merge or a resume since, stands.
        target = StoredRun(path, manifest, overwrite=False)
        found = [row.fields for stored in (*shards, target) for row in stored.rows]
        rows = _current(found, replies, suffixed=any(epoch for _, epoch in planned))
        target.journal = _union(target.journal, [e for shard in shards for e in shard.journal])
        stamped = [row | {"fingerprint": target.manifest.fingerprint} for row in rows.values()]
        with closing(RunFile(target, stamped, _raise)):
            _copy_audio([shard.path for shard in shards], path)
    return Merged(path, len(rows), sorted(planned - rows.keys()), _absent(shards)), rows


def _read_shards(paths: list[Path], target: Path) -> list[StoredRun]:
    manifests = {path: manifest for path in sorted(paths) if (manifest := read_manifest(path))}
    if not manifests:
        raise UsageError(f"{target}: no shard of it was found")
    first_path, first = next(iter(manifests.items()))
    for path, manifest in manifests.items():
        changes = changed_settings(first, manifest)
        if _shard_count(manifest) != _shard_count(first):
            changes.append("the number of shards differs")
        if changes:
            raise UsageError(f"{path} is not of the same run as {first_path}: {'; '.join(changes)}")
    return [StoredRun(path, manifest, overwrite=False) for path, manifest in manifests.items()]


def _shard_count(manifest: Manifest) -> int:
    return int(str(manifest.operational.get("shard", "0/1")).partition("/")[2])


def _absent(shards: Sequence[StoredRun]) -> list[str]:
    count = _shard_count(shards[0].manifest)
    present = {shard.manifest.operational.get("shard") for shard in shards}
    return [name for index in range(count) if (name := f"{index}/{count}") not in present]


def _joined_manifest(manifests: Sequence[Manifest]) -> tuple[Manifest, set[Key]]:
    plans = [plan for each in manifests for plan in (each.plan, each.plan_of_all_shards or {})]
    planned = {(id, epoch) for plan in plans for id, epochs in plan.items() for epoch in epochs}
    operational = {key: value for key, value in manifests[0].operational.items() if key != "shard"}
    joined = {"plan": epochs_by_sample(planned), "plan_of_all_shards": None}
    return manifests[0].model_copy(update=joined | {"operational": operational}), planned


def _current(found: list[dict[str, Any]], replies: Rows | None, *, suffixed: bool) -> Rows:
    rows: Rows = {}
    for row in found:
        key = key_of(row)
        if replies is None:
            rows[key] = row | {"sample_id": response_id(key, suffixed=suffixed)}
        elif key in replies and row.get("response_digest") == _digest(replies[key]):
            rows[key] = row
    return rows


def _digest(response: dict[str, Any]) -> str:
    return ResponseRow.model_validate(response).digest


def _union(kept: list[dict[str, Any]], offered: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Two failed attempts can be alike, yet merging twice must not count one twice."""
    entries = Counter(map(orjson.dumps, kept)) | Counter(map(orjson.dumps, offered))
    return [orjson.loads(entry) for entry in entries.elements()]


def _copy_audio(shards: list[Path], target: Path) -> None:
    folder = beside(target, "audio")
    try:
        for clip in (clip for shard in shards for clip in beside(shard, "audio").glob("*.wav")):
            if not (folder / clip.name).exists():
                folder.mkdir(exist_ok=True)
                shutil.copyfile(clip, folder / clip.name)
    except OSError as error:
        raise cannot_write(folder, error) from error


def _raise(trouble: str) -> None:
    raise StorageError(trouble)
