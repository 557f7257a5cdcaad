"""What a command does round its work and a library may not: Ctrl-C, notices, process limits."""

from __future__ import annotations

import ctypes
import gc
import logging
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from rich.console import Console

from ihbench_async.cli.display import NoticeHandler, show_progress
from ihbench_async.engine.pipeline import Pipeline
from ihbench_async.engine.progress import JobProgress
from ihbench_async.limits.halt import Halt
from ihbench_async.report.terminal import console

INTERRUPTED = "interrupted"

_GRACE_S = 10
# Collecting old objects stops every stream for up to half a second, so it must be rare.
_RARE_OLD_COLLECTIONS = (700, 2000, 1)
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
    gc.freeze()  # or every full collection would walk the imported SDKs
    if any(
        lane.inference and lane.inference.backend.config.pace != "none" for lane in pipeline.lanes
    ):
        gc.set_threshold(*_RARE_OLD_COLLECTIONS)
    async with attended(pipeline.halt, pipeline.progress, errors) as interrupted:
        await pipeline.run()
    _return_freed_memory()
    return interrupted.is_set()


def _return_freed_memory() -> None:
    """glibc keeps what the audio took, and the rows that are read next can't use it."""
    if sys.platform == "linux":
        with suppress(AttributeError):
            ctypes.CDLL(None).malloc_trim(0)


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
