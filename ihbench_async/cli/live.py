"""Runs a plan of live calls for a command: Ctrl-C, progress, the scores and the exit status."""

from __future__ import annotations

import anyio

from ihbench_async.cli.execution import exit_with_status, prepare_process, progress_and_ctrl_c
from ihbench_async.cli.messages import print_forecast, print_outcomes
from ihbench_async.cli.options import RunFlags
from ihbench_async.cli.process import tuned_for_streaming
from ihbench_async.engine.live.pipeline import LivePipeline, open_live_pipeline
from ihbench_async.planning.live import check_calls
from ihbench_async.planning.plan import Plan
from ihbench_async.report.terminal import print_live_scores


def execute_calls(plan: Plan, options: RunFlags, *, files_are_kept: bool = True) -> None:
    errors = prepare_process()
    if options.dry_run:
        checked = check_calls(plan, needs_keys=False)
        print_forecast([each.forecast() for each in checked], of_calls=True)
        return

    async def run() -> tuple[LivePipeline, bool]:
        async with open_live_pipeline(plan) as pipeline:
            with tuned_for_streaming(paced=True):
                halt = pipeline.limiters.halt
                async with progress_and_ctrl_c(halt, pipeline.progress, errors) as interrupted:
                    await pipeline.run()
            return pipeline, interrupted.is_set()

    pipeline, interrupted = anyio.run(run)
    outcomes = pipeline.outcomes()
    if summaries := {each.name: each.summary for each in outcomes if each.summary}:
        print_live_scores(summaries)
    late = [each.calling.lateness.percentile(0.99) for each in pipeline.agent_runs]
    if late_s := max(filter(None, late), default=None):
        errors.print(f"\nOur clock was {1000 * late_s:.1f} ms late at p99.")
    idle = {job.name for job in pipeline.progress if job.only_reused}
    print_outcomes(outcomes, files_are_kept=files_are_kept, overwrote=plan.overwrite, idle=idle)
    exit_with_status(plan, options, outcomes, interrupted, pipeline.limiters.storage_failure)
