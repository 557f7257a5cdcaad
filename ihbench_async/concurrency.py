"""Waiting, deadlines, and stopping without losing paid work.

Cancelling everything would throw away replies that are already paid for. So only the waits that
cost nothing (pacing, queues, back-off) watch a `Halt`; calls in flight finish and are stored.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import anyio

from ihbench_async.errors import ProviderError, TimedOut, Transient

T = TypeVar("T")

_STEP_S = 1.0


class Notifier:
    """A condition variable whose `notify` needs no lock, so that sync code can call it."""

    def __init__(self) -> None:
        self._changed: anyio.Event | None = None

    def notify(self) -> None:
        if self._changed is not None:
            self._changed.set()
            self._changed = None

    async def wait_until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._changed = self._changed or anyio.Event()
            await self._changed.wait()


class Halted(Exception):
    """Raised out of a watched wait once work has been stopped."""


class Halt:
    """Stops one scope of work (a run, a key, a model) and the scopes under it."""

    def __init__(self) -> None:
        self.reason: str | None = None
        self._children: list[Halt] = []
        self._waits: set[anyio.CancelScope] = set()

    def child(self) -> Halt:
        child = Halt()
        child.reason = self.reason
        self._children.append(child)
        return child

    def set(self, reason: str) -> None:
        """The first reason stands."""
        self.reason = self.reason or reason
        for wait in self._waits:
            wait.cancel()
        for child in self._children:
            child.set(reason)

    @contextmanager
    def watch(self) -> Iterator[None]:
        if self.reason is None:
            with anyio.CancelScope() as wait:
                self._waits.add(wait)
                try:
                    yield
                finally:
                    self._waits.remove(wait)
        if self.reason is not None:
            raise Halted(self.reason)


class TimeLimit:
    """Cancels its scope once the process has run for so many seconds.

    A plain timer fires the moment that a stopped process goes on, before the answers that lie in
    its sockets are read. So time is counted in short steps, and a step that ends late is repeated.
    """

    def __init__(self, seconds: float) -> None:
        self.scope = anyio.CancelScope()
        self.left_s = seconds
        self._loop = asyncio.get_running_loop()
        self._repeated = False
        self._start_step()

    def _start_step(self) -> None:
        step_s = min(self.left_s, _STEP_S)
        self.timer = self._loop.call_later(step_s, self._end_step, step_s)

    def _end_step(self, step_s: float) -> None:
        # Never twice in a row, or a loop that is always late would have no deadlines.
        self._repeated = not self._repeated and self._loop.time() - self.timer.when() > _STEP_S
        self.left_s -= 0 if self._repeated else step_s
        if self.left_s > 0:
            self._start_step()
        else:
            self.scope.cancel()


@contextmanager
def time_limit(seconds: float) -> Iterator[TimeLimit]:
    limit = TimeLimit(seconds)
    try:
        with limit.scope:
            yield limit
    finally:
        limit.timer.cancel()


@contextmanager
def deadline(
    seconds: float, phase: str, failure: type[Transient] = TimedOut
) -> Iterator[TimeLimit]:
    """Once it has passed, nothing that the block does counts: it may have swallowed the cancel."""
    with time_limit(seconds) as limit:
        try:
            yield limit
        except Exception:
            if not limit.scope.cancel_called:
                raise
    if limit.scope.cancel_called:
        raise failure(f"timed out after {seconds:g} s while {phase}")


async def gather(calls: Iterable[Callable[[], Awaitable[T]]]) -> list[T | ProviderError | Halted]:
    """Runs paid calls side by side. A failure is a result, so that it cancels none of the rest."""
    results: dict[int, T | ProviderError | Halted] = {}

    async def run(index: int, call: Callable[[], Awaitable[T]]) -> None:
        try:
            results[index] = await call()
        except (ProviderError, Halted) as failure:
            results[index] = failure

    async with anyio.create_task_group() as tasks:
        for index, call in enumerate(calls):
            tasks.start_soon(run, index, call)
    return [results[index] for index in sorted(results)]
