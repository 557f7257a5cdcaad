"""An endpoint under load: the ordinary pipeline at one concurrency, with its own delays watched."""

from __future__ import annotations

import bisect
import math
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from ihbench_async.analysis.live_scores import BACKCHANNEL
from ihbench_async.audio.pacing import percentile
from ihbench_async.backends.links.registry import create_live_agent
from ihbench_async.config.live import CallConfig
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.model import INTERRUPTION_TYPES, Dataset
from ihbench_async.diagnostics.load_levels import Measures, Metric
from ihbench_async.engine.calls import PaidCalls
from ihbench_async.engine.live.pipeline import open_live_pipeline
from ihbench_async.engine.pipeline import open_pipeline
from ihbench_async.engine.processes.shared_limits import share_of
from ihbench_async.engine.processes.worker import Run, Runnable
from ihbench_async.limits.limiter import Limiters
from ihbench_async.planning.dials import plan_dials
from ihbench_async.planning.forecast import Forecast, forecast
from ihbench_async.planning.live import LivePlan, check_calls
from ihbench_async.planning.plan import Job, Plan
from ihbench_async.planning.preflight import preflight
from ihbench_async.planning.selection import Selection
from ihbench_async.store.rows import CutInRow, ResponseRow, read_rows
from ihbench_async.usage import Usage

GUESSED_REPLY_S = 1.0
_SHORT_CALL_S = 20.0

_FEWEST_REPLIES = 10
_LAG_PROBE_S = 0.01
_TIME_IS_UP = "the level's time is up"
_SPARE_WORK = 20  # times what is guessed to fit into a duration
_MOST_SPARE_REPLIES = 100_000
_MOST_QUOTA_WAIT = 0.1  # of the workers' time


@dataclass(frozen=True)
class Part:
    """One process's share of a level."""

    level: int
    place: int = 0
    count: int = 1

    @property
    def workers(self) -> int:
        return share_of(self.level, self.place, self.count)

    @property
    def fewest_replies(self) -> int:
        return share_of(_FEWEST_REPLIES, self.place, self.count)


@dataclass(frozen=True, kw_only=True)
class ReplayLoad:
    """Each worker gets `rounds` replies, or as many as fit into `duration_s`."""

    config: ModelConfig
    dataset: Dataset
    folder: Path
    rounds: int
    duration_s: float | None = None
    max_cost: float | None = None

    def forecast(self, part: Part) -> Forecast:
        return forecast(preflight(self._plan(part, spare=1), needs_keys=False))[0]

    async def measure(self, part: Part, limiters: Limiters, run: Run) -> Measures:
        async with open_pipeline(self._plan(part, spare=_SPARE_WORK), limiters) as pipeline:
            inference = pipeline.job_runs[0].inference
            assert inference is not None
            inference.put_under_load()
            await run(watched := _Watched(pipeline, inference.calls, self.duration_s))
        rows = [*read_rows(ResponseRow, inference.calls.file.path)[0].values()]
        samples = {sample.id: sample for sample in self.dataset.samples}
        heard = (samples[row.sample_id] for row in rows[: watched.done])
        fields: dict[Metric, str] = {"first_token": "first_token_s", "completion": "reply_s"}
        times_s = {
            metric: [took for row in rows if row.timing and (took := row.timing[name]) is not None]
            for metric, name in fields.items()
        }
        audio_s = sum(map(inference.context.audio_seconds, heard))
        return watched.measures(times_s, audio_s, inference.streaming.chunk_late_s(0.99))

    def _plan(self, part: Part, spare: int) -> Plan:
        session = self.config.session or (None if self.config.pace == "conversation" else "sample")
        config = self.config.model_copy(update={"session": session})
        replies = self._wanted(part, GUESSED_REPLY_S, spare)
        return self._plan_of(config, part, max(replies, part.fewest_replies), Selection())

    def _wanted(self, part: Part, each_s: float, spare: int) -> int:
        if self.duration_s is None:
            return part.workers * self.rounds
        likely = part.workers * math.ceil(self.duration_s / each_s)
        return max(likely, min(likely * spare, _MOST_SPARE_REPLIES))

    def _plan_of(self, config: ModelConfig, part: Part, rows: int, selection: Selection) -> Plan:
        selection.check(self.dataset)
        model = config.model_copy(update={"max_workers": part.workers})
        file = self.folder / (f"{part.level}" + f"-{part.place}" * (part.count > 1) + ".jsonl")
        return Plan(
            dataset=self.dataset,
            jobs=(Job(name=f"{config.name} x{part.level}", model=model, responses=file),),
            epochs=math.ceil(rows / sum(map(selection.includes, self.dataset.samples))),
            limit=rows,
            selection=selection,
            overwrite=True,
            max_cost=self.max_cost,
        )


@dataclass(frozen=True, kw_only=True)
class LiveLoad(ReplayLoad):
    """Each worker places `rounds` calls. Backchannels are left out, as they should stop nobody."""

    config: CallConfig
    voice_activity_model: str | None = None

    def forecast(self, part: Part) -> Forecast:
        whole = check_calls(self._live_plan(part, spare=1), needs_keys=False)[0].forecasts()[0]
        if self.duration_s is None:
            return whole
        share = part.workers * self.duration_s / whole.audio_s
        return replace(
            whole,
            requests=max(part.workers, round(share * whole.requests)),
            audio_s=share * whole.audio_s,
            usage=Usage(**{name: share * count for name, count in vars(whole.usage).items()}),
            pacing_s=self.duration_s,
            cost_by_minute=share * whole.cost_by_minute,
        )

    async def measure(self, part: Part, limiters: Limiters, run: Run) -> Measures:
        live = self._live_plan(part, spare=_SPARE_WORK)
        async with open_live_pipeline(live, limiters=limiters) as pipeline:
            calling = pipeline.agent_runs[0].calling
            assert calling is not None
            calling.placing.checked.dials.sort(key=lambda dial: dial.epoch)  # for an even mix
            await run(watched := _Watched(pipeline, calling.calls, self.duration_s))
        rows = read_rows(CutInRow, calling.calls.file.path)[0].values()
        landed = [row for row in rows if row.reaction != "missed"]
        times_s: dict[Metric, list[float]] = {
            # An agent that never fell quiet took at least as long as we listened.
            "stop": [
                (r.until_s or 0) - r.cut_at_s if r.stop_s is None else r.stop_s for r in landed
            ],
            "response_gap": [r.response_gap_s for r in landed if r.response_gap_s is not None],
        }
        measures = watched.measures(times_s, 0, calling.placing.lateness.percentile(0.99))
        return replace(measures, mute=sum(r.mute for r in rows), missed=len(rows) - len(landed))

    def _live_plan(self, part: Part, spare: int) -> LivePlan:
        real = Selection(types=tuple(each for each in INTERRUPTION_TYPES if each != BACKCHANNEL))
        takes_history = create_live_agent(self.config, needs_key=False).takes_history
        calls = self._wanted(part, _SHORT_CALL_S, spare)
        longest = max(len(each.samples) for each in self.dataset.conversations)
        plan = self._plan_of(self.config, part, max(calls * longest, part.fewest_replies), real)
        tasks = plan.tasks()

        def calls_for(rows: int) -> int:
            return len(plan_dials(self.dataset, tasks[:rows], with_history=takes_history))

        rows = bisect.bisect_left(range(len(tasks)), calls, part.fewest_replies, key=calls_for)
        return LivePlan(replace(plan, limit=rows), voice_activity_model=self.voice_activity_model)


class _Watched:
    """A pipeline whose loop is watched for lag, and which is stopped when its time is up."""

    def __init__(self, pipeline: Runnable, calls: PaidCalls, duration_s: float | None) -> None:
        self.limiters, self.progress = pipeline.limiters, pipeline.progress
        self.is_paced = pipeline.is_paced
        self._pipeline, self._calls, self._duration_s = pipeline, calls, duration_s
        self._lags: list[float] = []
        self._started = self._seconds = 0.0
        self.done = 0  # in that time; later replies would flatter or dilute the rate

    async def run(self) -> None:
        self._started = anyio.current_time()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_loop)
            await self._pipeline.run()
            tasks.cancel_scope.cancel()
        self._count()

    async def _watch_loop(self) -> None:
        while True:
            due = anyio.current_time() + _LAG_PROBE_S
            await anyio.sleep_until(due)
            self._lags.append(anyio.current_time() - due)
            if self._duration_s is not None and due >= self._started + self._duration_s:
                self._count()
                self.limiters.halt.set(_TIME_IS_UP)

    def _count(self) -> None:
        if not self._seconds:
            self._seconds = anyio.current_time() - self._started
            self.done = self._calls.progress.done

    def measures(
        self, times_s: dict[Metric, list[float]], audio_s: float, late_s: float | None
    ) -> Measures:
        progress, limiter = self._calls.progress, self._calls.limiter
        used, ran_out = limiter.statistics, limiter.halt.reason == _TIME_IS_UP
        has_quota = any(vars(limiter.quota.limits).values())
        waited = used.quota_wait_s > _MOST_QUOTA_WAIT * limiter.slots * self._seconds
        return Measures(
            replies=self.done,
            missing=len(progress.missing) if ran_out else progress.planned - progress.done,
            seconds=self._seconds,
            audio_s=audio_s,
            times_s=times_s,
            refusals=used.throttled,
            errors=used.failed,
            chunk_late_p99_s=late_s,
            loop_lag_p99_s=percentile(self._lags, 0.99),
            held_back=has_quota and waited,
            cost=self._calls.account.counted_against_cap,
            simulated=progress.simulated,
            stopped=None if ran_out else limiter.halt.reason,
        )
