"""The one retry policy, for models and judges alike."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import tenacity

from ihbench_async.errors import Throttled, Transient
from ihbench_async.limits.halt import Halt
from ihbench_async.limits.quota import Quota

T = TypeVar("T")

_FIRST_BACKOFF_S = 0.5
_LONGEST_BACKOFF_S = 30.0


class _Attempts:
    """Counts the failures that are charged to one piece of work."""

    def __init__(self, allowed: int, quota: Quota) -> None:
        self._allowed = allowed
        self._quota = quota
        self._successes_seen = quota.successes
        self._failures = 0
        self._throttles = 0
        self._throttled = False

    def record(self, state: tenacity.RetryCallState) -> None:
        assert state.outcome is not None
        self._throttled = isinstance(state.outcome.exception(), Throttled)
        if self._quota.successes > self._successes_seen:
            self._successes_seen = self._quota.successes
            self._throttles = 0  # others are getting through, so its turn will come
        elif self._throttled:
            self._throttles += 1
        self._failures += not self._throttled

    def spent(self, _: tenacity.RetryCallState) -> bool:
        return self._failures + self._throttles >= self._allowed

    def backoff_s(self, _: tenacity.RetryCallState) -> float:
        if self._throttled:
            return 0  # the quota is paused, and spaces out those who wait on it
        longest = min(_LONGEST_BACKOFF_S, _FIRST_BACKOFF_S * 2.0 ** min(self._failures - 1, 16))
        return longest * random.uniform(0.5, 1)


async def with_retries(
    attempt: Callable[[], Awaitable[T]],
    *,
    max_attempts: int,
    quota: Quota,
    halt: Halt,
    on_retry: Callable[[], None],
) -> T:
    """Retry throttles and transient failures. The last failure is raised as it is."""

    async def sleep(seconds: float) -> None:
        with halt.watch():
            await anyio.sleep(seconds)

    attempts = _Attempts(max_attempts, quota)
    async for trial in tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type((Throttled, Transient)),
        after=attempts.record,
        stop=attempts.spent,
        wait=attempts.backoff_s,
        before_sleep=lambda _: on_retry(),
        sleep=sleep,
        reraise=True,
    ):
        with trial:
            return await attempt()
    raise AssertionError("tenacity either returns or raises")
