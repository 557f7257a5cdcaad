"""The cap on what a run may spend."""

from __future__ import annotations

import math

from ihbench_async.concurrency import Halt, Notifier


class Budget:
    """Calls in flight count at their estimate, so that many at once can't overrun the cap."""

    def __init__(self, cap: float | None, halt: Halt) -> None:
        self._cap = math.inf if cap is None else cap
        self._halt = halt
        self._spent = 0.0
        self._reserved = 0.0
        self._calls = 0
        self._settled = Notifier()

    def add_earlier_spending(self, dollars: float) -> None:
        self._spent += dollars

    async def reserve(self, dollars: float) -> None:
        """Halts the run if the call doesn't fit. `settle` must follow either way."""
        await self._settled.wait_until(lambda: self._fits(dollars) or not self._calls)
        if not self._fits(dollars):
            self._halt.set(
                f"the cost cap of ${self._cap:g} is reached (${self._spent:.4f} spent); "
                "raise --max-cost to go on"
            )
        self._reserved += dollars
        self._calls += 1

    def settle(self, reserved: float, spent: float) -> None:
        self._reserved -= reserved
        self._spent += spent
        self._calls -= 1
        self._settled.notify()

    def _fits(self, dollars: float) -> bool:
        return self._spent + self._reserved + dollars <= self._cap
