"""A synthetic dataset with the real benchmark's shape: its 428 interruption points, in the hub's
layout, with 214 MB of audio in one row group. The words and sounds mean nothing.

    python -m bench.shape FOLDER SCALE

SCALE is a number of copies; or `long`, for calls whose one interruption lasts a minute.
"""

import csv
import io
import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
import soundfile

import ihbench_async

INDEX = Path(ihbench_async.__file__).parent / "analysis" / "published" / "sample_index.csv"
AUDIO_BYTES = 214_000_000
RATE = 16_000
MOST_TURNS = 20
TYPES = {
    "pushback": 105,
    "impatient": 84,
    "normal": 81,
    "topic_switch": 73,
    "filler": 60,
    "correction": 25,
}
WORDS = """account address agent balance before booking caller change charge confirm customer date
deliver details email explain fee identity number offer option order payment plan policy question
record refund request review schedule service stage status support today transfer update verify"""


class Writer:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.noise = np.random.default_rng(seed)

    def text(self, shortest: int, longest: int) -> str:
        characters = self.random.randint(shortest, longest)
        words = self.random.choices(WORDS.split(), k=characters // 5)
        return " ".join(words)[:characters].rsplit(" ", 1)[0].capitalize()

    def clip(self, frames: int) -> bytes:
        content = io.BytesIO()
        samples = self.noise.integers(-3000, 3000, frames, dtype=np.int16)
        soundfile.write(content, samples, RATE, format="WAV")
        return content.getvalue()


def interruption_points() -> tuple[dict[str, int], dict[str, set[int]]]:
    turns, points = {}, defaultdict(set)
    with INDEX.open() as file:
        for row in csv.DictReader(file):
            turns[row["conversation_id"]] = int(row["num_turns"])
            points[row["conversation_id"]].add(int(row["interrupting_user_message_index"]))
    return turns, points


def one_copy(copy: int) -> tuple[list[dict], list[dict]]:
    writer, (turns, points) = Writer(copy), interruption_points()
    kinds = [kind for kind, count in TYPES.items() for _ in range(count)]
    writer.random.shuffle(kinds)
    lengths = writer.noise.gamma(3, size=sum(turns.values()))
    frames = iter((lengths / lengths.sum() * AUDIO_BYTES / 2).astype(int))
    rows, baselines = [], []
    for name, count in turns.items():
        row = {
            "conversation_id": f"{name}-{copy}",
            "domain": {"id": "synthetic", "name": "Synthetic"},
            "goal": writer.text(300, 450),
            "system_message": writer.text(12_700, 16_600),
            "num_turns": count,
        }
        for turn in range(1, MOST_TURNS + 1):
            kind = kinds.pop() if 2 * turn - 1 in points[name] else None
            row |= turn_columns(writer, turn, next(frames) if turn <= count else None, kind)
            if kind:
                baselines.append(
                    {
                        "conversation_id": row["conversation_id"],
                        "interrupting_user_message_index": 2 * turn - 1,
                        "response": writer.text(100, 600),
                    }
                )
        rows.append(row)
    return rows, baselines


def turn_columns(writer: Writer, turn: int, frames: int | None, kind: str | None) -> dict:
    heard = writer.text(80, 400) if frames else None
    criteria = [writer.text(150, 350) for _ in range(writer.random.randint(2, 4))]
    return {
        f"assistant_turn_{turn}_transcript": heard,
        f"assistant_turn_{turn}_original": kind and f"{heard} {writer.text(80, 400)}",
        f"user_turn_{turn}_transcript": writer.text(40, 280) if frames else None,
        f"user_turn_{turn}_audio": {"bytes": writer.clip(frames), "path": ""} if frames else None,
        f"user_turn_{turn}_interruption_type": kind,
        f"turn_{turn}_tf_rubric": kind and writer.text(300, 700),
        f"turn_{turn}_rq_rubrics": criteria if kind else [],
    }


def long_turns() -> tuple[list[dict], list[dict]]:
    """Each call has a history of the usual size, 7 turns of 11 s, and then 60 s to stream."""
    writer, rows, baselines = Writer(0), [], []
    for number in range(45):
        row = {"conversation_id": f"long-{number}", "num_turns": 8}
        row["system_message"] = writer.text(12_700, 16_600)
        for turn in range(1, 8):
            row |= turn_columns(writer, turn, 11 * RATE, None)
        rows.append(row | turn_columns(writer, 8, 60 * RATE, "normal"))
        baselines.append({"sample_id": f"long-{number}_15", "response": writer.text(100, 600)})
    return rows, baselines


def write_shape(folder: Path, scale: str) -> Path:
    """Does nothing if the folder is already whole."""
    if not (folder / "baseline.parquet").exists():
        folder.mkdir(parents=True, exist_ok=True)
        tables, baselines = [], []
        for rows, of_copy in (
            [long_turns()] if scale == "long" else map(one_copy, range(int(scale)))
        ):
            tables.append(pyarrow.Table.from_pylist(rows))
            baselines += of_copy
        table = pyarrow.concat_tables(tables)
        pyarrow.parquet.write_table(table, folder / "conversations.parquet")
        pyarrow.parquet.write_table(
            pyarrow.Table.from_pylist(baselines), folder / "baseline.parquet"
        )
    return folder


if __name__ == "__main__":
    write_shape(Path(sys.argv[1]), sys.argv[2])
