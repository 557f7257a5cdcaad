"""One provider's allowance for one model on one key, shared by all that draw on it."""

from __future__ import annotations

import math
import random
from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import RunVar

from ihbench_async.limits.meter import Meter
from ihbench_async.limits.window import Window

_FIRST_PAUSE_S = 2.0  # doubles, so that the default six attempts outlast a per-minute limit
_LONGEST_PAUSE_S = 60.0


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
