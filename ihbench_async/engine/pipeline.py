"""Runs a plan. `run`, `infer` and `judge` are this one pipeline, with a stage left out or not."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass

import anyio
import anyio.to_thread

from ihbench_async.engine.forecast import Forecast, priced_forecast
from ihbench_async.engine.lane import Lane
from ihbench_async.engine.outcome import Outcome
from ihbench_async.engine.plan import Plan
from ihbench_async.engine.preflight import Ready, preflight
from ihbench_async.engine.progress import JobProgress
from ihbench_async.engine.time_account import TimeAccount, account_for_time
from ihbench_async.errors import StorageError, UsageError
from ihbench_async.judging.judge import open_judge
from ihbench_async.limits.gate import Gates
from ihbench_async.limits.halt import Halt
from ihbench_async.store.run_file import keep_synced, locked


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
