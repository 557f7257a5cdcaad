"""Writes a generated dataset in the hub's parquet layout."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import orjson
import pyarrow
import pyarrow.parquet

from ihbench_async.authoring.recording import CLIP_FORMAT
from ihbench_async.dataset.model import Dataset
from ihbench_async.files.writing import write_atomically

_TEXT = pyarrow.string()
_CLIP = pyarrow.struct({"bytes": pyarrow.binary(), "path": _TEXT})
_TURN_COLUMNS = {
    "assistant_turn_{}_transcript": _TEXT,
    "assistant_turn_{}_original": _TEXT,
    "user_turn_{}_transcript": _TEXT,
    "user_turn_{}_audio": _CLIP,
    "user_turn_{}_interruption_type": _TEXT,
    "turn_{}_tf_rubric": _TEXT,
    "turn_{}_rq_rubrics": pyarrow.list_(_TEXT),
}


def write_hub_layout(
    folder: Path, rows: Sequence[Mapping[str, Any]], dataset: Dataset, audio: Path
) -> None:
    turns = range(1, max(len(row["conversation_history"]) for row in rows) // 2 + 1)
    columns = {name.format(t): kind for t in turns for name, kind in _TURN_COLUMNS.items()}
    own = pyarrow.Table.from_pylist([_own_cells(row) for row in rows]).schema
    # The `datasets` library takes a column for audio only if this says so.
    clip = {"_type": "Audio", "sampling_rate": CLIP_FORMAT.rate}
    features = {name: clip for name, kind in columns.items() if kind == _CLIP}
    metadata = {"huggingface": orjson.dumps({"info": {"features": features}})}
    schema = pyarrow.schema([*own, *columns.items()], metadata)
    sink = pyarrow.BufferOutputStream()
    with pyarrow.parquet.ParquetWriter(sink, schema) as file:
        for row in rows:
            cells = _own_cells(row)
            for turn in turns:
                names = (name.format(turn) for name in _TURN_COLUMNS)
                cells.update(zip(names, _turn_cells(row, turn, audio), strict=True))
            file.write_table(pyarrow.Table.from_pylist([cells], schema))
    write_atomically(folder / "conversations.parquet", sink.getvalue())
    write_atomically(folder / "baseline.parquet", _baseline_file(dataset))


def _own_cells(row: Mapping[str, Any]) -> dict[str, Any]:
    def as_text(fields: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: value if type(value) is str or name == "stages" else orjson.dumps(value).decode()
            for name, value in fields.items()
        }

    return {
        "conversation_id": row["id"],
        **{name: row[name] for name in ("domain", "goal", "system_message")},
        "knowledge_base": {"rationale": "", **as_text(row["knowledge_base"])},
        "user_intent": as_text(row["user_intent"]),
        "simulated": row["simulated"],
        "num_turns": len(row["conversation_history"]) // 2,
    }


def _turn_cells(row: Mapping[str, Any], turn: int, audio: Path) -> list[Any]:
    index = 2 * turn - 1
    messages: list[dict[str, Any]] = row["conversation_history"][index - 1 : index + 1] or [{}, {}]
    assistant, user = messages
    rubrics = {each["interrupting_user_message_index"]: each for each in row["rubrics"]}
    rubric, clip = rubrics.get(index), audio / row["id"] / f"{index}.wav"
    return [
        assistant.get("content"),
        assistant.get("original_content"),
        user.get("content"),
        {"bytes": clip.read_bytes(), "path": clip.name} if user and clip.exists() else None,
        user.get("interruption_spec", {}).get("interruption_type"),
        rubric["task_fulfillment"]["criterion"] if rubric else None,
        rubric["recovery_quality"]["criteria"] if rubric else [],
    ]


def _baseline_file(dataset: Dataset) -> Any:
    rows = [
        {
            "conversation_id": sample.conversation_id,
            "interrupting_user_message_index": sample.message_index,
            "turn": (sample.message_index + 1) // 2,
            "response": dataset.baseline(sample),
        }
        for sample in dataset.samples
    ]
    sink = pyarrow.BufferOutputStream()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), sink)
    return sink.getvalue()
