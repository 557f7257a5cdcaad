"""How a run is going, and how it ended."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ihbench_async.analysis.scores import Summary
from ihbench_async.concurrency import Halt
from ihbench_async.config.settings import Prices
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
    halt: Halt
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
    _priced_cost: float = 0
    _unpriced_calls: int = 0

    def count_retry(self) -> None:
        self.retries += 1

    def count_calls(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Add up the usage in response rows or journal entries."""
        for record in records:
            usage = usage_from_json(record.get("usage"))
            if usage is None and ("usage" not in record or "error" in record):
                continue
            self._usage += usage or Usage()
            self._calls_without_usage += usage is None
            cost = self.prices.cost(usage) if self.prices and usage else None
            self._priced_cost += cost or 0
            self._unpriced_calls += cost is None

    def count_row(self, row: Mapping[str, Any]) -> None:
        self.done += 1
        self.simulated |= bool(row.get("simulated"))
        self.toy_judge |= bool(row.get("toy_judge"))
        self.tf_wins += float(row.get("tf_win_score") or 0)
        self.rq_passes += bool(row.get("rq_pass"))

    def cost_so_far(self, unpriced_call: float) -> float:
        """For the cost cap, which must count a call of unknown cost as something."""
        return self._priced_cost + self._unpriced_calls * unpriced_call

    @property
    def spending(self) -> Spending:
        known = self.prices is not None and not self._unpriced_calls
        return Spending(
            self._usage, self._priced_cost if known else None, self._calls_without_usage
        )


@dataclass(frozen=True)
class JobProgress:
    name: str
    replies: StageProgress | None = None
    verdicts: StageProgress | None = None
    conversations: StageProgress | None = None


@dataclass(frozen=True, kw_only=True)
class Missing:
    sample_id: str
    epoch: int
    reason: str | None  # None if the run stopped before it got there


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """One model's run, over all of its starts. Running it again tries what is `missing`."""

    name: str
    responses: Path
    results: Path | None
    planned: int
    missing: tuple[Missing, ...]
    stopped: tuple[str, ...]  # why work ended early, if it did
    summary: Summary | None
    model_spending: Spending | None
    judge_spending: Spending | None
    simulated: bool

    @property
    def complete(self) -> bool:
        return not self.missing
