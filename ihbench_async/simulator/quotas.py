"""One model's quotas. The caller supplies the time."""

from abc import ABC, abstractmethod
from collections import deque
from dataclasses import dataclass

from .refusals import Cause, Refusal
from .settings import Settings

_DAY_S = 86_400


@dataclass(frozen=True, slots=True)
class LimitState:
    unit: str
    limit: int
    remaining: int
    reset_s: float


class Meter(ABC):
    """A per-minute limit, enforced over a window that may be shorter than a minute."""

    def __init__(self, per_minute: int, window_s: float) -> None:
        self.per_minute = per_minute
        self.window_s = window_s
        self.capacity = per_minute * window_s / 60

    @abstractmethod
    def used(self, now: float) -> float: ...

    @abstractmethod
    def take(self, amount: int, now: float) -> None: ...

    @abstractmethod
    def time_until_used(self, level: float, now: float) -> float: ...

    def wait_for(self, amount: int, now: float) -> float:
        # A short window may never hold a request that a minute would: an idle meter admits it.
        return self.time_until_used(max(0.0, self.capacity - amount), now)


class TokenBucket(Meter):
    _level = 0.0
    _updated = 0.0

    def used(self, now: float) -> float:
        return max(0.0, self._level - (now - self._updated) * self.per_minute / 60)

    def take(self, amount: int, now: float) -> None:
        self._level, self._updated = self.used(now) + amount, now

    def time_until_used(self, level: float, now: float) -> float:
        return max(0.0, self.used(now) - level) * 60 / self.per_minute


class SlidingWindow(Meter):
    def __init__(self, per_minute: int, window_s: float) -> None:
        super().__init__(per_minute, window_s)
        self._expiries: deque[tuple[float, int]] = deque()
        self._total = 0

    def used(self, now: float) -> float:
        while self._expiries and self._expiries[0][0] <= now:
            self._total -= self._expiries.popleft()[1]
        return self._total

    def take(self, amount: int, now: float) -> None:
        self._expiries.append((now + self.window_s, amount))
        self._total += amount

    def time_until_used(self, level: float, now: float) -> float:
        used, until = self.used(now), now
        if used and not level:
            return self._expiries[-1][0] - now
        for expiry, amount in self._expiries:
            if used <= level:
                break
            used, until = used - amount, expiry
        return until - now


class Quota:
    def __init__(self, model: str, settings: Settings) -> None:
        self.model = model
        self.sockets = 0
        self.locked_until = 0.0
        self._per_day = settings.requests_per_day
        self._requests = 0
        meter = SlidingWindow if settings.sliding_window else TokenBucket
        limits = {"requests": settings.requests_per_minute, "tokens": settings.tokens_per_minute}
        self._meters: dict[str, Meter] = {
            unit: meter(limit, settings.window_s) for unit, limit in limits.items() if limit
        }

    def charge(self, tokens: int, now: float) -> None:
        """Take one request and its tokens, or refuse it and take nothing."""
        if self._per_day is not None and self._requests >= self._per_day:
            raise daily_cap(self._per_day)
        if now < self.locked_until:
            raise throttle(self.model, self.locked_until - now)
        amounts = {"requests": 1, "tokens": tokens}
        refusals = [self._check(unit, amounts[unit], now) for unit in self._meters]
        if longest := max(filter(None, refusals), key=lambda r: r.wait_s or _DAY_S, default=None):
            raise longest
        self._requests += 1
        for unit, meter in self._meters.items():
            meter.take(amounts[unit], now)

    def states(self, now: float) -> list[LimitState]:
        return [
            LimitState(
                unit,
                meter.per_minute,
                max(0, int(meter.capacity - meter.used(now))),
                meter.time_until_used(0, now),
            )
            for unit, meter in self._meters.items()
        ]

    def _check(self, unit: str, amount: int, now: float) -> Refusal | None:
        meter = self._meters[unit]
        scope = f"for {self.model} on {unit} per min ({unit[0].upper()}PM)"
        if amount > meter.per_minute:
            message = f"Request too large {scope}: Limit {meter.per_minute}, Requested {amount}."
            return Refusal(Cause.THROTTLED, message, unit=unit)
        if wait_s := meter.wait_for(amount, now):
            figures = f"Limit {meter.per_minute}, Used {meter.used(now):.0f}, Requested {amount}"
            message = f"Rate limit reached {scope}: {figures}."
            return Refusal(Cause.THROTTLED, message, unit=unit, wait_s=wait_s)
        return None


def throttle(model: str, wait_s: float | None, code: str | None = None) -> Refusal:
    return Refusal(Cause.THROTTLED, f"Rate limit reached for {model}.", code=code, wait_s=wait_s)


def daily_cap(limit: int, wait_s: float | None = None) -> Refusal:
    """Like the real ones, it names a pool and not the model, and hints at a misleading wait."""
    message = (
        "Rate limit reached for shared-model-pool on requests per day (RPD): "
        f"Limit {limit}, Used {limit}, Requested 1."
    )
    return Refusal(Cause.DAILY_CAP, message, wait_s=wait_s or _DAY_S / limit)
