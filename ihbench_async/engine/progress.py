"""Live counts, which the stages update and a display reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from ihbench_async.config.prices import Prices
from ihbench_async.store.rows import Key
from ihbench_async.usage import Usage, usage_from_json


@dataclass(frozen=True)
class Spending:
    """Totals over all of a run's starts, from stored usage. `cost` is None if it is unknown."""

    usage: Usage
    cost: float | None
    calls_without_usage: int


@dataclass
class StageProgress:
    planned: int
    prices: Prices | None
    done: int = 0
    resumed: int = 0
    retries: int = 0
    missing: dict[Key, str] = field(default_factory=dict)  # with the reason
    simulated: bool = False
    toy_judge: bool = False
    tf_wins: float = 0
    rq_passes: int = 0
    _usage: Usage = field(default_factory=Usage)
    _calls_without_usage: int = 0

    def count_retry(self) -> None:
        self.retries += 1

    def count_calls(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Add up the usage in response rows or journal entries."""
        for record in records:
            if usage := usage_from_json(record.get("usage")):
                self._usage += usage
            elif "usage" in record and "error" not in record:
                self._calls_without_usage += 1

    def count_row(self, row: Mapping[str, Any]) -> None:
        self.done += 1
        self.simulated |= bool(row.get("simulated"))
        self.toy_judge |= bool(row.get("toy_judge"))
        self.tf_wins += float(row.get("tf_win_score") or 0)
        self.rq_passes += bool(row.get("rq_pass"))

    @property
    def known_cost(self) -> float | None:
        return self.prices.cost(self._usage) if self.prices else None

    @property
    def spending(self) -> Spending:
        nothing_known = self._calls_without_usage and not self._usage.total_tokens
        cost = None if nothing_known else self.known_cost
        return Spending(self._usage, cost, self._calls_without_usage)


@dataclass(frozen=True)
class JobProgress:
    name: str
    replies: StageProgress | None
    verdicts: StageProgress | None
