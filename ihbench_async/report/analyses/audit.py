"""`analyze audit`"""

from __future__ import annotations

from collections.abc import Mapping

from ihbench_async.analysis.audit import audit
from ihbench_async.report.analyses.common import run_label, with_runs, with_tf
from ihbench_async.report.document import Block, Grid, Heading, Note, interval
from ihbench_async.report.printing import Findings
from ihbench_async.store.results import Results

_COLUMNS = {
    "flip_rate": "flips with the order",
    "prefers_first": "prefers A",
    "prefers_longer": "prefers the longer",
    "tf_win_rate_both_orders": "TF over both orders",
}


def audit_findings(runs: Mapping[str, Results]) -> Findings:
    scored, of_others = with_tf(runs)
    audits = {name: audit(results.rows) for name, results in scored.items()}
    rows = [
        [
            run_label(name, runs[name]),
            str(found.both_orders),
            *(interval(getattr(found, field)) for field in _COLUMNS),
        ]
        for name, found in audits.items()
    ]
    blocks: list[Block] = [
        Heading("What sways the TF judge"),
        Grid(["model", "rows in both orders", *_COLUMNS.values()], [rows]),
        Note(
            "One half is no preference; longer replies may also be better ones. "
            "In brackets: 95% intervals, resampled by conversation.",
            "aside",
        ),
        *of_others,
    ]
    if not all(found.both_orders for found in audits.values()):
        advice = "For the flip rate, repeat `run` or `judge` with --both-orders."
        blocks.append(Note(f"{advice} Only the swapped verdicts are paid for."))
    return with_runs(runs, {"models": audits}, blocks, scored)
