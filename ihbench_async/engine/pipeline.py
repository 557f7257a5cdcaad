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
from ihbench_async.engine.judge_stage import Answered, JudgeStage
from ihbench_async.engine.progress import JobProgress, Missing, Outcome, StageProgress
from ihbench_async.engine.replay.inference import ReplyStage
from ihbench_async.engine.time_account import TimeAccount, account_for_time
from ihbench_async.errors import StorageError, UsageError
from ihbench_async.judging.judge import Judge, open_judge
from ihbench_async.limits.limiter import Limiter, Limiters
from ihbench_async.planning.forecast import Forecast, priced_forecast
from ihbench_async.planning.plan import Plan, Task
from ihbench_async.planning.preflight import (
    CheckedJob,
    CheckedJudge,
    CheckedModel,
    CheckedPlan,
    preflight,
)
from ihbench_async.store.journal import Verdicts, note_taken, notes
from ihbench_async.store.results import read_results
from ihbench_async.store.resume import StoredRun
from ihbench_async.store.rows import ResponseRow, key_of, response_id
from ihbench_async.store.run_file import RunFile, keep_synced, locked

log = logging.getLogger(__name__)


class JobRun:
    def __init__(self, checked: CheckedJob, limiters: Limiters, files: ExitStack) -> None:
        self._checked = checked
        self._limiters = limiters
        self._files = files
        self._answered = set(checked.replies)
        # With room for every reply, a slow judge can't hold up a paced stream.
        self._send, self._receive = anyio.create_memory_object_stream[Answered](len(checked.tasks))
        files.enter_context(self._send)
        files.enter_context(self._receive)
        self.inference: ReplyStage | None = None
        self.judging: JudgeStage | None = None

    def open_inference(self, model: CheckedModel, epochs: int) -> None:
        checked, backend, config = self._checked, model.backend, model.backend.config
        # Ids have a suffix once there is a second epoch, so stored ones may have to change.
        suffixed = epochs > 1 or any(epoch for _, epoch in checked.replies)
        rows = {key_of(row.fields): row.fields for row in model.stored.rows}
        kept = [
            rows[key] | {"sample_id": response_id(key, suffixed=suffixed)}
            for key in checked.replies
        ]
        limiter = self._limiters.open(
            config, url=backend.base_url, model=config.served_model, slots=config.max_workers
        )
        progress = StageProgress(len(checked.tasks), config.prices, limiter.halt)
        progress.count_calls([*kept, *model.stored.journal])
        for task in checked.tasks:
            if task.key in checked.replies:
                progress.count_row(rows[task.key])
        file = self._open(model.stored, kept, progress)
        backend._notes |= notes(model.stored.journal)
        backend._on_note = lambda key, text: file.add_to_journal(note_taken(key, text))
        self.inference = ReplyStage(
            backend, model.context, limiter, file, progress, suffixed, self._pass_on
        )

    def open_judging(
        self, stored: StoredRun, checked: CheckedJudge, judge: Judge, limiter: Limiter
    ) -> None:
        current = self._checked.current_results
        progress = StageProgress(len(self._checked.tasks), checked.config.prices, limiter.halt)
        progress.count_calls(stored.journal)
        for task in self._checked.tasks:
            if task.key in current:
                progress.count_row(current[task.key])
        file = self._open(stored, list(current.values()), progress)
        verdicts = Verdicts(stored.journal)
        self.judging = JudgeStage(
            checked.config, judge, checked.questions, limiter, file, verdicts, progress
        )

    def _open(
        self, stored: StoredRun, rows: list[dict[str, object]], progress: StageProgress
    ) -> RunFile:
        progress.resumed = progress.done
        return self._files.enter_context(closing(RunFile(stored, rows, self._limiters.halt.set)))

    @property
    def stages(self) -> list[ReplyStage | JudgeStage]:
        return [stage for stage in (self.inference, self.judging) if stage]

    @property
    def progress(self) -> JobProgress:
        return JobProgress(
            self._checked.job.name,
            self.inference.progress if self.inference else None,
            self.judging.progress if self.judging else None,
        )

    async def run(self) -> None:
        async with anyio.create_task_group() as stages:
            if self.judging:
                stages.start_soon(self.judging.run, self._receive)
            with self._send:
                for task in self._checked.unjudged():
                    if task.key in self._checked.replies:
                        self._pass_on(task, self._checked.replies[task.key])
                if self.inference and (unanswered := self._checked.unanswered()):
                    await self.inference.run(unanswered)

    def _pass_on(self, task: Task, reply: ResponseRow) -> None:
        self._answered.add(task.key)
        if self.judging:
            self._send.send_nowait((task, reply))

    def outcome(self) -> Outcome:
        job, tasks = self._checked.job, self._checked.tasks
        results = read_results(job.results) if job.results else None
        done = self._answered if results is None else {row.key for row in results.rows}
        missing = tuple(self._missing(task) for task in tasks if task.key not in done)
        if beyond := len(done - {task.key for task in tasks}):
            log.warning("%s: %d rows from a larger earlier plan are kept too", job.name, beyond)
        halts = {stage.limiter.halt.reason: None for stage in self.stages if missing}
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
            reasons.append(f"{self._checked.job.responses} has no reply")
        reason = next(filter(None, reasons), None)
        return Missing(sample_id=task.sample.id, epoch=task.epoch, reason=reason)


@dataclass
class Pipeline:
    halt: Halt
    job_runs: Sequence[JobRun]
    wall_s: float = 0
    _cpu_s: float = 0

    @property
    def progress(self) -> list[JobProgress]:
        return [job_run.progress for job_run in self.job_runs]

    async def run(self) -> None:
        """To stop and keep the calls in flight, set `halt`. Cancelling drops them."""
        started, cpu_at_start = anyio.current_time(), time.thread_time()
        files = [stage.file for job_run in self.job_runs for stage in job_run.stages]
        try:
            async with keep_synced(files), anyio.create_task_group() as job_runs:
                for job_run in self.job_runs:
                    job_runs.start_soon(job_run.run)
        finally:
            self.wall_s = anyio.current_time() - started
            self._cpu_s = time.thread_time() - cpu_at_start

    def time_account(self) -> TimeAccount:
        models = [job_run.inference for job_run in self.job_runs if job_run.inference]
        judge = next(
            (job_run.judging.limiter for job_run in self.job_runs if job_run.judging), None
        )
        return account_for_time(models, judge, self.wall_s, self._cpu_s)

    def outcomes(self) -> list[Outcome]:
        return [job_run.outcome() for job_run in self.job_runs]


@asynccontextmanager
async def open_pipeline(plan: Plan, limiters: Limiters | None = None) -> AsyncIterator[Pipeline]:
    """Checks the plan and opens its files. Raises `UsageError`; no call has been made by then.

    With `limiters`, it shares the cost cap and the stopping of the work that came before it.
    """
    limiters = limiters or Limiters(Halt(), plan.max_cost)
    async with AsyncExitStack() as clients:
        with ExitStack() as files:
            try:
                for job in plan.jobs:
                    for path in (job.responses if job.model else None, job.results):
                        if path is not None:
                            files.enter_context(locked(path))
                checked = await anyio.to_thread.run_sync(preflight, plan)
                pipeline = await _assemble(plan, checked, limiters, clients, files)
            except StorageError as error:
                raise UsageError(str(error)) from error
            yield pipeline


async def _assemble(
    plan: Plan, checked: CheckedPlan, limiters: Limiters, clients: AsyncExitStack, files: ExitStack
) -> Pipeline:
    forecasts = [] if plan.max_cost is None else priced_forecast(checked)
    job_runs = [JobRun(job, limiters, files) for job in checked.jobs]
    if checked.judge is not None:
        config = checked.judge.config
        judge = await clients.enter_async_context(open_judge(config))
        limiter = limiters.open(
            config, url=judge.url, model=config.model, slots=config.max_concurrent
        )
    for job_run, job in zip(job_runs, checked.jobs, strict=True):
        if job.model:
            job_run.open_inference(job.model, plan.epochs)
        if job.results and checked.judge:
            job_run.open_judging(job.results, checked.judge, judge, limiter)
    if forecasts:
        limiters.budget.add_earlier_spending(_earlier_spending(job_runs, forecasts))
    return Pipeline(limiters.halt, job_runs)


def _earlier_spending(job_runs: Sequence[JobRun], forecasts: Sequence[Forecast]) -> float:
    models = [job_run.inference.progress for job_run in job_runs if job_run.inference]
    stages = [*zip(models, forecasts, strict=False)]
    stages += [(job_run.judging.progress, forecasts[-1]) for job_run in job_runs if job_run.judging]
    return sum(stage.cost_so_far(expected.cost_per_call) for stage, expected in stages)
