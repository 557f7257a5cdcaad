"""Gathers callers' requests into batches, and hands each caller its own result.

Taking whatever is there would make the first batch a single request, with all the others waiting
behind it. Waiting for a full batch would stall the end of a run. So a batch leaves when it is
full, when arrivals pause, or when its first request has waited long enough.
"""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from typing import Any, Generic, NoReturn, TypeVar

import anyio
import anyio.from_thread

from ihbench_async.concurrency import Notifier
from ihbench_async.errors import ProviderError

T = TypeVar("T")
R = TypeVar("R")

PAUSE_S = 0.1
LONGEST_WAIT_S = 1.0


class Job(Generic[T, R]):
    """One caller's request. A worker thread may finish it, or fail it."""

    def __init__(self, request: T) -> None:
        self.request = request
        self.state: Any = None  # the runner's; it outlives a batch that fails
        self.wanted = True  # until there is an outcome, or the caller has gone
        self._outcome: R | ProviderError
        self._settled = anyio.Event()
        self._loop_thread = threading.get_ident()

    def settle(self, outcome: R | ProviderError) -> None:
        self._outcome, self.wanted = outcome, False
        if threading.get_ident() == self._loop_thread:
            self._settled.set()
        else:
            anyio.from_thread.run_sync(self._settled.set)

    async def result(self) -> R:
        try:
            await self._settled.wait()
        finally:
            self.wanted = False
        if isinstance(self._outcome, ProviderError):
            raise self._outcome
        return self._outcome


class BatchQueue(Generic[T, R]):
    def __init__(self, batch_size: int) -> None:
        self._batch_size = batch_size
        self._waiting: list[Job[T, R]] = []
        self._arrived = Notifier()

    async def submit(self, request: T) -> R:
        job = Job[T, R](request)
        self._waiting.append(job)
        self._arrived.notify()
        return await job.result()

    async def serve(
        self, work: Callable[[list[Job[T, R]]], Awaitable[None]], turn: anyio.Lock
    ) -> NoReturn:
        """Passes batches to `work`, one at a time, while holding `turn`."""
        while True:
            await self._gather()
            async with turn:
                # Taken only now, since more may have come during the wait for our turn.
                wanted = [job for job in self._waiting if job.wanted]
                batch, self._waiting = wanted[: self._batch_size], wanted[self._batch_size :]
                if batch:
                    await work(batch)

    async def _gather(self) -> None:
        await self._arrived.wait_until(lambda: self._waiting)
        with anyio.move_on_after(LONGEST_WAIT_S):
            while len(self._waiting) < self._batch_size and await self._another_arrives():
                pass

    async def _another_arrives(self) -> bool:
        before = len(self._waiting)
        with anyio.move_on_after(PAUSE_S):
            await self._arrived.wait_until(lambda: len(self._waiting) > before)
        return len(self._waiting) > before
