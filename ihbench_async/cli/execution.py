"""Runs a plan for a command: the scores, the report and the exit status."""

from __future__ import annotations

import logging
from pathlib import Path

import anyio
import typer
from rich.console import Console

from ihbench_async.cli.account import print_forecast, print_outcomes, print_scores_of, print_time
from ihbench_async.cli.attending import prepare_process, run_attended
from ihbench_async.cli.options import Exit, RunFlags
from ihbench_async.engine.forecast import forecast
from ihbench_async.engine.outcome import Outcome
from ihbench_async.engine.pipeline import open_pipeline
from ihbench_async.engine.plan import Plan
from ihbench_async.engine.preflight import preflight
from ihbench_async.engine.time_account import TimeAccount
from ihbench_async.errors import IHBenchError

_MOST_PLAYERS = 100  # encoding all 428 clips would take longer than a fast run does

log = logging.getLogger(__name__)


def execute(
    plan: Plan, options: RunFlags, *, report: Path | None = None, files_are_kept: bool = True
) -> None:
    errors = prepare_process()
    if options.dry_run:
        print_forecast(forecast(preflight(plan, needs_keys=False)))
        return

    async def run() -> tuple[list[Outcome], TimeAccount, bool]:
        async with open_pipeline(plan) as pipeline:
            interrupted = await run_attended(pipeline, errors)
            outcomes = pipeline.outcomes()
            return outcomes, pipeline.time_account(), interrupted

    outcomes, time_account, interrupted = anyio.run(run)
    print_scores_of(outcomes)
    print_time(time_account)
    if report and not (interrupted or plan.shard):
        _write_report(plan, outcomes, report, errors)
    print_outcomes(outcomes, files_are_kept=files_are_kept, overwrote=plan.overwrite)
    if plan.shard:
        errors.print(f"That was shard {plan.shard}. `ihbench merge` joins the shards.")
    if interrupted and any(outcome.missing for outcome in outcomes):
        raise typer.Exit(Exit.INTERRUPTED)
    if any(len(outcome.missing) > options.allow_missing for outcome in outcomes):
        raise typer.Exit(Exit.INCOMPLETE)


def _write_report(plan: Plan, outcomes: list[Outcome], path: Path, errors: Console) -> None:
    from ihbench_async.report.page import write_report

    judged = [each.results for each in outcomes if each.results and each.summary and each.summary.n]
    if not judged:
        return
    listened = any(job.model and not job.model.text_only for job in plan.jobs)
    with_audio = listened and len({task.sample.id for task in plan.tasks()}) <= _MOST_PLAYERS
    try:
        write_report(judged, path, plan.dataset, with_audio=with_audio)
    except IHBenchError as error:
        log.warning("The report was not written: %s", error)
        return
    hint = " (`ihbench report` adds the audio)" if listened and not with_audio else ""
    errors.print(f"\nReport: {path}{hint}", soft_wrap=True)
