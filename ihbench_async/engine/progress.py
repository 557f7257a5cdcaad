"""How a run is going, and how it ended."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ihbench_async.analysis.live_scores import LiveSummary
from ihbench_async.analysis.scores import Summary
from ihbench_async.limits.ledger import Spending
from ihbench_async.limits.limiter import Limiter
from ihbench_async.store.rows import Key


@dataclass
class StageProgress:
    """Live counts, which a stage updates and a display reads."""

    planned: int
    limiter: Limiter
    done: int = 0
    resumed: int = 0
    calls: int = 0  # in this start
    retries: int = 0
    missing: dict[Key, str] = field(default_factory=dict)  # with the reason
    simulated: bool = False
    toy_judge: bool = False
    rq_only: bool = False
    tf_wins: float = 0
    rq_passes: int = 0
    set_aside: int = 0

    def count_retry(self) -> None:
        self.retries += 1

    def count_row(self, row: Mapping[str, Any]) -> None:
        self.done += 1
        self.simulated |= bool(row.get("simulated"))
        self.toy_judge |= bool(row.get("toy_judge"))
        self.rq_only |= bool(row.get("rq_only"))
        self.tf_wins += float(row.get("tf_win_score") or 0)
        self.rq_passes += bool(row.get("rq_pass"))
        self.set_aside += bool(row.get("set_aside"))

    def count_stored(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            self.count_row(row)
        self.resumed = self.done


@dataclass(frozen=True)
class JobProgress:
    name: str
    replies: StageProgress | None = None
    verdicts: StageProgress | None = None
    conversations: StageProgress | None = None
    cut_ins: StageProgress | None = None
    transcripts: StageProgress | None = None

    @property
    def only_reused(self) -> bool:
        stages = [each for each in vars(self).values() if isinstance(each, StageProgress)]
        return any(each.done for each in stages) and not any(each.calls for each in stages)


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


@dataclass(frozen=True, kw_only=True)
class LiveOutcome:
    """One agent's live calls, over all starts. Running it again tries what is `missing`."""

    name: str
    calls: Path
    results: Path | None
    planned: int  # cut-ins
    missing: tuple[Missing, ...]
    stopped: tuple[str, ...]
    summary: LiveSummary | None
    model_spending: Spending | None
    transcriber_spending: Spending | None
    judge_spending: Spending | None
    simulated: bool
    caller_spending: Spending | None = None  # of an adaptive caller's model
    voice_spending: Spending | None = None

    @property
    def complete(self) -> bool:
        return not self.missing
