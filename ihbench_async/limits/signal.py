"""Waiting for shared state to change."""

from __future__ import annotations

from collections.abc import Callable

import anyio


class Signal:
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
