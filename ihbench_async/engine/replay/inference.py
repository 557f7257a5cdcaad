"""The first stage: goes through the conversations and stores a reply for each task."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import anyio.to_thread

from ihbench_async.audio.clip import as_wav
from ihbench_async.audio.pacing import Pacer, percentile
from ihbench_async.backends.base import Backend, RepliesKept, Session
from ihbench_async.clients.replies import Reply
from ihbench_async.concurrency import Halted, Notifier
from ihbench_async.engine.progress import StageProgress
from ihbench_async.engine.replay.connection import Connection, StreamingStatistics
from ihbench_async.errors import Fatal, ProviderError, Rejected, StorageError, Throttled
from ihbench_async.files.writing import write_atomically
from ihbench_async.limits.limiter import Call, Limiter, explain
from ihbench_async.planning.context import ContextBuilder
from ihbench_async.planning.plan import (
    PendingSample,
    SessionPlan,
    Task,
    _one_reply_each,
    plan_sessions,
    sample_fields,
)
from ihbench_async.store.journal import failed_attempt
from ihbench_async.store.manifest import beside
from ihbench_async.store.rows import ResponseRow, response_id
from ihbench_async.store.run_file import RunFile
from ihbench_async.usage import usage_to_json

_FEWEST_SAMPLES_TO_SPLIT = 4

log = logging.getLogger(__name__)

_NO_WAIT_S = 0.002


class Schedule:
    def __init__(
        self,
        session_plans: list[SessionPlan],
        on_conversation_done: Callable[[str], None],
        *,
        may_split: bool,
    ) -> None:
        self._waiting = deque(session_plans)
        self._under_way: list[SessionPlan] = []
        self._unfinished = Counter(session_plan.conversation_id for session_plan in session_plans)
        self._on_conversation_done = on_conversation_done
        self._may_split = may_split
        self._changed = Notifier()

    async def take(self, *, has_worked: bool) -> SessionPlan | None:
        """The next session; or None once all have finished, since one under way may yet come back.

        A worker that has run out of sessions takes over half of the longest one left. One that
        never had one does not: that would upload histories again which one socket can carry.
        """
        if has_worked and self._may_split and not self._waiting:
            self._split_longest()
        await self._changed.wait_until(lambda: self._waiting or not self._unfinished)
        if not self._waiting:
            return None
        self._under_way.append(session_plan := self._waiting.popleft())
        return session_plan

    def _split_longest(self) -> None:
        longest = max(
            self._under_way, key=lambda session_plan: len(session_plan.samples), default=None
        )
        if longest and len(longest.samples) >= _FEWEST_SAMPLES_TO_SPLIT:
            later = [longest.samples.pop() for _ in range(len(longest.samples) // 2)]
            self._waiting.append(
                SessionPlan(longest.conversation_id, deque(reversed(later)), shared=True)
            )
            self._unfinished[longest.conversation_id] += 1

    def finish(self, session_plan: SessionPlan) -> None:
        """Any samples that the session has left come back as a session per reply."""
        self._under_way.remove(session_plan)
        rest = _one_reply_each(session_plan)
        self._waiting.extendleft(reversed(rest))
        self._unfinished[session_plan.conversation_id] += len(rest) - 1
        if not self._unfinished[session_plan.conversation_id]:
            del self._unfinished[session_plan.conversation_id]
            self._on_conversation_done(session_plan.conversation_id)
        if rest or not self._unfinished:  # or every finish would wake a thousand idle workers
            self._changed.notify()


@dataclass(frozen=True)
class _Round:
    """One attempt at all the replies that a sample still needs."""

    pending: PendingSample
    attempt: int
    shared: bool
    session: Session
    pacer: Pacer | None
    replies: int


@dataclass
class ReplyStage:
    backend: Backend
    context: ContextBuilder
    limiter: Limiter
    file: RunFile
    progress: StageProgress
    suffixed_ids: bool
    on_stored: Callable[[Task, ResponseRow], None]
    streaming: StreamingStatistics = field(default_factory=StreamingStatistics)
    _replies_kept: bool = False

    async def run(self, tasks: Sequence[Task]) -> None:
        config = self.backend.config
        session_plans = plan_sessions(tasks, shared=config.session == "conversation")
        schedule = Schedule(
            session_plans, self.context.release, may_split=config.pace != "conversation"
        )
        try:
            async with self.backend.lifespan(), anyio.create_task_group() as workers:
                for _ in range(min(config.max_workers, len(tasks))):
                    workers.start_soon(self._work, schedule)
        except Exception as error:
            # A backend that can't start must not take the other models of a sweep with it.
            log.debug("%s failed", config.name, exc_info=True)
            self.limiter.halt.set(f"{config.name}: {explain(error, config)}")

    async def _work(self, schedule: Schedule) -> None:
        has_worked = False
        with suppress(Halted):
            while True:
                with self.limiter.halt.watch():
                    session_plan = await schedule.take(has_worked=has_worked)
                if session_plan is None:
                    return
                await self._run_session(session_plan)
                schedule.finish(session_plan)
                has_worked = True

    async def _run_session(self, session_plan: SessionPlan) -> None:
        connection = Connection(self.backend, self.context, self.limiter, self.streaming)
        try:
            while session_plan.samples and not (session_plan.shared and self._replies_kept):
                await self._answer(connection, session_plan.samples[0], session_plan.shared)
                if not session_plan.samples[0].epochs:
                    session_plan.samples.popleft()
        finally:
            await connection.hang_up()

    async def _answer(self, connection: Connection, pending: PendingSample, shared: bool) -> None:
        attempts = 0

        async def attempt() -> None:
            nonlocal attempts
            attempts += 1
            try:
                await self._attempt(connection, pending, attempts, shared)
            except ProviderError as error:
                # A throttle leaves a shared session sound. After anything else, start afresh.
                if not (shared and isinstance(error, Throttled)):
                    await connection.hang_up()
                if not (shared and isinstance(error, RepliesKept)):
                    raise
                self._stop_sharing_sessions()

        try:
            await self.limiter.retrying(attempt, self.progress.count_retry)
        except ProviderError as error:
            if not isinstance(error, Fatal):  # which is reported once, as the reason for stopping
                self.progress.missing |= {
                    (pending.sample.id, e): str(error) for e in pending.epochs
                }
            pending.epochs.clear()

    def _stop_sharing_sessions(self) -> None:
        if not self._replies_kept:
            self._replies_kept = True
            log.warning(
                "%s: the server keeps out-of-band replies in its history; "
                "going on with `session: sample`, where only the interrupting turn can be paced",
                self.backend.config.name,
            )

    async def _attempt(
        self, connection: Connection, pending: PendingSample, attempt: int, shared: bool
    ) -> None:
        try:
            session, pacer = await connection.bring_to(pending.sample, shared=shared)
        except ProviderError as error:
            self._note_failure(Task(pending.sample, pending.epochs[0]), error)
            raise
        round = _Round(pending, attempt, shared, session, pacer, len(pending.epochs))
        failures: list[ProviderError | Halted] = []

        async def ask(epoch: int, first: bool) -> None:
            try:
                await self._ask(round, epoch, first)
            except (ProviderError, Halted) as failure:
                failures.append(failure)

        async with anyio.create_task_group() as asking:
            for epoch in pending.epochs:
                asking.start_soon(ask, epoch, epoch == pending.epochs[0])
        if failures:
            raise min(failures, key=_least_retryable_first)

    async def _ask(self, round: _Round, epoch: int, first: bool) -> None:
        task = Task(round.pending.sample, epoch)
        try:
            call = await self.limiter.call(self.context.estimate(task.sample), round.session.reply)
        except ProviderError as error:
            self._note_failure(task, error)
            raise
        self.streaming.count_reply(task.sample, call.took_s / round.replies)
        pace = self.backend.config.pace
        row: dict[str, Any] = {
            **sample_fields(task),
            "sample_id": response_id(task.key, suffixed=self.suffixed_ids),
            **reply_fields(call, round.pacer, first=first),
            "attempts": round.attempt,
            "session": "conversation" if round.shared else "sample",
            "pace": "turn" if pace == "conversation" and not round.shared else pace,
            "audio_file": await self._save_audio(task, call.result),
        }
        round.pending.epochs.remove(epoch)
        if self.file.add_row(row):
            self.progress.count_calls([row])
            self.progress.count_row(row)
            self.on_stored(task, ResponseRow.model_validate(row))

    async def _save_audio(self, task: Task, reply: Reply) -> str | None:
        if not (self.backend.config.save_audio and reply.audio):
            return None
        path = beside(self.file.path, "audio") / f"{response_id(task.key, suffixed=True)}.wav"
        try:
            await anyio.to_thread.run_sync(write_atomically, path, as_wav(reply.audio).data)
        except StorageError as error:
            self.limiter.halt.set(str(error))
            return None
        return path.relative_to(self.file.path.parent).as_posix()

    def _note_failure(self, task: Task, error: ProviderError) -> None:
        entry = failed_attempt(task.key, "reply", error)
        self.file.add_to_journal(entry)
        self.progress.count_calls([entry])


def _least_retryable_first(failure: Exception) -> int:
    if isinstance(failure, Halted | Fatal | RepliesKept):
        return 0
    return 1 if isinstance(failure, Rejected) else 3 if isinstance(failure, Throttled) else 2


def reply_fields(call: Call[Reply], pacer: Pacer | None, *, first: bool) -> dict[str, Any]:
    """`first` says that this reply was the first to be asked for after the caller's turn."""
    reply = call.result
    silent = reply.ending == "completed" and not reply.text.strip()
    return {
        "response": reply.text.encode(errors="replace").decode(),  # JSON has no lone surrogates
        "ending": "silent" if silent else reply.ending,
        "ending_detail": reply.ending_detail,
        "messages": [vars(message) for message in reply.messages],
        "caller_transcript": reply.caller_transcript,
        "usage": usage_to_json(reply.usage),
        "timing": _timing(call, pacer, first),
        "simulated": reply.simulated,
    }


def _timing(call: Call[Reply], pacer: Pacer | None, first: bool) -> dict[str, float | None]:
    first_token_s = call.result.first_token_s
    reply_s = call.took_s if call.result.last_token_s is None else call.result.last_token_s
    late_s = pacer.late_s if pacer else ()

    def since_speech(seconds: float | None) -> float | None:
        # Our own waiting is not the model's latency.
        waited = call.waited_s > _NO_WAIT_S
        if not pacer or pacer.speech_ended_at is None or seconds is None or waited or not first:
            return None
        return call.requested_at + seconds - pacer.speech_ended_at

    timing = {
        "wait_s": call.waited_s,
        "first_token_s": first_token_s,
        "reply_s": reply_s,
        "call_s": call.took_s,
        "speech_end_to_first_token_s": since_speech(first_token_s),
        "speech_end_to_reply_end_s": since_speech(reply_s),
        "chunk_late_p99_s": percentile(late_s, 0.99),
        "chunk_late_max_s": max(late_s, default=None),
    }
    return {name: None if value is None else round(value, 6) for name, value in timing.items()}
