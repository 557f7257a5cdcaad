"""The paper's published figures. published/README.md has the credit."""

from __future__ import annotations

import csv
from collections import Counter
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ihbench_async.analysis.estimates import Estimate
from ihbench_async.dataset import hub
from ihbench_async.dataset.model import INTERRUPTION_TYPES

CREDIT = "The paper's rows are from IHBench (Salimi et al., Boson AI, 2026; arXiv 2606.19595)."
JUDGE = {"model": "gpt-5.4-mini", "reasoning_effort": "high", "temperature": None}
EPOCHS = 3
BASELINE = "GPT-4o Audio"
HUB_SOURCE = f"{hub.BENCHMARK_REPO}@{hub.BENCHMARK_REVISION}"
FILE_BYTES = {"conversations.parquet": 216_471_312, "baseline.parquet": 79_236}
TYPE_COUNTS = Counter(
    pushback=105, impatient=84, normal=81, topic_switch=73, filler=60, correction=25
)


@dataclass(frozen=True, kw_only=True)
class PaperRow:
    name: str
    tf_win_rate: Estimate
    rq_pass_rate: Estimate
    rq_by_type: dict[str, Estimate]


def _published(name: str) -> list[dict[str, str]]:
    text = (Path(__file__).with_name("published") / name).read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))


@cache
def paper_rows() -> tuple[PaperRow, ...]:
    rows = _published("paper_results.csv")
    uses = Counter(row["model"] for row in rows)
    return tuple(
        PaperRow(
            name=row["model"] + " (thinking)" * (uses[row["model"]] > 1 and row["thinking"] == "1"),
            tf_win_rate=_estimate(row["tf"], row["tf_ci"]),
            rq_pass_rate=_estimate(row["rq"], row["rq_ci"]),
            rq_by_type={
                kind: _estimate(row[f"rq_{kind}"], row[f"rq_{kind}_ci"])
                for kind in INTERRUPTION_TYPES
            },
        )
        for row in rows
    )


def _estimate(score: str, half_width: str) -> Estimate:
    value = float(score)
    if not half_width:  # the baseline's TF is one half by definition
        return Estimate(value=value)
    reach = float(half_width)
    return Estimate(
        value=value, low=max(round(value - reach, 3), 0), high=min(round(value + reach, 3), 1)
    )


@cache
def sample_depths() -> dict[str, int]:
    """The depth of each of the benchmark's samples, by id."""
    return {
        f"{row['conversation_id']}_{row['interrupting_user_message_index']}": int(row["turn_depth"])
        for row in _published("sample_index.csv")
    }
