"""What sways the TF judge besides the criterion: a reply's position, and its length."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from ihbench_async.analysis.estimates import Estimate, estimate
from ihbench_async.store.rows import ResultRow


@dataclass(frozen=True, kw_only=True)
class Audit:
    """A judge with no such leaning has a flip rate near 0, and preferences near one half."""

    both_orders: int  # rows
    flip_rate: Estimate
    prefers_first: Estimate
    prefers_longer: Estimate
    tf_win_rate_both_orders: Estimate


def audit(rows: Sequence[ResultRow]) -> Audit:
    return Audit(
        both_orders=sum(len(_wins(row)) == 2 for row in rows),
        flip_rate=estimate(rows, _flipped, "cluster"),
        prefers_first=estimate(rows, _chose_first, "cluster"),
        prefers_longer=estimate(rows, _chose_longer, "cluster"),
        tf_win_rate_both_orders=estimate(rows, _mean_of_both, "cluster"),
    )


def _wins(row: ResultRow) -> list[float]:
    """In the scored order, then in the swapped one if it was judged."""
    if row.tf_win_score is None:
        return []
    return [win for win in (row.tf_win_score, row.tf_swapped_win_score) if win is not None]


def _flipped(row: ResultRow) -> float | None:
    return wins[0] != wins[1] if len(wins := _wins(row)) == 2 else None


def _mean_of_both(row: ResultRow) -> float | None:
    return fmean(wins) if len(wins := _wins(row)) == 2 else None


def _chose_first(row: ResultRow) -> float | None:
    if not (wins := _wins(row)) or row.tf_model_position not in ("A", "B"):
        return None
    came_first = (row.tf_model_position == "A", row.tf_model_position != "A")
    return fmean(win if first else 1 - win for win, first in zip(wins, came_first, strict=False))


def _chose_longer(row: ResultRow) -> float | None:
    ours, theirs = row.response_words, row.baseline_words
    if not (wins := _wins(row)) or ours is None or theirs is None or ours == theirs:
        return None
    return fmean(wins) if ours > theirs else 1 - fmean(wins)
