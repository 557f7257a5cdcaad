"""Runs a plan of live calls."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass

import anyio
import anyio.to_thread

from ihbench_async.analysis.live_scores import summarize_cut_ins
from ihbench_async.audio.speech_finder import SpeechFinder
from ihbench_async.engine.calls import PaidCalls
from ihbench_async.engine.live.call_stage import CallStage
from ihbench_async.engine.live.lines import LineMaker
from ihbench_async.engine.live.script import DatasetScript
from ihbench_async.engine.live.timing_stage import TimingStage
from ihbench_async.engine.progress import JobProgress, LiveOutcome, Missing, StageProgress
from ihbench_async.errors import StorageError, UsageError
from ihbench_async.limits.limiter import Limiters
from ihbench_async.planning.live import CheckedCalls, check_calls, voice_activity_model
from ihbench_async.planning.plan import Plan
from ihbench_async.store.journal import Entry, finished_cut_ins
from ihbench_async.store.live_run import read_calls
from ihbench_async.store.run_file import keep_synced, locked, refuse_busy_parts
from ihbench_async.usage import Usage


class AgentRun:
    """One agent's way through the pipeline: its files, and its stages joined by streams."""

    def __init__(
        self,
        checked: CheckedCalls,
        limiters: Limiters,
        finder: tuple[SpeechFinder, str | None],
        files: ExitStack,
        *,
        trace: bool,
    ) -> None:
        self._checked = checked
        self._limiters = limiters
        config, stored = checked.agent.config, checked.stored
        limiter = limiters.open(
            config,
            url=checked.agent.backend.base_url,
            model=config.served_model,
            slots=config.max_workers,
        )
        finished = finished_cut_ins(stored.journal)
        self._untimed = [each for key, each in finished.items() if key not in stored.rows]
        done = {**finished, **stored.rows}
        progress = StageProgress(len(checked.tasks), limiter)
        progress.count_stored(done[task.key] for task in checked.tasks if task.key in done)
        typical = checked.tokens(checked.dials[0]) if checked.dials else Usage()
        self.calls = PaidCalls.open(stored, limiters, progress, typical, trace=trace)
        files.enter_context(closing(self.calls.file))
        # It carries only a few numbers for each call, so slow timing holds up no call.
        self._send, self._receive = anyio.create_memory_object_stream[list[Entry]](math.inf)
        files.enter_context(self._send)
        files.enter_context(self._receive)
        make_line = LineMaker(*checked.rates, checked.context.channel)
        script = DatasetScript(checked, make_line)
        self.calling = CallStage(checked, self.calls, script, make_line, self._send.send_nowait)
        self._timing = TimingStage(self.calls, *finder, lambda rows, speech: None)

    @property
    def progress(self) -> JobProgress:
        return JobProgress(self._checked.job.name, cut_ins=self.calls.progress)

    async def run(self) -> None:
        by_call = defaultdict(list)
        for cut_in in self._untimed:
            by_call[cut_in["recording"]].append(cut_in)
        async with anyio.create_task_group() as stages:
            stages.start_soon(self._timing.run, self._receive)
            with self._send:
                for cut_ins in by_call.values():
                    self._send.send_nowait(cut_ins)
                await self.calling.run()

    def outcome(self) -> LiveOutcome:
        job, progress = self._checked.job, self.calls.progress
        run = read_calls(job.responses)
        done = {row.key for row in run.rows}
        missing = tuple(
            Missing(sample_id=key[0], epoch=key[1], reason=progress.missing.get(key))
            for task in self._checked.tasks
            if (key := task.key) not in done
        )
        halt = self.calls.limiter.halt.reason if missing else None
        return LiveOutcome(
            name=job.name,
            calls=job.responses,
            results=job.results,
            planned=len(self._checked.tasks),
            missing=missing,
            stopped=tuple(dict.fromkeys(filter(None, [halt, self._limiters.storage_failure]))),
            summary=summarize_cut_ins(run) if run.rows else None,
            model_spending=self.calls.account.spending,
            judge_spending=None,
            simulated=progress.simulated,
        )


@dataclass
class LivePipeline:
    limiters: Limiters
    agent_runs: Sequence[AgentRun]

    @property
    def progress(self) -> list[JobProgress]:
        return [each.progress for each in self.agent_runs]

    async def run(self) -> None:
        """To stop and keep the cut-ins that are under way, set `limiters.halt`."""
        files = [each.calls.file for each in self.agent_runs]
        try:
            async with keep_synced(files), anyio.create_task_group() as agents:
                for each in self.agent_runs:
                    agents.start_soon(each.run)
        finally:
            for file in files:
                file.close()

    def outcomes(self) -> list[LiveOutcome]:
        return [each.outcome() for each in self.agent_runs]


@asynccontextmanager
async def open_live_pipeline(plan: Plan) -> AsyncIterator[LivePipeline]:
    """Checks the plan and opens its files. Raises `UsageError`; no call has been placed by then."""
    with ExitStack() as files:
        try:
            pipeline = await _assemble(plan, files)
        except StorageError as error:
            raise UsageError(str(error)) from error
        yield pipeline


async def _assemble(plan: Plan, files: ExitStack) -> LivePipeline:
    for job in plan.jobs:
        files.enter_context(locked(job.responses))
        await anyio.to_thread.run_sync(refuse_busy_parts, job.responses)
    checked = await anyio.to_thread.run_sync(check_calls, plan)
    unpriced = [each.job.name for each in checked if each.forecast().cost is None]
    if plan.max_cost is not None and unpriced:
        raise UsageError(
            "--max-cost needs `price_per_minute`, or `prices` for all kinds of token, "
            f"for: {', '.join(unpriced)}"
        )
    name, model = await anyio.to_thread.run_sync(voice_activity_model, plan.voice_activity_model)
    finder = files.enter_context(closing(await anyio.to_thread.run_sync(SpeechFinder, model)))
    limiters = Limiters(plan.max_cost)
    runs = [AgentRun(each, limiters, (finder, name), files, trace=plan.trace) for each in checked]
    return LivePipeline(limiters, runs)
