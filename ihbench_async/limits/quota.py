"""One provider's allowance for one model on one key, shared by all that draw on it."""

from __future__ import annotations

import math
import random
from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import anyio
from aiolimiter import AsyncLimiter
from anyio.lowlevel import RunVar

from ihbench_async.concurrency import Notifier

_BURST_S = 0.25
_HEADROOM = 0.985  # the provider's clock sees our requests with network jitter

_GROWTH = 0.0125  # per success; with _SHRINK, about one refusal in 18 calls at the limit
_SHRINK = 0.8  # for the first refusal of a burst
_SHRINK_FURTHER = 0.9  # for each of the others, which were in flight already
_MOST_SHRINK = 0.4  # for a whole burst, or when hardly a call has got through since the last
_FEW_SUCCESSES = 2
_MOST_BARREN_BURSTS = 3
_GAP_IN_WAITS = 4

_FIRST_PAUSE_S = 2.0  # doubles, so that the default six attempts outlast a per-minute limit
_LONGEST_PAUSE_S = 60.0


class Meter:
    """A per-minute limit, spread evenly over the minute. The caller lets in one task at a time.

    A leaky bucket that holds a minute's quota starts empty, so it lets twice the quota through in
    the first minute. One that holds less can't take a large request at all. Here the bucket is
    resized for each request to that request plus a small burst: a request of any size goes out as
    soon as those before it have drained, and the ones after it wait for it in turn.
    """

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


class Window:
    """Concurrency that is unlimited until the first refusal, and then adapts as TCP's window does.

    A cap on calls in flight is not enough: against a tight quota even one call at a time is too
    many. So the size is a real number, and it also spaces the starts: a size of 0.5 means one
    start for every two call durations.
    """

    def __init__(self) -> None:
        self.size = math.inf
        self._in_use = 0
        self._peak = 0
        self._successes = 0
        self._bursts = 0
        self._barren_bursts = 0  # since the last success
        self._size_that_worked = 1.0
        self._floor = 0.0
        self._longest_wait_s = 0.0
        self._typical_s = 0.0
        self._last_start = -math.inf
        self._changed = Notifier()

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
        if self._barren_bursts > _MOST_BARREN_BURSTS:
            # Nothing got through at any size, so the size was not the cause. Don't crawl on.
            self.size = self._size_that_worked * _SHRINK
        self._barren_bursts = 0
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
            if not self._barren_bursts:
                self._size_that_worked = self.size
            self._barren_bursts += 1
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


@dataclass(frozen=True)
class RateLimits:
    """Per minute, as a config states them or a provider reports them."""

    requests: float | None = None
    tokens: float | None = None

    def least_seconds(self, requests: float, tokens: float) -> float | None:
        """How long this much work must take; None if no limit is known."""
        demands = [(requests, self.requests), (tokens, self.tokens)]
        return max((60 * amount / limit for amount, limit in demands if limit), default=None)


class Quota:
    def __init__(self) -> None:
        self.calls = Window()
        self.sockets = Window()
        self.successes = 0
        self._meters: dict[str, Meter] = {}
        self._stated: set[str] = set()
        self._paused_until = -math.inf
        self._next_pause_s = _FIRST_PAUSE_S
        # First come, first served: small requests can't starve a large one.
        self._queue = anyio.Lock(fast_acquire=True)

    def state(self, limits: RateLimits) -> None:
        """Limits from a config. Among several, the lowest holds."""
        for name, limit in vars(limits).items():
            if limit and (name not in self._stated or limit < self._meters[name].per_minute):
                self._meters[name] = Meter(limit)
                self._stated.add(name)

    def learn(self, limits: RateLimits) -> None:
        """Limits from the provider. They never raise a stated one."""
        for name, limit in vars(limits).items():
            known = self._meters[name].per_minute if name in self._meters else math.inf
            if limit and (limit < known or (limit > known and name not in self._stated)):
                self._meters[name] = Meter(limit)

    @property
    def limits(self) -> RateLimits:
        return RateLimits(**{name: meter.per_minute for name, meter in self._meters.items()})

    async def admit_call(self, tokens: float) -> int:
        """Wait for this call's turn. The caller must `calls.leave()` afterwards."""
        async with self._queue:
            for name, amount in (("requests", 1), ("tokens", tokens)):
                if meter := self._meters.get(name):
                    await meter.take(amount)
            return await self._enter(self.calls)

    async def admit_socket(self) -> int:
        """Wait until a socket may be opened. The caller must `sockets.leave()` afterwards."""
        return await self._enter(self.sockets)

    async def _enter(self, window: Window) -> int:
        while True:
            await window.wait_for_room()
            opens_at = max(self._paused_until, window.next_start())
            if opens_at <= anyio.current_time():
                return window.enter()
            await anyio.sleep_until(opens_at)

    def correct_tokens(self, difference: float) -> None:
        if meter := self._meters.get("tokens"):
            meter.correct(difference)

    def call_succeeded(self, seconds: float) -> None:
        self.successes += 1
        self._next_pause_s = _FIRST_PAUSE_S
        self.calls.succeeded(seconds)
        self.sockets.succeeded()

    def refused(self, window: Window, ticket: int, wait_s: float | None) -> None:
        """Pause everyone: for the provider's hint, or else for longer each time."""
        if wait_s is not None:
            # Hints are rounded down, Gemini's to whole seconds.
            pause_s = wait_s + (min(1.0, 0.02 + 0.1 * wait_s) if wait_s % 1 else 1.0)
            window.refused(ticket, pause_s)
            self._pause(pause_s)
        elif window.refused(ticket, self._next_pause_s):
            self._pause(self._next_pause_s * random.uniform(1, 1.2))
            self._next_pause_s = min(self._next_pause_s * 2, _LONGEST_PAUSE_S)

    def _pause(self, seconds: float) -> None:
        self._paused_until = max(self._paused_until, anyio.current_time() + seconds)


_in_use: RunVar[WeakValueDictionary[Hashable, Quota]] = RunVar("quotas")


def shared_quota(scope: Hashable) -> Quota:
    """The same object for everything on this event loop that names the same scope."""
    quotas = _in_use.get(None)
    if quotas is None:
        _in_use.set(quotas := WeakValueDictionary())
    return quotas.setdefault(scope, Quota())
