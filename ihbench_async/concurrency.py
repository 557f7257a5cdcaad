"""Waiting, deadlines, and stopping without losing paid work.

Cancelling everything would throw away replies that are already paid for. So only the waits that
cost nothing (pacing, queues, back-off) watch a `Halt`; calls in flight finish and are stored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from ihbench_async.errors import Transient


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


@contextmanager
def deadline(
    seconds: float, phase: str, failure: type[Transient] = Transient
) -> Iterator[anyio.CancelScope]:
    with anyio.move_on_after(seconds) as scope:
        yield scope
    if scope.cancelled_caught:
        raise failure(f"timed out after {seconds:g} s while {phase}")
