"""A per-minute limit, spread evenly over the minute.

A leaky bucket that holds a minute's quota starts empty, so it lets twice the quota through in the
first minute. One that holds less can't take a large request at all. Here the bucket is resized for
each request to that request plus a small burst: a request of any size goes out as soon as those
before it have drained, and the ones after it wait for it in turn.
"""

from __future__ import annotations

from aiolimiter import AsyncLimiter

_BURST_S = 0.25
_HEADROOM = 0.985  # the provider's clock sees our requests with network jitter


class Meter:
    """Not fair by itself: the caller lets one task in at a time."""

    def __init__(self, per_minute: float) -> None:
        self.per_minute = per_minute
        self._burst = per_minute * _HEADROOM / 60 * _BURST_S
        self._bucket = AsyncLimiter(self._burst, _BURST_S)
        self._owed = 0.0

    async def take(self, amount: float) -> None:
        total = amount + self._owed
        # An underestimate has been used already, so it has to drain before this request goes.
        overdue, due = max(self._owed, 0.0), max(min(amount, total), 0.0)
        self._owed = min(total, 0.0)
        if overdue:
            await self._pour(overdue)
        await self._pour(due)

    def correct(self, difference: float) -> None:
        """Settle the difference between an estimate and the reported use with the next request."""
        self._owed += difference

    async def _pour(self, amount: float) -> None:
        self._bucket.max_rate = self._burst + amount
        await self._bucket.acquire(amount)
