"""What a command does round its work and a library may not: Ctrl-C, notices, process limits."""

from __future__ import annotations

import logging
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from rich.console import Console

from ihbench_async.cli.display import NoticeHandler, show_progress
from ihbench_async.cli.memory import tuned_for_streaming
from ihbench_async.engine.pipeline import Pipeline
from ihbench_async.engine.progress import JobProgress
from ihbench_async.limits.halt import Halt
from ihbench_async.report.terminal import console

INTERRUPTED = "interrupted"

_GRACE_S = 10
_OPEN_FILES = 10_240

log = logging.getLogger(__name__)


def prepare_process() -> Console:
    """Returns the console for stderr."""
    errors = console(stderr=True)
    logging.getLogger("ihbench_async").addHandler(NoticeHandler(errors))
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):  # the usual 1,024 or 256 is too few for many sockets
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _OPEN_FILES)), hard))
    return errors


async def run_attended(pipeline: Pipeline, errors: Console) -> bool:
    """Says whether it was interrupted."""
    paced = any(
        lane.inference and lane.inference.backend.config.pace != "none" for lane in pipeline.lanes
    )
    with tuned_for_streaming(paced=paced):
        async with attended(pipeline.halt, pipeline.progress, errors) as interrupted:
            await pipeline.run()
    return interrupted.is_set()


@asynccontextmanager
async def attended(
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
