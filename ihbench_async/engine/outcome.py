"""How a run ended."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from ihbench_async.analysis.scores import Summary
from ihbench_async.engine.progress import Spending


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
