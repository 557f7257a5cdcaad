"""Runs a plan for a command: the display, Ctrl-C, and the exit status."""

from __future__ import annotations

import gc
import logging
import signal
import sys

import anyio
import typer

from ihbench_async.cli.account import print_forecast, print_outcomes
from ihbench_async.cli.display import NoticeHandler, show_progress
from ihbench_async.cli.options import Exit, RunFlags
from ihbench_async.engine.forecast import forecast
from ihbench_async.engine.outcome import Outcome
from ihbench_async.engine.pipeline import Pipeline, open_pipeline
from ihbench_async.engine.plan import Plan
from ihbench_async.engine.preflight import preflight
from ihbench_async.report.terminal import console

_GRACE_S = 10
_INTERRUPTED = "interrupted"

log = logging.getLogger(__name__)


def execute(plan: Plan, options: RunFlags, *, files_are_kept: bool = True) -> None:
    errors = console(stderr=True)
    logging.getLogger("ihbench_async").addHandler(NoticeHandler(errors))
    if options.dry_run:
        print_forecast(forecast(preflight(plan, needs_keys=False)))
        return

    async def run() -> tuple[list[Outcome], bool]:
        async with open_pipeline(plan) as pipeline:
            gc.freeze()  # a full collection over the imported SDKs would make audio late
            interrupted = anyio.Event()
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(_stop_on_signals, pipeline, interrupted, tasks.cancel_scope)
                tasks.start_soon(show_progress, pipeline.progress, errors)
                await pipeline.run()
                tasks.cancel_scope.cancel()
            return pipeline.outcomes(), interrupted.is_set()

    outcomes, interrupted = anyio.run(run)
    print_outcomes(outcomes, files_are_kept=files_are_kept)
    if plan.shard:
        errors.print(f"That was shard {plan.shard}. `ihbench merge` joins the shards.")
    if interrupted and any(outcome.missing for outcome in outcomes):
        raise typer.Exit(Exit.INTERRUPTED)
    if any(len(outcome.missing) > options.allow_missing for outcome in outcomes):
        raise typer.Exit(Exit.INCOMPLETE)


async def _stop_on_signals(
    pipeline: Pipeline, interrupted: anyio.Event, everything: anyio.CancelScope
) -> None:
    if sys.platform == "win32":
        return  # it has no signal receiver; Ctrl-C cancels, and what is stored is safe
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        await anext(signals)
        interrupted.set()
        pipeline.halt.set(_INTERRUPTED)
        log.warning("Stopping. Calls in flight get %d s to finish; Ctrl-C quits now.", _GRACE_S)
        with anyio.move_on_after(_GRACE_S):
            await anext(signals)
        everything.cancel()
