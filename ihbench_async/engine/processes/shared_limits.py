"""A worker's quotas and ledger, which ask the supervisor before each call goes out.

What a worker holds at the supervisor is a lease. It ends when it is released or the worker dies.
"""

from __future__ import annotations

import itertools
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from typing import Any

from ihbench_async.concurrency import Halt, Notifier
from ihbench_async.engine.processes.channel import Channel
from ihbench_async.limits.ledger import Ledger, Totals
from ihbench_async.limits.limiter import Limiters
from ihbench_async.limits.quota import Quota, RateLimits, Window


class Leases:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self._ids = itertools.count()
        self._waiting: dict[int, Notifier] = {}
        self._granted: dict[int, Any] = {}

    async def acquire(self, kind: str, *arguments: object) -> tuple[int, Any]:
        """Returns the lease, and what came with it."""
        id = next(self._ids)
        answered = self._waiting[id] = Notifier()
        self.channel.send("acquire", id, kind, *arguments)
        try:
            await answered.wait_until(lambda: id in self._granted)
        except BaseException:
            self.release(id)
            raise
        finally:
            del self._waiting[id]
            value = self._granted.pop(id, None)
        return id, value

    def grant(self, id: int, value: object) -> None:
        if answered := self._waiting.get(id):
            self._granted[id] = value
            answered.notify()

    def release(self, id: int) -> None:
        self.channel.send("release", id)


class _SharedWindow(Window):
    def __init__(self, leases: Leases) -> None:
        super().__init__()
        self.held: list[int] = []
        self._leases = leases

    def leave(self) -> None:
        self._leases.release(self.held.pop())


class SharedQuota(Quota):
    calls: _SharedWindow
    sockets: _SharedWindow

    def __init__(self, leases: Leases, scope: Hashable) -> None:
        super().__init__()
        self.calls, self.sockets = _SharedWindow(leases), _SharedWindow(leases)
        self._leases, self._scope = leases, scope

    def state(self, limits: RateLimits) -> None:
        super().state(limits)
        self._tell("state", limits)

    def learn(self, limits: RateLimits) -> None:
        super().learn(limits)
        self._tell("learn", limits)

    async def admit_call(self, tokens: float) -> int:
        return await self._admit(self.calls, "calls", tokens)

    async def admit_socket(self) -> int:
        return await self._admit(self.sockets, "sockets", 0)

    async def _admit(self, window: _SharedWindow, kind: str, tokens: float) -> int:
        lease, (ticket, self.successes) = await self._leases.acquire(kind, self._scope, tokens)
        window.held.append(lease)
        return int(ticket)

    def correct_tokens(self, difference: float) -> None:
        self._tell("correct_tokens", difference)

    def call_succeeded(self, seconds: float) -> None:
        self._tell("call_succeeded", seconds)

    def refused(self, window: Window, ticket: int, wait_s: float | None) -> None:
        kind = "calls" if window is self.calls else "sockets"
        self._leases.channel.send("refused", self._scope, kind, ticket, wait_s)

    def _tell(self, method: str, argument: object) -> None:
        self._leases.channel.send("tell_quota", self._scope, method, argument)


class SharedLedger(Ledger):
    def __init__(self, halt: Halt, cap: float | None, leases: Leases) -> None:
        super().__init__(halt, cap)
        self._leases = leases

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Messages keep their order, so the others' totals are up to date when it begins."""
        lease, _ = await self._leases.acquire("turn")
        try:
            yield
        finally:
            self._leases.release(lease)

    def changed(self) -> None:
        if self.cap is not None:
            self._leases.channel.send("count", self.totals)

    def count_others(self, totals: Totals) -> None:
        self._others = totals
        self._released.notify()


class SharedLimiters(Limiters):
    """This worker is number `place` of `count`, which divide each config's slots among them."""

    ledger: SharedLedger

    def __init__(self, max_cost: float | None, leases: Leases, place: int, count: int) -> None:
        super().__init__(max_cost)
        self.ledger = SharedLedger(self.halt, max_cost, leases)
        self._leases, self._place, self._count = leases, place, count

    def _quota_for(self, scope: Hashable) -> Quota:
        return SharedQuota(self._leases, scope)

    def _own_slots(self, slots: int) -> int:
        return max(1, share_of(slots, self._place, self._count))


def share_of(total: int, place: int, count: int) -> int:
    return len(range(place, total, count))
