"""An endpoint under load: the ordinary pipeline at one concurrency, with its own delays watched."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import anyio

from ihbench_async.audio.pacing import percentile
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.model import Dataset
from ihbench_async.engine.pipeline import Pipeline, open_pipeline
from ihbench_async.engine.replay.inference import ReplyStage
from ihbench_async.planning.plan import Job, Plan
from ihbench_async.store.rows import ResponseRow, read_rows

Metric = Literal["first_token", "completion"]

_FEWEST_REPLIES = 10
_LAG_PROBE_S = 0.01
_MOST_OWN_DELAY_S = 0.010  # at p99; beyond it, the figures say as much about us as the endpoint


@dataclass(frozen=True)
class Latency:
    p50: float
    p95: float
    p99: float


@dataclass(frozen=True, kw_only=True)
class Level:
    concurrency: int
    replies: int
    missing: int
    seconds: float
    replies_per_s: float
    audio_s_per_s: float  # of the requests' contexts
    first_token_s: Latency | None
    completion_s: Latency | None
    refusals: int
    errors: int
    chunk_late_p99_s: float | None
    loop_lag_p99_s: float | None
    harness_late: bool
    simulated: bool
    stopped: str | None

    def meets(self, slo_s: float, metric: Metric) -> bool | None:
        """None where nothing can be said: we were late, or the backend has no such time."""
        if self.refusals or self.errors or self.missing:
            return False
        latency = self.first_token_s if metric == "first_token" else self.completion_s
        if latency is None or self.harness_late:
            return None
        return latency.p95 <= slo_s


def highest_meeting(levels: Sequence[Level], slo_s: float, metric: Metric) -> int | None:
    """The highest level that meets the objective with no failing level below it."""
    highest = None
    for level in sorted(levels, key=lambda level: level.concurrency):
        if (met := level.meets(slo_s, metric)) is False:
            break
        highest = level.concurrency if met else highest
    return highest


def level_plan(
    config: ModelConfig, dataset: Dataset, level: int, rounds: int, folder: Path
) -> Plan:
    replies = max(level * rounds, _FEWEST_REPLIES)
    session = config.session or (None if config.pace == "conversation" else "sample")
    model = config.model_copy(update={"max_workers": level, "session": session})
    job = Job(name=f"{config.name} x{level}", model=model, responses=folder / f"{level}.jsonl")
    epochs = math.ceil(replies / len(dataset.samples))
    return Plan(dataset=dataset, jobs=(job,), epochs=epochs, limit=replies, overwrite=True)


async def measure_level(plan: Plan, run: Callable[[Pipeline], Awaitable[object]]) -> Level:
    lags: list[float] = []
    async with open_pipeline(plan) as pipeline:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(_watch_loop, lags)
            await run(pipeline)
            tasks.cancel_scope.cancel()
        inference = pipeline.job_runs[0].inference
        assert inference is not None
        return _level(plan, inference, pipeline.wall_s, percentile(lags, 0.99))


async def _watch_loop(lags: list[float]) -> None:
    while True:
        due = anyio.current_time() + _LAG_PROBE_S
        await anyio.sleep_until(due)
        lags.append(anyio.current_time() - due)


def _level(plan: Plan, inference: ReplyStage, wall_s: float, lag_s: float | None) -> Level:
    rows = list(read_rows(ResponseRow, inference.calls.file.path)[0].values())
    samples = {sample.id: sample for sample in plan.dataset.samples}
    audio_s = sum(inference.context.audio_seconds(samples[row.sample_id]) for row in rows)
    late_s, used = inference.streaming.chunk_late_s(0.99), inference.calls.limiter.statistics
    return Level(
        concurrency=inference.calls.limiter.slots,
        replies=len(rows),
        missing=inference.calls.progress.planned - len(rows),
        seconds=wall_s,
        replies_per_s=len(rows) / wall_s,
        audio_s_per_s=audio_s / wall_s,
        first_token_s=_latency(rows, "first_token_s"),
        completion_s=_latency(rows, "reply_s"),
        refusals=used.throttled,
        errors=used.failed,
        chunk_late_p99_s=late_s,
        loop_lag_p99_s=lag_s,
        harness_late=max(late_s or 0, lag_s or 0) > _MOST_OWN_DELAY_S,
        simulated=inference.calls.progress.simulated,
        stopped=inference.calls.limiter.halt.reason,
    )


def _latency(rows: list[ResponseRow], field: str) -> Latency | None:
    seconds = [took for row in rows if row.timing and (took := row.timing[field]) is not None]
    found = [percentile(seconds, share) for share in (0.5, 0.95, 0.99)]
    return Latency(*(each or 0 for each in found)) if seconds else None
