"""Runs live calls or their review for a command: Ctrl-C, progress, scores and the exit status."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path

import anyio
from rich.console import Console

from ihbench_async.analysis.live_scores import summarize_live_runs
from ihbench_async.authoring.adaptive.script import AdaptiveScript
from ihbench_async.cli.execution import exit_with_status, prepare_process, progress_and_ctrl_c
from ihbench_async.cli.messages import print_forecast, print_outcomes
from ihbench_async.cli.options import JudgeFlags, RunFlags
from ihbench_async.cli.process import tuned_for_streaming
from ihbench_async.config.loading import load_transcriber
from ihbench_async.engine.live.pipeline import (
    LivePipeline,
    open_live_pipeline,
    open_review_pipeline,
)
from ihbench_async.engine.live.script import DatasetScript
from ihbench_async.errors import UsageError
from ihbench_async.planning.live import LivePlan, check_calls
from ihbench_async.planning.plan import Shard
from ihbench_async.planning.review import ReviewPlan, check_review, stored_calls
from ihbench_async.report.terminal import print_live_scores
from ihbench_async.store.live_run import read_calls


def execute_calls(live: LivePlan, options: RunFlags, *, files_are_kept: bool = True) -> None:
    errors = prepare_process()
    if options.dry_run:
        checked = check_calls(live, needs_keys=False)
        print_forecast([f for each in checked for f in each.forecasts()], of_calls=True)
        return
    run_live(
        open_live_pipeline(live, AdaptiveScript if live.caller else DatasetScript),
        errors,
        shard=live.plan.shard,
        allow_missing=options.allow_missing,
        overwrote=options.overwrite,
        files_are_kept=files_are_kept,
    )


def judge_calls(
    calls: Path,
    results: Path,
    judging: JudgeFlags,
    transcriber: str | None,
    voice_activity_model: str | None,
    options: RunFlags,
) -> None:
    errors = prepare_process()
    if judging.both_orders or options.protocol != "default":
        raise UsageError("--both-orders and --protocol are about TF, which live calls don't have")
    plan = ReviewPlan(
        transcriber=load_transcriber(transcriber) if transcriber else None,
        judge=judging.load(),
        judge_prompts=judging.judge_prompts,
        results=results,
        overwrite=options.overwrite,
    )
    load = partial(stored_calls, calls, options.for_plan(live=True)["selection"], options.limit)
    if options.dry_run:
        stored, keys = load()
        print_forecast(check_review(plan, stored, needs_keys=False).forecast(keys))
        return
    run_live(
        open_review_pipeline(
            calls,
            load,
            plan,
            voice_activity=voice_activity_model,
            max_cost=options.max_cost,
            trace=options.trace,
        ),
        errors,
        allow_missing=options.allow_missing,
        overwrote=options.overwrite,
    )


def run_live(
    opening: AbstractAsyncContextManager[LivePipeline],
    errors: Console,
    *,
    shard: Shard | None = None,
    allow_missing: int = 0,
    overwrote: bool = False,
    files_are_kept: bool = True,
) -> None:
    async def run() -> tuple[LivePipeline, bool]:
        async with opening as pipeline:
            with tuned_for_streaming(paced=True):
                halt = pipeline.limiters.halt
                async with progress_and_ctrl_c(halt, pipeline.progress, errors) as interrupted:
                    await pipeline.run()
            return pipeline, interrupted.is_set()

    pipeline, interrupted = anyio.run(run)
    outcomes = pipeline.outcomes()
    if summaries := {each.name: each.summary for each in outcomes if each.summary}:
        if len(summaries) > 1:  # only the files show whether the runs can be compared
            summaries = summarize_live_runs(
                {
                    each.name: read_calls(each.calls, each.results)
                    for each in outcomes
                    if each.summary
                }
            )
        print_live_scores(summaries)
    clocks = [each.calling.placing.lateness for each in pipeline.agent_runs if each.calling]
    if late_s := max(filter(None, (each.percentile(0.99) for each in clocks)), default=None):
        errors.print(f"\nOur clock was {1000 * late_s:.1f} ms late at p99.")
    idle = {job.name for job in pipeline.progress if job.only_reused}
    print_outcomes(outcomes, files_are_kept=files_are_kept, overwrote=overwrote, idle=idle)
    exit_with_status(shard, allow_missing, outcomes, interrupted, pipeline.limiters.storage_failure)
