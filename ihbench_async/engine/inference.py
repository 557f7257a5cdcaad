"""The first stage: walks the conversations and stores a reply for each task."""

from __future__ import annotations

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import anyio
import anyio.to_thread

from ihbench_async.audio.decode import as_wav
from ihbench_async.audio.pacer import Pacer
from ihbench_async.backends.base import Backend, RepliesKept, Reply, Session
from ihbench_async.engine.connection import Connection
from ihbench_async.engine.delivery import Delivery
from ihbench_async.engine.plan import Task, sample_fields
from ihbench_async.engine.progress import StageProgress
from ihbench_async.engine.response_rows import reply_fields
from ihbench_async.engine.schedule import Schedule, Stop, Walk, plan_walks
from ihbench_async.engine.script import Script
from ihbench_async.errors import Fatal, ProviderError, Rejected, StorageError, Throttled
from ihbench_async.files.writing import write_atomically
from ihbench_async.limits.gate import Gate, explain
from ihbench_async.limits.halt import Halted
from ihbench_async.store.journal import failed_attempt
from ihbench_async.store.manifest import beside
from ihbench_async.store.rows import ResponseRow, response_id
from ihbench_async.store.run_file import RunFile

log = logging.getLogger(__name__)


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
