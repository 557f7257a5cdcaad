"""Makes the conversations side by side, and stores each one as it is finished."""

from __future__ import annotations

import logging
import os
import shutil
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

import anyio
import anyio.to_thread

from ihbench_async.authoring.dialogue import Dialogue, write_intent, write_scenario
from ihbench_async.authoring.first_method import first_outline
from ihbench_async.authoring.journal import AnswerJournal, Draft
from ihbench_async.authoring.mix import Outline
from ihbench_async.authoring.plan import GenerationPlan
from ihbench_async.authoring.recording import Listener, Recorder
from ihbench_async.authoring.story import Intent, Round, Scenario
from ihbench_async.authoring.writer import Unmendable, Writer
from ihbench_async.concurrency import Halted
from ihbench_async.config.model_names import retirement_of
from ihbench_async.dataset.loading import load_dataset
from ihbench_async.dataset.model import Dataset
from ihbench_async.engine.calls import PaidCalls
from ihbench_async.engine.pipeline import Pipeline, open_pipeline
from ihbench_async.engine.progress import StageProgress
from ihbench_async.errors import DataError, StorageError, UsageError
from ihbench_async.files.reading import plain_word
from ihbench_async.files.writing import write_atomically
from ihbench_async.limits.boundary import explain
from ihbench_async.limits.limiter import Limiters
from ihbench_async.planning.context import reply_estimate
from ihbench_async.planning.plan import Job, Plan
from ihbench_async.planning.preflight import check_data
from ihbench_async.store.manifest import beside, manifest_path, read_manifest
from ihbench_async.store.results import stored_charges, stored_prices
from ihbench_async.store.resume import StoredRun, resume
from ihbench_async.store.rows import ResponseRow, read_rows
from ihbench_async.store.run_file import keep_synced, locked

_DRAFTS = 2  # of one conversation, in one start
_TYPICAL_PROMPT_CHARACTERS = 8000

log = logging.getLogger(__name__)


def _succeeded(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    """A dataset must outlive its speech models, so each may give way to its successor."""
    return [
        key
        for key in ("tts", "clips_checked_by")
        if (ended := retirement_of(before.get(key) or "")) and ended.successor == now.get(key)
    ]


def stored_conversations(plan: GenerationPlan) -> StoredRun:
    """What earlier starts have left. Raises `UsageError` if their settings were other ones."""
    path, baseline = plan.folder / "conversations.jsonl", plan.folder / "baseline.jsonl"
    companions = [baseline, beside(baseline, "journal"), manifest_path(baseline)]
    companions += [plan.folder / name for name in ("parquet", "README.md", "audio")]
    has_rows = path.exists() and path.stat().st_size
    # A mistyped speech model shows only once text has been paid for.
    now, may_change = plan.manifest(), [] if has_rows else ["tts", "clips_checked_by"]
    if has_rows and (before := read_manifest(path)):
        may_change += _succeeded(before.settings, now.settings)
    stored = resume(
        path, now, overwrite=plan.overwrite, may_change=may_change, companions=companions
    )
    if stored.backup != "move":
        plan.check_stored_baseline(baseline)
    return stored


class Generation:
    def __init__(self, plan: GenerationPlan, files: ExitStack) -> None:
        """Raises `UsageError`; no call has been made by then."""
        self.plan = plan
        self.path = plan.folder / "conversations.jsonl"
        self.baseline = plan.folder / "baseline.jsonl"
        self.audio = plan.folder / "audio"
        self.card = plan.folder / "README.md"
        self.parquet = plan.folder / "parquet"
        self._backend, self._recogniser = plan.writing_backend(), plan.recogniser()
        plan.warn_of_its_models()
        self.limiters = Limiters(plan.max_cost)
        config = self._backend.config
        self._limiter = self.limiters.open(
            config, url=self._backend.base_url, model=config.served_model, slots=config.max_workers
        )
        self._halts = [self._limiter.halt]
        self.progress = StageProgress(plan.conversations, self._limiter)
        try:
            self._open(files)
        except StorageError as error:
            raise UsageError(str(error)) from error

    def _open(self, files: ExitStack) -> None:
        files.enter_context(locked(self.path))
        stored = stored_conversations(self.plan)
        self.rows = {id: row for (id, _), row in stored.rows.items()}
        typical = reply_estimate(self._backend.config, _TYPICAL_PROMPT_CHARACTERS, 0)
        self.calls = PaidCalls.open(stored, self.limiters, self.progress, typical)
        self._file = files.enter_context(closing(self.calls.file))
        if self.rows:  # someone may have edited them since
            faults: list[str] = []
            check_data(self._dataset(), faults, audio=bool(self.plan.synthesiser), baselines=False)
            if faults:
                raise DataError(faults)
        self.journal = AnswerJournal(stored.journal, self.calls)
        self.progress.count_stored(self.rows[o.id] for o in self.plan.outlines if o.id in self.rows)
        if manifest := read_manifest(self.baseline):  # the one cap covers its replies too
            replies = read_rows(ResponseRow, self.baseline)[0] if self.baseline.exists() else {}
            earlier = stored_charges(self.baseline, replies.values())
            self.limiters.ledger.open_account(self.baseline, stored_prices(manifest), earlier)

    def _dataset(self) -> Dataset:
        # Not with the stored baseline: a kill may have torn its last line, which the store mends.
        return load_dataset(self.path, baseline_responses=os.devnull)

    @property
    def unfinished(self) -> list[Outline]:
        return [outline for outline in self.plan.outlines if outline.id not in self.rows]

    @property
    def stopped(self) -> list[str]:
        return [*dict.fromkeys(halt.reason for halt in self._halts if halt.reason)]

    async def write_conversations(self) -> None:
        if not (outlines := self.unfinished):
            return
        try:
            async with AsyncExitStack() as clients:
                await clients.enter_async_context(self._backend.lifespan())
                recorder = await self._open_recorder(clients)
                queue = iter(outlines)
                async with keep_synced([self._file]), anyio.create_task_group() as workers:
                    for _ in range(min(self._limiter.slots, len(outlines))):
                        workers.start_soon(self._work, queue, recorder)
        except Exception as error:
            log.debug("generation failed", exc_info=True)
            self.limiters.halt.set(explain(error, self._limiter.secrets))
        with suppress(OSError):
            beside(self.path, "audio").rmdir()  # unless it holds takes of an unfinished one

    async def _open_recorder(self, clients: AsyncExitStack) -> Recorder | None:
        if (synthesiser := self.plan.synthesiser) is None:
            return None
        await clients.enter_async_context(synthesiser.lifespan())
        speech, listener = synthesiser.config, None
        limiter = self.limiters.open(
            speech, url=synthesiser.url, model=speech.model, slots=speech.max_concurrent
        )
        self._halts.append(limiter.halt)
        if recogniser := self._recogniser:
            listener = Listener(
                await clients.enter_async_context(recogniser.open()),
                recogniser.audio_format,
                recogniser.limiter(self.limiters),
                recogniser.config.model,
            )
            self._halts.append(listener.limiter.halt)
        return Recorder(synthesiser, limiter, listener, beside(self.path, "audio"))

    async def _work(self, outlines: Iterator[Outline], recorder: Recorder | None) -> None:
        with suppress(Halted):
            for outline in outlines:
                with self.calls.boundary((outline.id, 0), "conversation"):
                    try:
                        await self._draft_until_sound(outline, recorder)
                    except StorageError as error:
                        self.limiters.storage_failed(str(error))
                if self.stopped:  # any of the three endpoints
                    return

    async def _draft_until_sound(self, outline: Outline, recorder: Recorder | None) -> None:
        for _ in range(_DRAFTS):
            writer = Writer(self._backend, self._limiter, self.journal.new_draft(outline.id))
            try:
                await self._write(writer, outline, recorder)
                return
            except Unmendable as fault:
                writer.draft.drop(reason := str(fault))
        self.progress.missing[outline.id, 0] = f"dropped: {reason}"

    async def _write(self, writer: Writer, outline: Outline, recorder: Recorder | None) -> None:
        if writer.draft.by_first_method:
            outline = first_outline(outline.number, self.plan.mix, self.plan.turns, self.plan.seed)
        scenario = await write_scenario(writer, self.plan.workflow, outline)
        intent = await write_intent(writer, scenario, outline)
        rounds = await Dialogue(writer, scenario, intent, outline, self.plan.turns[0]).write()
        voice, clips = None, []
        if recorder:
            voice = recorder.voice_of(outline.number)
            voiced = await recorder.record(writer, rounds, voice)
            rounds, clips = [round for round, _ in voiced], [clip for _, clip in voiced]
        if not rounds:
            raise Unmendable("; ".join(writer.draft.losses) or "no interruption could be placed")
        # The clips go first, so that a stored conversation always has its audio.
        await anyio.to_thread.run_sync(self._place_clips, outline.id, clips)
        row = conversation_row(writer.draft, scenario, intent, rounds, voice and Path(voice).name)
        if self._file.add_row((outline.id, 0), row):
            self.rows[outline.id] = row
            self.progress.count_row(row)
            if recorder:
                shutil.rmtree(recorder.takes / outline.id, ignore_errors=True)

    def _place_clips(self, id: str, clips: list[Path]) -> None:
        for turn, clip in enumerate(clips):
            write_atomically(self.audio / id / f"{2 * turn + 1}.wav", clip.read_bytes())

    @asynccontextmanager
    async def open_baseline(self) -> AsyncIterator[Pipeline]:
        """The baseline replies are an ordinary run of `infer`, under the same cost cap."""
        model = self.plan.baseline_model
        plan = Plan(
            dataset=self._dataset(),
            jobs=(Job(name="baseline", model=model, responses=self.baseline),),
            max_cost=self.plan.max_cost,
            dataset_only_grows=True,
        )
        async with open_pipeline(plan, self.limiters) as pipeline:
            yield pipeline


def conversation_row(
    draft: Draft, scenario: Scenario, intent: Intent, rounds: Sequence[Round], voice: str | None
) -> dict[str, Any]:
    knowledge = scenario.knowledge
    kinds = Counter(each.interruption or "none" for each in rounds)
    return {
        "id": draft.id,
        "domain": {"id": plain_word(scenario.domain.name), **scenario.domain.model_dump()},
        "goal": scenario.goal,
        "system_message": scenario.system_prompt,
        "knowledge_base": {
            "detailed_guidelines": "\n".join(knowledge.guidelines),
            "known_user_information": {fact.key: fact.value for fact in knowledge.facts},
            "stages": [stage.model_dump() for stage in knowledge.stages],
        },
        "user_intent": {
            "reaction_profile": {kind: round(n / len(rounds), 2) for kind, n in kinds.items()},
            "description": intent.description,
            "emotion": intent.emotion,
            "user_known_information": [fact.model_dump() for fact in intent.known_facts],
            "user_hidden_information": [fact.model_dump() for fact in intent.hidden_facts],
        },
        "conversation_history": [message for each in rounds for message in _messages(each)],
        "rubrics": [
            {
                "interrupting_user_message_index": 2 * turn + 1,
                "task_fulfillment": {"criterion": each.rubric.task_fulfillment},
                "recovery_quality": {"criteria": each.rubric.recovery_quality},
            }
            for turn, each in enumerate(rounds)
            if each.rubric
        ],
        "simulated": draft.simulated,
        "generation": {"voice": voice, "repaired": draft.repairs, "dropped": draft.losses},
    }


def _messages(round: Round) -> list[dict[str, Any]]:
    assistant: dict[str, Any] = {"role": "assistant", "content": round.heard}
    user: dict[str, Any] = {"role": "user", "content": round.caller}
    if round.spoken not in (None, round.caller):
        user["spoken_content"] = round.spoken
    if round.interruption:
        assistant["original_content"] = round.intended
        user["interruption_spec"] = {"interruption_type": round.interruption}
        if round.corrects:
            user["interruption_spec"]["corrects"] = round.corrects
    return [assistant | {"stage": round.stage.name}, user]
