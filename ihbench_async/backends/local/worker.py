"""Runs a model's batches off the event loop, and contains what goes wrong in them."""

from __future__ import annotations

import logging
import sys
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Generic

import anyio
import anyio.to_thread
from anyio.lowlevel import RunVar

from ihbench_async.backends.local.queue import BatchQueue, Job, R, T
from ihbench_async.errors import Fatal, IHBenchError, Rejected

log = logging.getLogger(__name__)

_TURN = RunVar[anyio.Lock]("local models' turn")
_NO_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "alloc_failed")


class Abandoned(Exception):
    """Raised out of a runner once nobody wants its batch."""


class Runner(Generic[T, R]):
    """A loaded model. Every method blocks, and is called in a worker thread."""

    def prepare(self, job: Job[T, R]) -> None:
        """Work on one job alone, which may leave something in `job.state`."""

    def group(self, jobs: Sequence[Job[T, R]]) -> list[list[Job[T, R]]]:
        return [list(jobs)]

    def run(self, jobs: Sequence[Job[T, R]]) -> None:
        """Settles each job as soon as it can, and stops work on one that is no longer wanted."""
        raise NotImplementedError

    def release(self) -> None:
        """Drops caches: memory is short, or a failure may have left them unsound."""


@asynccontextmanager
async def open_worker(
    name: str, load: Callable[[], Runner[T, R]], batch_size: int
) -> AsyncIterator[BatchQueue[T, R]]:
    """A queue in front of a model, which is loaded when the first request comes."""
    queue = BatchQueue[T, R](batch_size)
    failure = None
    async with anyio.create_task_group() as serving:
        serving.start_soon(queue.serve, _Worker(name, load, batch_size).work, _turn())
        try:
            yield queue
        except Exception as error:
            failure = error  # or the task group would wrap the caller's own error
        serving.cancel_scope.cancel()
    if failure is not None:
        raise failure


def _turn() -> anyio.Lock:
    """Local models take turns: each uses every core, and loading one is not thread-safe."""
    if _TURN.get(None) is None:
        _TURN.set(anyio.Lock())
    return _TURN.get()


class _Worker(Generic[T, R]):
    def __init__(self, name: str, load: Callable[[], Runner[T, R]], batch_size: int) -> None:
        self._name = name
        self._load = load
        self._runner: Runner[T, R] | None = None
        self._load_failure: str | None = None
        self._most_rows = batch_size

    async def work(self, jobs: list[Job[T, R]]) -> None:
        if self._runner is None and self._load_failure is None:
            try:
                self._runner = await anyio.to_thread.run_sync(self._load, abandon_on_cancel=True)
            except Exception as error:
                log.debug("%s did not load", self._name, exc_info=True)
                self._load_failure = f"could not load {self._name}: {_describe(error)}"
        if self._runner is None:
            for job in jobs:
                job.settle(Fatal(str(self._load_failure)))
        else:
            await anyio.to_thread.run_sync(self._work_through, self._runner, jobs)

    def _work_through(self, runner: Runner[T, R], jobs: list[Job[T, R]]) -> None:
        for job in jobs:
            self._prepare(runner, job)
        pending = runner.group([job for job in jobs if job.wanted])
        while pending:
            batch = [job for job in pending.pop(0) if job.wanted]
            if len(batch) > self._most_rows:
                pending[:0] = [batch[: self._most_rows], batch[self._most_rows :]]
            elif batch:
                pending[:0] = self._run(runner, batch)

    def _prepare(self, runner: Runner[T, R], job: Job[T, R]) -> None:
        failure = _failure_of(lambda: runner.prepare(job)) if job.wanted else None
        if failure and _is_out_of_memory(failure):
            _release(runner)
            failure = _failure_of(lambda: runner.prepare(job))
        if failure:
            job.settle(Rejected(failure))

    def _run(self, runner: Runner[T, R], batch: list[Job[T, R]]) -> list[list[Job[T, R]]]:
        """Returns the batches that are to be tried in place of this one."""
        failure = _failure_of(lambda: runner.run(batch))
        if failure is None:
            # One long conversation must not keep the rest of the run at a small size.
            self._most_rows += len(batch) == self._most_rows
            return []
        _release(runner)
        if len(batch) == 1:
            batch[0].settle(Rejected(failure))
            return []
        half = (len(batch) + 1) // 2
        if _is_out_of_memory(failure):
            self._most_rows = half
            log.warning("%s: out of memory; going on with batches of %d", self._name, half)
        return [batch[:half], batch[half:]]


def _failure_of(action: Callable[[], None]) -> str | None:
    """In words, since an exception's traceback would keep the batch's tensors alive."""
    try:
        action()
    except Abandoned:
        return None
    except Exception as error:
        log.debug("a local model failed", exc_info=True)
        return "out of memory" if isinstance(error, MemoryError) else _describe(error)
    return None


def _describe(error: Exception) -> str:
    message = " ".join(str(error).split())
    return message if isinstance(error, IHBenchError) else f"{type(error).__name__}: {message}"


def _is_out_of_memory(failure: str) -> bool:
    return any(words in failure.lower() for words in _NO_MEMORY)


def _release(runner: Runner[T, R]) -> None:
    runner.release()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        _failure_of(torch.cuda.empty_cache)  # which fails too, on a broken device
