"""What follows a call's timing: transcription and judging. No failure here repeats a call."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import AsyncExitStack, closing, suppress
from dataclasses import dataclass
from typing import Any

import anyio
import anyio.to_thread

from ihbench_async.analysis.heard import HeardCall
from ihbench_async.analysis.timings import turns_of
from ihbench_async.audio.speech_finder import SpeechFinder
from ihbench_async.audio.voice_activity import Span
from ihbench_async.concurrency import Halted
from ihbench_async.config.settings import EndpointConfig
from ihbench_async.engine.calls import PaidCalls
from ihbench_async.engine.live.transcript_stage import CallTranscript, Transcriber
from ihbench_async.engine.live.verdict_stage import VerdictStage
from ihbench_async.engine.progress import StageProgress
from ihbench_async.engine.server_watch import ServerWatch
from ihbench_async.judging.judge import Judge, open_judge
from ihbench_async.judging.questions import TYPICAL_VERDICT
from ihbench_async.limits.limiter import Limiter, Limiters
from ihbench_async.planning.review import CheckedReview
from ihbench_async.speech.recognition import Transcribe
from ihbench_async.store.journal import Verdicts, notes
from ihbench_async.store.recording import AGENT, read_events
from ihbench_async.store.resume import steps_in
from ihbench_async.store.rows import CutInRow, Key
from ihbench_async.store.run_file import RunFile
from ihbench_async.usage import Usage

Row = Mapping[str, Any]

_FOUND_LATER = ("interruption_type", "unheard_words_kept", "heard_words_lost")


@dataclass(frozen=True)
class Reviewers:
    """What the agents of one run share, with the quotas that they draw on."""

    finder: SpeechFinder
    transcribe: Transcribe | None
    transcriber_limiter: Limiter
    judge: tuple[Judge, Limiter, ServerWatch] | None

    @classmethod
    async def open(
        cls, checked: CheckedReview, finder: SpeechFinder, limiters: Limiters, held: AsyncExitStack
    ) -> Reviewers:
        transcribe, judging = None, None
        if recogniser := checked.recogniser:
            transcribe = await held.enter_async_context(recogniser.open())
            limiter = recogniser.limiter(limiters)
        else:
            unused = EndpointConfig(name="transcriber", model="none")
            limiter = limiters.open(unused, url="", model=unused.model, slots=1)
        if (config := checked.judge) and checked.results:
            steps = steps_in([checked.results.manifest])
            judge = await held.enter_async_context(open_judge(config, steps))
            slots = config.max_concurrent
            quota = limiters.open(config, url=judge.url, model=config.model, slots=slots)
            judging = judge, quota, ServerWatch(config)
        return cls(finder, transcribe, limiter, judging)


class Review:
    """Of one file of calls. `keys` are the cut-ins to review, whether they are made yet or not."""

    def __init__(
        self,
        checked: CheckedReview,
        keys: Collection[Key],
        calls_file: RunFile,
        reviewers: Reviewers,
        limiters: Limiters,
        held: AsyncExitStack,
        *,
        trace: bool = False,
    ) -> None:
        self._checked, self._keys = checked, set(keys)
        self._calls_file, self._finder = calls_file, reviewers.finder
        self._transcribed, self._judged = (
            self._keys & {*checked.replies},
            self._keys & checked.judged,
        )
        stored, recogniser = checked.transcripts, checked.recogniser
        progress = StageProgress(len(keys), reviewers.transcriber_limiter)
        progress.count_stored(stored.rows[key] for key in self._transcribed)
        self.transcribing = PaidCalls.open(stored, limiters, progress, Usage(), trace=trace)
        held.enter_context(closing(self.transcribing.file))
        self.transcriber: Transcriber | None = None
        if reviewers.transcribe and recogniser and checked.transcriber:
            self.transcriber = Transcriber(
                self.transcribing,
                reviewers.transcribe,
                recogniser.audio_format,
                checked.transcriber.price_per_minute or 0,
                notes(stored.journal),
            )
        self.judging: VerdictStage | None = None
        if reviewers.judge and checked.prompts and (results := checked.results):
            judge, limiter, watch = reviewers.judge
            progress = StageProgress(len(keys), limiter, rq_only=True)
            progress.count_stored(results.rows[key] for key in self._judged)
            calls = PaidCalls.open(results, limiters, progress, TYPICAL_VERDICT, watch, trace=trace)
            held.enter_context(closing(calls.file))
            verdicts = Verdicts(results.journal, {}, self._keys - self._judged)
            self.judging = VerdictStage(judge, checked.prompts, calls, verdicts)
        self._send, self._receive = anyio.create_memory_object_stream[
            tuple[Sequence[Row], list[Span] | None]
        ](math.inf)
        held.enter_context(self._send)
        held.enter_context(self._receive)
        self._add_stored()

    @property
    def stages(self) -> list[PaidCalls]:
        return [self.transcribing, *([self.judging.calls] if self.judging else [])]

    @property
    def runs_here(self) -> bool:
        """A model in this process would make live calls late, so it must wait for their end."""
        judge, transcriber = self._checked.judge, self._checked.transcriber
        return bool((judge and judge.local) or (transcriber and not transcriber.base_url))

    def lacks(self, row: CutInRow) -> bool:
        done = self._judged if self.judging else self._transcribed
        return row.reaction != "missed" and row.key not in done

    def _add_stored(self) -> None:
        checked, by_call = self._checked, defaultdict(list)
        for key, row in checked.calls.rows.items():
            by_call[row["recording"]].append(row)
            if checked.results and key in checked.judged:
                self._amend(key, checked.results.rows[key])
            elif key in checked.replies:
                self._amend(key, checked.transcripts.rows[key], _FOUND_LATER[1:])
        for rows in by_call.values():
            self.add(rows, None)

    def add(self, rows: Sequence[Row], speech: list[Span] | None) -> None:
        """The rows of one call, and the agent's speech in it if that is at hand."""
        self._send.send_nowait((rows, speech))

    def no_more_calls(self) -> None:
        self._send.close()

    async def run(self) -> None:
        async def work() -> None:
            async for rows, speech in self._receive:
                await self._review_call(rows, speech)

        async with anyio.create_task_group() as workers:
            for _ in range(max(each.limiter.slots for each in self.stages)):
                workers.start_soon(work)

    async def _review_call(self, rows: Sequence[Row], speech: list[Span] | None) -> None:
        cut_ins = [row for row in map(CutInRow.model_validate, rows) if row.key in self._keys]
        for stage in self.stages:
            stage.progress.planned -= sum(row.reaction == "missed" for row in cut_ins)
        call: CallTranscript | None = None
        async with anyio.create_task_group() as judging:
            for cut_in in filter(self.lacks, cut_ins):
                key = cut_in.key
                transcript: Row | None = None
                if key in self._transcribed:
                    transcript = self._checked.transcripts.rows[key]
                elif not self.transcribing.limiter.halt.reason:
                    with suppress(Halted), self.transcribing.boundary(key, "transcript"):
                        call = call or await self.transcript_of(cut_in.recording, speech)
                        transcript = self._store_transcript(key, await call.row_for(cut_in))
                if transcript and self.judging:
                    judging.start_soon(self._judge, self.judging, key, transcript)

    async def transcript_of(self, recording: str, speech: list[Span] | None) -> CallTranscript:
        path = self._calls_file.path.parent / recording
        events = await anyio.to_thread.run_sync(read_events, path)
        if imported := [Span(e["at_s"], e["end_s"]) for e in events if e["event"] == "agent"]:
            speech = imported  # with any echo of the caller taken out
        elif speech is None:
            speech, _ = await anyio.to_thread.run_sync(
                self._finder.find, path, AGENT, abandon_on_cancel=True
            )
        return CallTranscript(path, HeardCall(events, turns_of(speech)), self.transcriber)

    def _store_transcript(self, key: Key, row: Row) -> Row | None:
        if not self.transcribing.file.add_row(key, row):
            return None
        self._transcribed.add(key)
        self.transcribing.progress.count_row(row)
        self._amend(key, row, _FOUND_LATER[1:])
        return row

    async def _judge(self, stage: VerdictStage, key: Key, transcript: Row) -> None:
        with suppress(Halted), stage.calls.boundary(key, "rq", "judge: "):
            if stage.calls.file.add_row(key, result := await stage.result_for(transcript)):
                self._judged.add(key)
                stage.calls.progress.count_row(result)
                self._amend(key, result)

    def _amend(self, key: Key, source: Row, names: Sequence[str] = _FOUND_LATER) -> None:
        self._calls_file.amend_row(key, {name: source.get(name) for name in names})
