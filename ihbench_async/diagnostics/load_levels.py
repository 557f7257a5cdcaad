"""The figures of a load test at each level of concurrency, and what they say of an objective."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ihbench_async.audio.pacing import percentile

Metric = Literal["first_token", "completion", "stop", "response_gap"]

_MOST_OWN_DELAY_S = 0.010  # at p99; beyond it, the figures say as much about us as the endpoint


@dataclass(frozen=True, kw_only=True)
class Measures:
    """What one process saw at one level. In live calls, a reply is a cut-in."""

    replies: int
    missing: int
    seconds: float
    audio_s: float
    times_s: dict[Metric, list[float]]
    refusals: int
    errors: int
    chunk_late_p99_s: float | None
    loop_lag_p99_s: float | None
    held_back: bool
    cost: float
    simulated: bool
    stopped: str | None
    mute: int = 0
    missed: int = 0


@dataclass(frozen=True)
class Latency:
    p50: float
    p95: float
    p99: float


@dataclass(frozen=True, kw_only=True)
class Level:
    concurrency: int
    replies: int
    missing: int
    seconds: float
    replies_per_s: float
    audio_s_per_s: float  # of the requests' contexts
    first_token_s: Latency | None
    completion_s: Latency | None
    stop_s: Latency | None
    response_gap_s: Latency | None
    refusals: int
    errors: int
    mute: int  # cut-ins after which the agent said nothing
    missed: int
    chunk_late_p99_s: float | None
    loop_lag_p99_s: float | None
    harness_late: bool
    held_back: bool  # by a quota, so that the endpoint never saw this concurrency
    simulated: bool
    stopped: str | None

    @classmethod
    def of(cls, concurrency: int, parts: Sequence[Measures], stopped: str | None = None) -> Level:
        """Our own delays are those of the process that was latest."""

        def latency(metric: Metric) -> Latency | None:
            seconds = [took for each in parts for took in each.times_s.get(metric, ())]
            found = [percentile(seconds, share) or 0 for share in (0.5, 0.95, 0.99)]
            return Latency(*found) if seconds else None

        def worst(name: str) -> float | None:
            values = (getattr(each, name) for each in parts)
            return max((each for each in values if each is not None), default=None)

        seconds, replies = worst("seconds") or 0, sum(each.replies for each in parts)
        late_s, lag_s = worst("chunk_late_p99_s"), worst("loop_lag_p99_s")
        return cls(
            concurrency=concurrency,
            replies=replies,
            missing=sum(each.missing for each in parts),
            seconds=seconds,
            replies_per_s=seconds and replies / seconds,
            audio_s_per_s=seconds and sum(each.audio_s for each in parts) / seconds,
            first_token_s=latency("first_token"),
            completion_s=latency("completion"),
            stop_s=latency("stop"),
            response_gap_s=latency("response_gap"),
            refusals=sum(each.refusals for each in parts),
            errors=sum(each.errors for each in parts),
            mute=sum(each.mute for each in parts),
            missed=sum(each.missed for each in parts),
            chunk_late_p99_s=late_s,
            loop_lag_p99_s=lag_s,
            harness_late=max(late_s or 0, lag_s or 0) > _MOST_OWN_DELAY_S,
            held_back=any(each.held_back for each in parts),
            simulated=any(each.simulated for each in parts),
            stopped=next(filter(None, [stopped, *(each.stopped for each in parts)]), None),
        )

    def latency(self, metric: Metric) -> Latency | None:
        found: Latency | None = getattr(self, f"{metric}_s")
        return found

    def meets(self, slo_s: float | None, metric: Metric) -> bool | None:
        """None where nothing can be said."""
        if self.refusals or self.mute or (self.errors and not self._errors_may_be_ours):
            return False
        if self.stopped or self._errors_may_be_ours:
            return None
        if self.missing:
            return False
        latency = self.latency(metric)
        if slo_s is None or latency is None or self.harness_late:
            return None
        return False if latency.p95 > slo_s else None if self.held_back else True

    @property
    def _errors_may_be_ours(self) -> bool:
        """A cut-in during which our clock slipped is a failed attempt."""
        return self.harness_late and self.stop_s is not None


def highest_meeting(levels: Sequence[Level], slo_s: float | None, metric: Metric) -> int | None:
    """The highest level that meets the objective with no failing level below it."""
    return max((n for n, met in _up_to_a_failure(levels, slo_s, metric) if met), default=None)


def undecided(levels: Sequence[Level], slo_s: float | None, metric: Metric) -> list[int]:
    """The levels that may be the true answer, if only they had been measured well."""
    highest = highest_meeting(levels, slo_s, metric) or 0
    return [n for n, _ in _up_to_a_failure(levels, slo_s, metric) if n > highest]


def _up_to_a_failure(
    levels: Sequence[Level], slo_s: float | None, metric: Metric
) -> list[tuple[int, bool | None]]:
    found: list[tuple[int, bool | None]] = []
    for level in sorted(levels, key=lambda level: level.concurrency):
        if (met := level.meets(slo_s, metric)) is False:
            break
        found.append((level.concurrency, met))
    return found
