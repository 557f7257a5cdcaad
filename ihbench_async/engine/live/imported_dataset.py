"""Turns imported calls into a replay dataset, so that a call that went wrong becomes a test."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import orjson

from ihbench_async.analysis.heard import HeardTurn
from ihbench_async.concurrency import Halted
from ihbench_async.engine.live.importing import every_turn
from ihbench_async.engine.live.pipeline import LivePipeline
from ihbench_async.engine.live.review import Review
from ihbench_async.errors import DataError, IHBenchError
from ihbench_async.files.digest import json_digest
from ihbench_async.files.reading import read_records
from ihbench_async.files.writing import set_aside, write_atomically
from ihbench_async.store.live_run import CutIn, read_calls
from ihbench_async.store.recording import read_stretch
from ihbench_async.store.run_file import keep_synced

Record = dict[str, Any]

_UNCLEAR = "[unintelligible]"
_DIGEST = "imported"  # the field that shows whether a conversation is still as we wrote it

log = logging.getLogger(__name__)


@dataclass
class ImportedDataset:
    """A conversation that the user has edited or added is never changed, and nor are its clips."""

    folder: Path
    system_prompt: str
    overwrite: bool = False
    faults: list[str] = field(default_factory=list)
    samples: int = 0  # in the calls that were given

    @property
    def path(self) -> Path:
        return self.folder / "conversations.jsonl"

    def stored(self) -> dict[str, Record]:
        if self.overwrite or not self.path.exists():
            return {}
        faults: list[str] = []
        records = list(read_records(self.path, faults))
        by_id = {str(each.fields.get("id", each.where)): each.fields for each in records}
        if len(by_id) < len(records):
            faults.append(f"{self.path}: two of its conversations have one id")
        if faults:
            raise DataError(faults)
        return by_id

    def write(self, calls: Iterable[HeardWhole]) -> None:
        conversations, clips = self.stored(), {}
        for call in calls:
            new = call.conversation(self.system_prompt)
            self.samples += len(call.cut_ins)
            old = conversations.get(id := new["id"])
            if old and old.get(_DIGEST) != _digest(old):
                if old.get(_DIGEST) != _digest(new):
                    log.warning("%s: you have edited %s, so it is left as it is.", self.path, id)
                continue
            conversations[id], clips[id] = new | {_DIGEST: _digest(new)}, call
        if not clips:
            return
        if self.overwrite:
            set_aside([self.folder])
        for id, call in clips.items():
            folder = self.folder / "audio" / id
            for index, turn in enumerate(call.turns):
                if turn.role == "user" and turn.stretch and not any(folder.glob(f"{index}.*")):
                    clip = read_stretch(call.recording, *turn.stretch)
                    write_atomically(folder / f"{index}.wav", clip)
        lines = (orjson.dumps(c, option=orjson.OPT_APPEND_NEWLINE) for c in conversations.values())
        write_atomically(self.path, b"".join(lines))


def _digest(conversation: Record) -> str:
    return json_digest({name: value for name, value in conversation.items() if name != _DIGEST})


@dataclass(frozen=True)
class HeardWhole:
    """A call up to its last cut-in that has a type."""

    recording: Path
    cut_ins: Sequence[CutIn]
    turns: Sequence[HeardTurn]
    texts: Sequence[str]

    def conversation(self, system_prompt: str) -> Record:
        types = {each.cut_at_s: each.interruption_type for each in self.cut_ins}
        history = []
        for turn, text in zip(self.turns, self.texts, strict=True):
            message: Record = {"role": turn.role, "content": text}
            if turn.cuts_in and turn.stretch and (kind := types.get(turn.stretch.start_s)):
                message["interruption_spec"] = {"interruption_type": kind}
            history.append(message)
        simulated = any(each.verdict and each.verdict.simulated for each in self.cut_ins)
        return {
            "id": self.cut_ins[0].conversation_id,
            "system_message": system_prompt,
            "rubrics": "standard",
            "conversation_history": history,
        } | ({"simulated": True} if simulated else {})


@dataclass
class DatasetPipeline(LivePipeline):
    """A review, and then the dataset. That needs the turns that no judge was shown, too."""

    dataset: ImportedDataset

    async def run(self) -> None:
        [run] = self.agent_runs
        review = run.review
        assert review is not None
        assert review.judging is not None
        heard: list[HeardWhole] = []

        async def work(review: Review) -> None:
            for cut_ins in waiting:
                try:
                    with suppress(Halted):
                        heard.append(await _hear(review, run.file.path.parent, cut_ins))
                except IHBenchError as error:
                    call = cut_ins[0].conversation_id
                    self.dataset.faults.append(f"{call} is not in the dataset: {error}")

        with closing(run.file), closing(review.transcribing.file) as transcripts:
            with closing(review.judging.calls.file) as results:
                async with keep_synced([transcripts, results]):
                    await run.call()
                    await review.run()
            waiting = iter(typed := _typed_by_call(run.file.path, {*run.keys}))
            async with keep_synced([transcripts]), anyio.create_task_group() as workers:
                for _ in range(review.transcribing.limiter.slots):
                    workers.start_soon(work, review)
        if left := len(typed) - len(heard) - len(self.dataset.faults):
            reason = review.transcribing.limiter.halt.reason
            self.dataset.faults.append(f"{left} calls are not in the dataset yet: {reason}")
        self.dataset.write(sorted(heard, key=lambda call: call.recording))


def _typed_by_call(calls: Path, keys: set[tuple[str, int]]) -> list[list[CutIn]]:
    by_call = defaultdict(list)
    for row in sorted(read_calls(calls).rows, key=lambda row: row.cut_at_s):
        if row.verdict and row.key in keys:
            by_call[row.recording].append(row)
    return [*by_call.values()]


async def _hear(review: Review, folder: Path, cut_ins: Sequence[CutIn]) -> HeardWhole:
    last = cut_ins[-1]
    transcript = await review.transcript_of(last.recording, None)
    turns = every_turn(transcript.call, last.cut_at_s)
    texts = [await transcript.text_of(each, last.key) for each in turns]
    texts_or_marks = [each or _UNCLEAR for each in texts]
    return HeardWhole(folder / last.recording, cut_ins, turns, texts_or_marks)
