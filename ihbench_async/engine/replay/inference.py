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
from ihbench_async.concurrency import Halted, Signal
from ihbench_async.engine.progress import StageProgress
from ihbench_async.engine.replay.connection import Connection, Delivery
from ihbench_async.errors import Fatal, ProviderError, Rejected, StorageError, Throttled
from ihbench_async.files.writing import write_atomically
from ihbench_async.limits.limiter import Call, Gate, explain
from ihbench_async.planning.context import Script
from ihbench_async.planning.plan import Stop, Task, Walk, _one_reply_each, plan_walks, sample_fields
from ihbench_async.store.journal import failed_attempt
from ihbench_async.store.manifest import beside
from ihbench_async.store.rows import ResponseRow, response_id
from ihbench_async.store.run_file import RunFile
from ihbench_async.usage import usage_to_json

_FEWEST_STOPS_TO_SPLIT = 4

log = logging.getLogger(__name__)

_NO_WAIT_S = 0.002


class Schedule:
    def __init__(
        self, walks: list[Walk], on_conversation_done: Callable[[str], None], *, may_split: bool
    ) -> None:
        self._waiting = deque(walks)
        self._under_way: list[Walk] = []
        self._unfinished = Counter(walk.conversation_id for walk in walks)
        self._on_conversation_done = on_conversation_done
        self._may_split = may_split
        self._changed = Signal()

    async def take(self, *, has_worked: bool) -> Walk | None:
        """The next walk; or None once all have finished, since one under way may yet come back.

        A worker that has run out of walks takes over half of the longest one left. One that never
        had a walk does not: that would upload histories again which one socket can carry.
        """
        if has_worked and self._may_split and not self._waiting:
            self._split_longest()
        await self._changed.wait_until(lambda: self._waiting or not self._unfinished)
        if not self._waiting:
            return None
        self._under_way.append(walk := self._waiting.popleft())
        return walk

    def _split_longest(self) -> None:
        longest = max(self._under_way, key=lambda walk: len(walk.stops), default=None)
        if longest and len(longest.stops) >= _FEWEST_STOPS_TO_SPLIT:
            later = [longest.stops.pop() for _ in range(len(longest.stops) // 2)]
            self._waiting.append(Walk(longest.conversation_id, deque(reversed(later)), shared=True))
            self._unfinished[longest.conversation_id] += 1

    def finish(self, walk: Walk) -> None:
        """Any stops that the walk has left come back as a session per reply."""
        self._under_way.remove(walk)
        rest = _one_reply_each(walk)
        self._waiting.extendleft(reversed(rest))
        self._unfinished[walk.conversation_id] += len(rest) - 1
        if not self._unfinished[walk.conversation_id]:
            del self._unfinished[walk.conversation_id]
            self._on_conversation_done(walk.conversation_id)
        if rest or not self._unfinished:  # or every finish would wake a thousand idle workers
            self._changed.notify()


@dataclass(frozen=True)
class _Round:
    """One attempt at all the replies that a stop still needs."""

    stop: Stop
    attempt: int
    shared: bool
    session: Session
    pacer: Pacer | None
    replies: int


@dataclass
class Inference:
    backend: Backend
    script: Script
    gate: Gate
    file: RunFile
    progress: StageProgress
    suffixed_ids: bool
    on_stored: Callable[[Task, ResponseRow], None]
    delivery: Delivery = field(default_factory=Delivery)
    _replies_kept: bool = False

    async def run(self, tasks: Sequence[Task]) -> None:
        config = self.backend.config
        walks = plan_walks(tasks, shared=config.session == "conversation")
        schedule = Schedule(walks, self.script.release, may_split=config.pace != "conversation")
        try:
            async with self.backend.lifespan(), anyio.create_task_group() as workers:
                for _ in range(min(config.max_workers, len(tasks))):
                    workers.start_soon(self._work, schedule)
        except Exception as error:
            # A backend that can't start must not take the other models of a sweep with it.
            log.debug("%s failed", config.name, exc_info=True)
            self.gate.halt.set(f"{config.name}: {explain(error, config)}")

    async def _work(self, schedule: Schedule) -> None:
        has_worked = False
        with suppress(Halted):
            while True:
                with self.gate.halt.watch():
                    walk = await schedule.take(has_worked=has_worked)
                if walk is None:
                    return
                await self._walk(walk)
                schedule.finish(walk)
                has_worked = True

    async def _walk(self, walk: Walk) -> None:
        connection = Connection(self.backend, self.script, self.gate, self.delivery)
        try:
            while walk.stops and not (walk.shared and self._replies_kept):
                await self._answer(connection, walk.stops[0], walk.shared)
                if not walk.stops[0].epochs:
                    walk.stops.popleft()
        finally:
            await connection.hang_up()

    async def _answer(self, connection: Connection, stop: Stop, shared: bool) -> None:
        attempts = 0

        async def attempt() -> None:
            nonlocal attempts
            attempts += 1
            try:
                await self._attempt(connection, stop, attempts, shared)
            except ProviderError as error:
                # A throttle leaves a shared session sound. After anything else, start afresh.
                if not (shared and isinstance(error, Throttled)):
                    await connection.hang_up()
                if not (shared and isinstance(error, RepliesKept)):
                    raise
                self._stop_sharing_sessions()

        try:
            await self.gate.retrying(attempt, self.progress.count_retry)
        except ProviderError as error:
            if not isinstance(error, Fatal):  # which is reported once, as the reason for stopping
                self.progress.missing |= {(stop.sample.id, e): str(error) for e in stop.epochs}
            stop.epochs.clear()

    def _stop_sharing_sessions(self) -> None:
        if not self._replies_kept:
            self._replies_kept = True
            log.warning(
                "%s: the server keeps out-of-band replies in its history; "
                "going on with `session: sample`, where only the interrupting turn can be paced",
                self.backend.config.name,
            )

    async def _attempt(
        self, connection: Connection, stop: Stop, attempt: int, shared: bool
    ) -> None:
        try:
            session, pacer = await connection.bring_to(stop.sample, shared=shared)
        except ProviderError as error:
            self._note_failure(Task(stop.sample, stop.epochs[0]), error)
            raise
        round = _Round(stop, attempt, shared, session, pacer, len(stop.epochs))
        failures: list[ProviderError | Halted] = []

        async def ask(epoch: int, first: bool) -> None:
            try:
                await self._ask(round, epoch, first)
            except (ProviderError, Halted) as failure:
                failures.append(failure)

        async with anyio.create_task_group() as asking:
            for epoch in stop.epochs:
                asking.start_soon(ask, epoch, epoch == stop.epochs[0])
        if failures:
            raise min(failures, key=_least_retryable_first)

    async def _ask(self, round: _Round, epoch: int, first: bool) -> None:
        task = Task(round.stop.sample, epoch)
        try:
            call = await self.gate.call(self.script.estimate(task.sample), round.session.reply)
        except ProviderError as error:
            self._note_failure(task, error)
            raise
        self.delivery.count_reply(task.sample, call.took_s / round.replies)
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
        round.stop.epochs.remove(epoch)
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
            self.gate.halt.set(str(error))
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
