"""Concurrency that adapts to refusals, as TCP's congestion window does.

A cap on calls in flight is not enough: against a tight quota even one call at a time is too many.
So the size is a real number, and it also spaces the starts: a size of 0.5 means one start for
every two call durations.
"""

from __future__ import annotations

import math

import anyio

from ihbench_async.limits.signal import Signal

_GROWTH = 0.0125  # per success; with _SHRINK, about one refusal in 18 calls at the limit
_SHRINK = 0.8  # for the first refusal of a burst
_SHRINK_FURTHER = 0.9  # for each of the others, which were in flight already
_MOST_SHRINK = 0.4  # for a whole burst, or when hardly a call has got through since the last
_FEW_SUCCESSES = 2
_GAP_IN_WAITS = 4


class Window:
    """Unlimited until the first refusal."""

    def __init__(self) -> None:
        self.size = math.inf
        self._in_use = 0
        self._peak = 0
        self._successes = 0
        self._bursts = 0
        self._floor = 0.0
        self._longest_wait_s = 0.0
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
        return self._bursts

    def leave(self) -> None:
        self._in_use -= 1
        self._changed.notify()

    def succeeded(self, seconds: float = 0.0) -> None:
        self._successes += 1
        self._typical_s += (seconds - self._typical_s) * (0.1 if self._typical_s else 1)
        self.size *= 1 + _GROWTH
        self._changed.notify()

    def refused(self, ticket: int, wait_s: float) -> bool:
        """Says whether this refusal began a burst."""
        began_burst = ticket == self._bursts
        self._longest_wait_s = max(self._longest_wait_s, wait_s)
        factor = _SHRINK_FURTHER
        if began_burst:
            self.size = min(self.size, max(self._peak, 1))
            self._floor = max(self._smallest(), self.size * _MOST_SHRINK)
            factor = _SHRINK if self._successes >= _FEW_SUCCESSES else _MOST_SHRINK
            self._peak = self._successes = 0
            self._bursts += 1
        self.size = max(self._floor, self.size * factor)
        return began_burst

    def _smallest(self) -> float:
        """Random refusals must not space calls out far beyond the provider's own waits."""
        longest_gap_s = _GAP_IN_WAITS * self._longest_wait_s
        return min(1.0, self._typical_s / longest_gap_s) if self._typical_s else 1.0
