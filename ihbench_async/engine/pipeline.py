"""Runs a plan. `run`, `infer` and `judge` are this one pipeline, with a stage left out or not."""

from __future__ import annotations

import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass

import anyio
import anyio.to_thread

from ihbench_async.analysis.scores import summarize_results
from ihbench_async.concurrency import Halt
from ihbench_async.engine.judge_stage import Answered, Judging
from ihbench_async.engine.progress import JobProgress, Missing, Outcome, StageProgress
from ihbench_async.engine.replay.inference import Inference
from ihbench_async.engine.time_account import TimeAccount, account_for_time
from ihbench_async.errors import StorageError, UsageError
from ihbench_async.judging.judge import Judge, open_judge
from ihbench_async.limits.limiter import Gate, Gates
from ihbench_async.planning.forecast import Forecast, priced_forecast
from ihbench_async.planning.plan import Plan, Task
from ihbench_async.planning.preflight import Ready, ReadyJob, ReadyJudge, ReadyModel, preflight
from ihbench_async.store.journal import Verdicts, note_taken, notes
from ihbench_async.store.results import read_results
from ihbench_async.store.resume import Stored
from ihbench_async.store.rows import ResponseRow, key_of, response_id
from ihbench_async.store.run_file import RunFile, keep_synced, locked

log = logging.getLogger(__name__)


class Lane:
    def __init__(self, ready: ReadyJob, gates: Gates, files: ExitStack) -> None:
        self._ready = ready
        self._gates = gates
        self._files = files
        self._answered = set(ready.replies)
        # With room for every reply, a slow judge can't hold up a paced stream.
        self._send, self._receive = anyio.create_memory_object_stream[Answered](len(ready.tasks))
        files.enter_context(self._send)
        files.enter_context(self._receive)
        self.inference: Inference | None = None
        self.judging: Judging | None = None

    def open_inference(self, model: ReadyModel, epochs: int) -> None:
        ready, backend, config = self._ready, model.backend, model.backend.config
        # Ids have a suffix once there is a second epoch, so stored ones may have to change.
        suffixed = epochs > 1 or any(epoch for _, epoch in ready.replies)
        rows = {key_of(row.fields): row.fields for row in model.stored.rows}
        kept = [
            rows[key] | {"sample_id": response_id(key, suffixed=suffixed)} for key in ready.replies
        ]
        gate = self._gates.open(
            config, url=backend.base_url, model=config.served_model, slots=config.max_workers
        )
        progress = StageProgress(len(ready.tasks), config.prices, gate.halt)
        progress.count_calls([*kept, *model.stored.journal])
        for task in ready.tasks:
            if task.key in ready.replies:
                progress.count_row(rows[task.key])
        file = self._open(model.stored, kept, progress)
        backend._notes |= notes(model.stored.journal)
        backend._on_note = lambda key, text: file.add_to_journal(note_taken(key, text))
        self.inference = Inference(
            backend, model.script, gate, file, progress, suffixed, self._pass_on
        )

    def open_judging(self, stored: Stored, ready: ReadyJudge, judge: Judge, gate: Gate) -> None:
        current = self._ready.current_results
        progress = StageProgress(len(self._ready.tasks), ready.config.prices, gate.halt)
        progress.count_calls(stored.journal)
        for task in self._ready.tasks:
            if task.key in current:
                progress.count_row(current[task.key])
        file = self._open(stored, list(current.values()), progress)
        verdicts = Verdicts(stored.journal)
        self.judging = Judging(ready.config, judge, ready.questions, gate, file, verdicts, progress)

    def _open(
        self, stored: Stored, rows: list[dict[str, object]], progress: StageProgress
    ) -> RunFile:
        progress.resumed = progress.done
        return self._files.enter_context(closing(RunFile(stored, rows, self._gates.halt.set)))

    @property
    def stages(self) -> list[Inference | Judging]:
        return [stage for stage in (self.inference, self.judging) if stage]

    @property
    def progress(self) -> JobProgress:
        return JobProgress(
            self._ready.job.name,
            self.inference.progress if self.inference else None,
            self.judging.progress if self.judging else None,
        )

    async def run(self) -> None:
        async with anyio.create_task_group() as stages:
            if self.judging:
                stages.start_soon(self.judging.run, self._receive)
            with self._send:
                for task in self._ready.unjudged():
                    if task.key in self._ready.replies:
                        self._pass_on(task, self._ready.replies[task.key])
                if self.inference and (unanswered := self._ready.unanswered()):
                    await self.inference.run(unanswered)

    def _pass_on(self, task: Task, reply: ResponseRow) -> None:
        self._answered.add(task.key)
        if self.judging:
            self._send.send_nowait((task, reply))

    def outcome(self) -> Outcome:
        job, tasks = self._ready.job, self._ready.tasks
        results = read_results(job.results) if job.results else None
        done = self._answered if results is None else {row.key for row in results.rows}
        missing = tuple(self._missing(task) for task in tasks if task.key not in done)
        if beyond := len(done - {task.key for task in tasks}):
            log.warning("%s: %d rows from a larger earlier plan are kept too", job.name, beyond)
        halts = {stage.gate.halt.reason: None for stage in self.stages if missing}
        return Outcome(
            name=job.name,
            responses=job.responses,
            results=job.results,
            planned=len(tasks),
            missing=missing,
            stopped=tuple(reason for reason in halts if reason),
            summary=summarize_results(results) if results else None,
            model_spending=self.inference.progress.spending if self.inference else None,
            judge_spending=self.judging.progress.spending if self.judging else None,
            simulated=any(stage.progress.simulated for stage in self.stages),
        )

    def _missing(self, task: Task) -> Missing:
        reasons = [stage.progress.missing.get(task.key) for stage in self.stages]
        if self.inference is None and task.key not in self._answered:
            reasons.append(f"{self._ready.job.responses} has no reply")
        reason = next(filter(None, reasons), None)
        return Missing(sample_id=task.sample.id, epoch=task.epoch, reason=reason)


@dataclass
class Pipeline:
    halt: Halt
    lanes: Sequence[Lane]
    wall_s: float = 0
    _cpu_s: float = 0

    @property
    def progress(self) -> list[JobProgress]:
        return [lane.progress for lane in self.lanes]

    async def run(self) -> None:
        """To stop and keep the calls in flight, set `halt`. Cancelling drops them."""
        started, cpu_at_start = anyio.current_time(), time.thread_time()
        files = [stage.file for lane in self.lanes for stage in lane.stages]
        try:
            async with keep_synced(files), anyio.create_task_group() as lanes:
                for lane in self.lanes:
                    lanes.start_soon(lane.run)
        finally:
            self.wall_s = anyio.current_time() - started
            self._cpu_s = time.thread_time() - cpu_at_start

    def time_account(self) -> TimeAccount:
        models = [lane.inference for lane in self.lanes if lane.inference]
        judge = next((lane.judging.gate for lane in self.lanes if lane.judging), None)
        return account_for_time(models, judge, self.wall_s, self._cpu_s)

    def outcomes(self) -> list[Outcome]:
        return [lane.outcome() for lane in self.lanes]


@asynccontextmanager
async def open_pipeline(plan: Plan, gates: Gates | None = None) -> AsyncIterator[Pipeline]:
    """Checks the plan and opens its files. Raises `UsageError`; no call has been made by then.

    With `gates`, it shares the cost cap and the stopping of the work that came before it.
    """
    gates = gates or Gates(Halt(), plan.max_cost)
    async with AsyncExitStack() as clients:
        with ExitStack() as files:
            try:
                for job in plan.jobs:
                    for path in (job.responses if job.model else None, job.results):
                        if path is not None:
                            files.enter_context(locked(path))
                ready = await anyio.to_thread.run_sync(preflight, plan)
                pipeline = await _assemble(plan, ready, gates, clients, files)
            except StorageError as error:
                raise UsageError(str(error)) from error
            yield pipeline


async def _assemble(
    plan: Plan, ready: Ready, gates: Gates, clients: AsyncExitStack, files: ExitStack
) -> Pipeline:
    forecasts = [] if plan.max_cost is None else priced_forecast(ready)
    lanes = [Lane(job, gates, files) for job in ready.jobs]
    if ready.judge is not None:
        config = ready.judge.config
        judge = await clients.enter_async_context(open_judge(config))
        gate = gates.open(config, url=judge.url, model=config.model, slots=config.max_concurrent)
    for lane, job in zip(lanes, ready.jobs, strict=True):
        if job.model:
            lane.open_inference(job.model, plan.epochs)
        if job.results and ready.judge:
            lane.open_judging(job.results, ready.judge, judge, gate)
    if forecasts:
        gates.budget.add_earlier_spending(_earlier_spending(lanes, forecasts))
    return Pipeline(gates.halt, lanes)


def _earlier_spending(lanes: Sequence[Lane], forecasts: Sequence[Forecast]) -> float:
    models = [lane.inference.progress for lane in lanes if lane.inference]
    stages = [*zip(models, forecasts, strict=False)]
    stages += [(lane.judging.progress, forecasts[-1]) for lane in lanes if lane.judging]
    return sum(stage.cost_so_far(expected.cost_per_call) for stage, expected in stages)
