"""The one way out to a provider: slots, quota, budget, retries and stopping, for one config."""

from __future__ import annotations

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Hashable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar
from urllib.parse import urlsplit

import anyio
import tenacity

from ihbench_async.concurrency import Halt, Halted
from ihbench_async.config.settings import EndpointConfig
from ihbench_async.errors import (
    Fatal,
    IHBenchError,
    KeyRefused,
    ModelRefused,
    ProviderError,
    Rejected,
    Throttled,
    Transient,
    Unreachable,
)
from ihbench_async.limits.ledger import Budget
from ihbench_async.limits.quota import Quota, RateLimits, Window, shared_quota
from ihbench_async.usage import Usage

T = TypeVar("T")

_FIRST_BACKOFF_S = 0.5
_LONGEST_BACKOFF_S = 30.0

_LONGEST_HINT_S = 15 * 60
_DEAD_AFTER = 3  # pieces of work in a row that never got through, in all their attempts
_BROKEN_AFTER = 12  # the same, where a few odd samples could be the cause
_LONGEST_MESSAGE = 600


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


class Billed(Protocol):
    @property
    def usage(self) -> Usage | None: ...

    @property
    def limits(self) -> RateLimits | None: ...


B = TypeVar("B", bound=Billed)


@dataclass(frozen=True)
class Call(Generic[B]):
    result: B
    requested_at: float
    waited_s: float  # for a slot, the quota and the budget
    took_s: float


@dataclass
class LimiterStatistics:
    """Of this start's calls. Seconds are summed over calls, so they can exceed the clock's."""

    calls: int = 0
    throttled: int = 0
    failed: int = 0
    tokens: float = 0
    call_s: float = 0
    quota_wait_s: float = 0


class Limiters:
    """Makes the limiters of one run, so that those on the same key or model stop together."""

    def __init__(self, halt: Halt, max_cost: float | None = None) -> None:
        self.halt = halt
        self.budget = Budget(max_cost, halt)
        self._halts: dict[Hashable, Halt] = {}

    def open(self, config: EndpointConfig, *, url: str, model: str, slots: int) -> Limiter:
        address = urlsplit(url)
        key_scope = (address.hostname, config.key or address.port)
        model_scope = (address.netloc, config.key, model)
        key_halt = self._halt_for(key_scope, self.halt)
        model_halt = self._halt_for(model_scope, key_halt)
        return Limiter(config, slots, model_scope, self.budget, key_halt, model_halt)

    def _halt_for(self, scope: Hashable, parent: Halt) -> Halt:
        if scope not in self._halts:
            self._halts[scope] = parent.child()
        return self._halts[scope]


class Limiter:
    def __init__(
        self,
        config: EndpointConfig,
        slots: int,
        scope: Hashable,
        budget: Budget,
        key_halt: Halt,
        model_halt: Halt,
    ) -> None:
        self.halt = model_halt.child()
        self._model_halt = model_halt
        self.quota = shared_quota(scope)
        self.quota.state(RateLimits(config.requests_per_minute, config.tokens_per_minute))
        self.slots = slots
        self.statistics = LimiterStatistics()
        self._config = config
        self._free_slots = anyio.Semaphore(slots, fast_acquire=True)
        self._budget = budget
        self._key_halt = key_halt
        self._estimate_scale = 1.0
        self._never_through = 0

    async def retrying(
        self, attempt: Callable[[], Awaitable[T]], on_retry: Callable[[], None]
    ) -> T:
        try:
            return await with_retries(
                attempt,
                max_attempts=self._config.max_attempts,
                quota=self.quota,
                halt=self.halt,
                on_retry=on_retry,
            )
        except (Transient, Throttled) as error:
            # Without this, a dead endpoint would take every sample's back-off to find out.
            self._never_through += 1
            endpoints_fault = isinstance(error, Unreachable | Throttled)
            if self._never_through >= (_DEAD_AFTER if endpoints_fault else _BROKEN_AFTER):
                self.halt.set(f"{self._config.name}: nothing gets through: {error}")
            raise

    async def call(self, estimate: Usage, request: Callable[[], Awaitable[B]]) -> Call[B]:
        """One paid attempt. Once it has gone out, a halt lets it finish."""
        asked_at = anyio.current_time()
        tokens = estimate.total_tokens * self._estimate_scale
        reserved, spent = (self._cost(estimate) or 0) * self._estimate_scale, 0.0
        with ExitStack() as held:
            with self.halt.watch():
                await self._free_slots.acquire()
                held.callback(self._free_slots.release)
                await self._budget.reserve(reserved)
                held.callback(lambda: self._budget.settle(reserved, spent))
                queued_at = anyio.current_time()
                ticket = await self.quota.admit_call(tokens)
                held.callback(self.quota.calls.leave)
            requested_at = anyio.current_time()
            self.statistics.quota_wait_s += requested_at - queued_at
            try:
                with self._reporting(self.quota.calls, ticket):
                    result = await request()
            except ProviderError as error:
                spent = self._cost(error.usage) or 0
                if isinstance(error, Throttled):
                    self.quota.correct_tokens(-tokens)
                raise
            took_s = anyio.current_time() - requested_at
            spent = reserved if (cost := self._cost(result.usage)) is None else cost
            self._succeeded(result, estimate, tokens, took_s)
        return Call(result, requested_at, requested_at - asked_at, took_s)

    @asynccontextmanager
    async def socket(self) -> AsyncIterator[int]:
        """The right to hold one connection. Yields a ticket for `unpaid`."""
        queued_at = anyio.current_time()
        with ExitStack() as held:
            with self.halt.watch():
                ticket = await self.quota.admit_socket()
                held.callback(self.quota.sockets.leave)
            self.statistics.quota_wait_s += anyio.current_time() - queued_at
            yield ticket

    @contextmanager
    def unpaid(self, ticket: int) -> Iterator[None]:
        """Connecting, uploading and pacing, which a halt cuts short."""
        with self.halt.watch(), self._reporting(self.quota.sockets, ticket):
            yield

    @contextmanager
    def _reporting(self, window: Window, ticket: int) -> Iterator[None]:
        try:
            yield
        except ProviderError as error:
            self._failed(error, window, ticket)
            raise
        except (IHBenchError, Halted):
            raise
        except Exception as error:
            # A bug in a backend, or an answer of a shape that it didn't expect, fails one sample.
            raise Rejected(explain(error, self._config)) from error

    def _failed(self, error: ProviderError, window: Window, ticket: int) -> None:
        error.args = (explain(error, self._config),)
        self.statistics.throttled += isinstance(error, Throttled)
        self.statistics.failed += not isinstance(error, Throttled)
        if isinstance(error, Fatal):
            wider = {KeyRefused: self._key_halt, ModelRefused: self._model_halt}
            halt = next((h for kind, h in wider.items() if isinstance(error, kind)), self.halt)
            halt.set(f"{self._config.name}: {error}")
        elif isinstance(error, Throttled):
            if error.wait_s is not None and error.wait_s > _LONGEST_HINT_S:
                minutes = error.wait_s / 60
                self._model_halt.set(
                    f"{self._config.name}: told to wait {minutes:.0f} minutes: {error}"
                )
            else:
                self.quota.refused(window, ticket, error.wait_s)

    def _succeeded(self, result: Billed, estimate: Usage, tokens: float, took_s: float) -> None:
        self._never_through = 0
        self.quota.call_succeeded(took_s)
        self.statistics.calls += 1
        self.statistics.call_s += took_s
        self.statistics.tokens += result.usage.total_tokens if result.usage else tokens
        if result.usage and result.usage.total_tokens and estimate.total_tokens:
            self.quota.correct_tokens(result.usage.total_tokens - tokens)
            ratio = result.usage.total_tokens / estimate.total_tokens
            self._estimate_scale += (ratio - self._estimate_scale) * 0.2
        if result.limits:
            self.quota.learn(result.limits)

    def _cost(self, usage: Usage | None) -> float | None:
        return self._config.prices.cost(usage) if usage and self._config.prices else None


def explain(error: BaseException, config: EndpointConfig) -> str:
    """The error in words that are safe to print and store."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    message = str(error) if isinstance(error, IHBenchError) else f"{type(error).__name__}: {error}"
    # A placeholder such as "x" is no secret, and blanking it would garble the message.
    redacted = message.replace(config.key, "[key]") if len(config.key) >= 8 else message
    return redacted[:_LONGEST_MESSAGE]
