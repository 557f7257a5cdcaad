"""Model-labelled replies to the bundled sample. They are no part of the dataset or its digests."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

import orjson

from ihbench_async.dataset.model import Dataset, replacements

_FILE = Path(__file__).with_name("sample") / "labelled.jsonl"


@dataclass(frozen=True, kw_only=True)
class LabelledReply:
    sample_id: str
    response: str
    rq_pass: bool
    tf_win: bool | None  # None where it and the baseline are too close to call
    reason: str


def labelled_replies(dataset: Dataset) -> list[LabelledReply]:
    if dataset.source != "sample":
        return []
    replies = [LabelledReply(**orjson.loads(line)) for line in _FILE.read_bytes().splitlines()]
    if "baseline_responses" in replacements(dataset):
        return [replace(each, tf_win=None) for each in replies]
    return replies
