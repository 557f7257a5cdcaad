"""The hub's parquet layout: a row per conversation, a group of columns per turn."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from ihbench_async.dataset.model import ClipId
from ihbench_async.errors import DataError
from ihbench_async.files.reading import Record, refuse_special_file, with_plain_keys

_AUDIO_COLUMN = re.compile(r"user_turn_(\d+)_audio")
_BUFFER_BYTES = 2**20
_CLIPS_AT_ONCE = 8
_ROWS_AT_ONCE = 32


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    refuse_special_file(path)
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            yield file
    except (OSError, pyarrow.ArrowException) as error:
        problem = f"not readable as parquet: {error}" if path.exists() else "no such file"
        raise DataError([f"{path}: {problem}"]) from error


def read_rows(path: Path) -> Iterator[Record]:
    """Every row, without its audio."""
    with _opened(path) as file:
        columns = [name for name in file.schema_arrow.names if not _AUDIO_COLUMN.fullmatch(name)]
        batches = file.iter_batches(_ROWS_AT_ONCE, columns=columns, use_threads=False)
        rows = (row for batch in batches for row in batch.to_pylist())
        for number, row in enumerate(rows, 1):
            yield Record(with_plain_keys(row), f"{path}, row {number}")
    pyarrow.default_memory_pool().release_unused()


def read_conversations(path: Path) -> Iterator[Record]:
    """The rows, rearranged into the JSONL layout so that one set of checks serves both."""
    return (Record(_as_line(row.fields), row.where) for row in read_rows(path))


def _as_line(row: dict[str, Any]) -> dict[str, Any]:
    history: list[dict[str, Any]] = []
    rubrics = []
    for turn in itertools.count(1):
        assistant, user = f"assistant_turn_{turn}", f"user_turn_{turn}"
        if not _has_turn(row, turn):
            break
        kind = row.get(f"{user}_interruption_type")
        history += [
            {
                "role": "assistant",
                "content": row.get(f"{assistant}_transcript"),
                "original_content": row.get(f"{assistant}_original"),
            },
            {
                "role": "user",
                "content": row.get(f"{user}_transcript"),
                "interruption_spec": {"interruption_type": kind} if kind else None,
            },
        ]
        criterion, criteria = row.get(f"turn_{turn}_tf_rubric"), row.get(f"turn_{turn}_rq_rubrics")
        if criterion or criteria:
            rubrics.append(
                {
                    "message_index": _user_message_index(turn),
                    "task_fulfillment": {"criterion": criterion} if criterion else None,
                    "recovery_quality": {"criteria": criteria},
                }
            )
    return {
        "id": row.get("conversation_id"),
        **{name: row.get(name) for name in ("domain", "goal", "system_message", "simulated")},
        "conversation_history": history,
        "rubrics": rubrics,
    }


def _has_turn(row: dict[str, Any], turn: int) -> bool:
    count = row.get("num_turns")
    if isinstance(count, int):
        return turn <= count and f"user_turn_{turn}_transcript" in row
    return row.get(f"user_turn_{turn}_transcript") is not None


def _user_message_index(turn: int) -> int:
    return 2 * turn - 1


def read_clips(path: Path) -> Iterator[tuple[ClipId, bytes]]:
    """Every clip, a column of one row group at a time: the whole file may be a single group."""
    with _opened(path) as file:
        for group, column in itertools.product(range(file.num_row_groups), file.schema_arrow.names):
            if not (audio := _AUDIO_COLUMN.fullmatch(column)):
                continue
            index = _user_message_index(int(audio[1]))
            columns = ["conversation_id", column]
            for batch in file.iter_batches(_CLIPS_AT_ONCE, [group], columns, use_threads=False):
                for row in batch.to_pylist():
                    clip = row[column]
                    content = clip.get("bytes") if isinstance(clip, dict) else clip
                    if isinstance(content, bytes):
                        yield (str(row["conversation_id"]), index), content
            pyarrow.default_memory_pool().release_unused()
