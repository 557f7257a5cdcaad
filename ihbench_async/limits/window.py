"""Concurrency that adapts to refusals, as TCP's congestion window does.

A cap on calls in flight is not enough: against a tight quota even one call at a time is too many.
So the size is a real number, and it also spaces the starts: a size of 0.5 means one start for
every two call durations.
"""

from __future__ import annotations

import math

import anyio

from ihbench_async.limits.signal import Signal

_SMALLEST = 1 / 32
_GROWTH = 0.0125  # per success; with _SHRINK, about one refusal in 18 calls at the limit
_SHRINK = 0.8
_SHRINK_FAR_ABOVE_LIMIT = 0.5
_SUCCESSES_NEAR_LIMIT = 2


class Window:
    """Unlimited until the first refusal."""

    def __init__(self) -> None:
        self.size = math.inf
        self._in_use = 0
        self._peak = 0
        self._successes = 0
        self._shrinks = 0
        self._typical_s = 0.0
        self._last_start = -math.inf
        self._changed = Signal()

    def has_room(self) -> bool:
        return self._in_use < self.size

    async def wait_for_room(self) -> None:
        await self._changed.wait_until(self.has_room)

    def next_start(self) -> float:
        return self._last_start + self._typical_s / self.size

    def enter(self) -> int:
        """Returns a ticket for `refused`."""
        self._in_use += 1
        self._peak = max(self._peak, self._in_use)
        self._last_start = anyio.current_time()
        return self._shrinks

    def leave(self) -> None:
        self._in_use -= 1
        self._changed.notify()

    def succeeded(self, seconds: float = 0.0) -> None:
        self._successes += 1
        self._typical_s += (seconds - self._typical_s) * (0.1 if self._typical_s else 1)
        self.size *= 1 + _GROWTH
        self._changed.notify()

    def refused(self, ticket: int) -> bool:
        """Shrinks once per burst of refusals, and says whether this one began a burst."""
        if ticket != self._shrinks:
            return False
        near_limit = self._successes >= _SUCCESSES_NEAR_LIMIT
        factor = _SHRINK if near_limit else _SHRINK_FAR_ABOVE_LIMIT
        self.size = max(_SMALLEST, min(self.size, max(self._peak, 1)) * factor)
        self._peak = self._successes = 0
        self._shrinks += 1
        return True
