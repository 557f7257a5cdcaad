"""Runs a plan for a command: Ctrl-C, progress, the scores, the report and the exit status."""

from __future__ import annotations

import logging
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import typer
from rich.console import Console

from ihbench_async.cli.messages import print_forecast, print_outcomes, print_scores_of, print_time
from ihbench_async.cli.options import Exit, RunFlags
from ihbench_async.cli.process import tuned_for_streaming
from ihbench_async.cli.progress import NoticeHandler, show_progress
from ihbench_async.cli.terminal import detach_from_terminal
from ihbench_async.concurrency import Halt
from ihbench_async.engine.pipeline import Pipeline, open_pipeline
from ihbench_async.engine.progress import JobProgress, LiveOutcome, Outcome
from ihbench_async.errors import IHBenchError
from ihbench_async.files.writing import name_of_our_own
from ihbench_async.planning.forecast import forecast
from ihbench_async.planning.plan import Plan, Shard
from ihbench_async.planning.preflight import preflight
from ihbench_async.report.terminal import console

INTERRUPTED = "interrupted"

_GRACE_S = 10
_OPEN_FILES = 10_240

log = logging.getLogger(__name__)

_MOST_PLAYERS = 100  # encoding all 428 clips would take longer than a fast run does


def prepare_process() -> Console:
    """Returns the console for stderr."""
    detach_from_terminal()
    errors = console(stderr=True)
    logging.getLogger("ihbench_async").addHandler(NoticeHandler(errors))
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # the usual 1,024 or 256 is too few for many sockets
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    return errors


async def run_with_progress(pipeline: Pipeline, errors: Console) -> bool:
    """Says whether it was interrupted."""
    paced = any(
        job_run.inference and job_run.inference.backend.config.pace != "none"
        for job_run in pipeline.job_runs
    )
    with tuned_for_streaming(paced=paced):
        async with progress_and_ctrl_c(
            pipeline.limiters.halt, pipeline.progress, errors
        ) as interrupted:
            await pipeline.run()
    return interrupted.is_set()


@asynccontextmanager
async def progress_and_ctrl_c(
    halt: Halt, progress: Sequence[JobProgress], errors: Console
) -> AsyncIterator[anyio.Event]:
    """Shows progress and handles Ctrl-C, which sets the event."""
    interrupted = anyio.Event()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(_stop_on_signals, halt, interrupted, tasks.cancel_scope)
        tasks.start_soon(show_progress, progress, errors)
        yield interrupted
        tasks.cancel_scope.cancel()


async def _stop_on_signals(
    halt: Halt, interrupted: anyio.Event, everything: anyio.CancelScope
) -> None:
    if sys.platform == "win32":
        return  # it has no signal receiver; Ctrl-C cancels, and what is stored is safe
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
        interrupted.set()
        halt.set(INTERRUPTED)
        log.warning("Stopping. Calls in flight get %d s to finish; Ctrl-C quits now.", _GRACE_S)
        with anyio.move_on_after(_GRACE_S):
            await anext(signals)
        everything.cancel()


def execute(
    plan: Plan, options: RunFlags, *, report: Path | None = None, files_are_kept: bool = True
) -> None:
    errors = prepare_process()
    if options.dry_run:
        print_forecast(forecast(preflight(plan, needs_keys=False)))
        return

    async def run() -> tuple[Pipeline, list[Outcome], bool]:
        async with open_pipeline(plan) as pipeline:
            interrupted = await run_with_progress(pipeline, errors)
            return pipeline, pipeline.outcomes(), interrupted

    pipeline, outcomes, interrupted = anyio.run(run)
    time_account, storage_failure = pipeline.time_account(), pipeline.limiters.storage_failure
    idle = {job.name for job in pipeline.progress if job.only_reused}
    del pipeline  # it holds every stored row, and the report reads them again
    print_scores_of(outcomes)
    print_time(time_account)
    if report and not (interrupted or plan.shard):
        write_report_of(plan, outcomes, report, errors)
    print_outcomes(outcomes, files_are_kept=files_are_kept, overwrote=plan.overwrite, idle=idle)
    exit_with_status(plan.shard, options.allow_missing, outcomes, interrupted, storage_failure)


def exit_with_status(
    shard: Shard | None,
    allow_missing: int,
    outcomes: Sequence[Outcome | LiveOutcome],
    interrupted: bool,
    storage_failure: str | None,
) -> None:
    if shard:
        said = f"That was shard {shard}. `ihbench merge` joins the shards."
        console(stderr=True).print(said)
    if interrupted and any(outcome.missing for outcome in outcomes):
        raise typer.Exit(Exit.INTERRUPTED)
    if storage_failure or any(len(outcome.missing) > allow_missing for outcome in outcomes):
        raise typer.Exit(Exit.INCOMPLETE)


def write_report_of(plan: Plan, outcomes: list[Outcome], path: Path, errors: Console) -> None:
    from ihbench_async.report.page import SIGNATURE, write_report

    judged = [each.results for each in outcomes if each.results and each.summary and each.summary.n]
    if not judged:
        return
    listened = any(job.model and not job.model.text_only for job in plan.jobs)
    with_audio = listened and len({task.sample.id for task in plan.tasks()}) <= _MOST_PLAYERS
    path = name_of_our_own(path, SIGNATURE)
    try:
        write_report(judged, path, plan.dataset, with_audio=with_audio)
    except IHBenchError as error:
        log.warning("The report was not written: %s", error)
        return
    hint = " (`ihbench report` adds the audio)" if listened and not with_audio else ""
    errors.print(f"\nReport: {path}{hint}", soft_wrap=True)
