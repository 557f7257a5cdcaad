from pathlib import Path

import numpy as np
import pytest

from ihbench_async import Usage, UsageError
from ihbench_async.analysis.estimates import Estimate, Median, estimate_median
from ihbench_async.analysis.intervals import draws, median_error
from ihbench_async.errors import Transient
from ihbench_async.report.summaries import failed_live_samples, summarize, summarize_calls
from ihbench_async.store import journal
from ihbench_async.store.rows import CutInRow
from tests.analysis.made import cut_in, random_cut_ins, row, write_calls, write_ours, write_rows

MIXED = [
    cut_in(0, 0, stop_s=0.2, gap_s=1.0, silent_cut_stops_s=[1.0, 2.0, 5.0]),
    cut_in(0, 1, reaction="paused", stop_s=0.6, silent_cut_stops_s=[2.1]),
    cut_in(0, 2, reaction="talked_through"),
    cut_in(0, 3, reaction="missed", mute=True),
    cut_in(0, 4, stop_s=1.9, gap_s=7.0),
    cut_in(1, 0, stop_s=1.0, gap_s=None, mute=True),
    cut_in(1, 4, reaction="talked_through"),
]


def summary_of(rows, ci="cluster", **manifest):
    return summarize_calls(write_calls("run", rows, **manifest), ci=ci)["agent"]


def test_each_score_is_over_its_own_cut_ins():
    found = summary_of(MIXED, also_planned=[("c2_1", 0)])
    assert (found.planned, found.timed, found.missed) == (8, 6, 1)
    rates = {"stop": 3 / 4, "paused": 1 / 4, "false_stop": 1 / 2, "stop_anyway": 2 / 4}
    for name, share in (rates | {"mute": 1 / 6, "missed": 1 / 7}).items():
        assert getattr(found, f"{name}_rate").value == pytest.approx(share), name
    assert (found.stop_s.n, found.stop_s.value, found.stop_s.p90) == (3, 0.6, pytest.approx(0.92))
    assert found.response_gap_s == Median(value=1.0, p90=1.0, n=1)


def test_a_type_has_only_the_stop_rate_that_fits_it():
    types = summary_of(MIXED).by_type
    assert (types["filler"].stop_rate, types["filler"].false_stop_rate.value) == (Estimate(), 0.5)
    assert (types["normal"].stop_rate.value, types["normal"].false_stop_rate) == (1, Estimate())
    assert (types["filler"].stop_s.value, types["topic_switch"].timed) == (1.9, 0)


def test_cut_ins_of_unknown_type_are_neither_right_nor_wrong():
    found = summary_of([each | {"interruption_type": "unknown"} for each in MIXED])
    assert found.stop_rate == found.false_stop_rate == Estimate()
    assert (found.by_type["unknown"].stop_rate.value, found.stop_s.n) == (pytest.approx(4 / 6), 4)
    assert failed_live_samples("run") == {"c1_1"}


def test_the_failed_samples_are_those_where_the_agent_did_wrong():
    write_calls("run", MIXED)
    assert failed_live_samples("run") == {"c0_5", "c0_9", "c1_1"}


@pytest.mark.parametrize("ci", ["cluster", "bootstrap", "epoch_t"])
def test_the_order_of_rows_moves_no_interval(ci):
    epochs = [random_cut_ins(epoch, calls=6, stops=0.7) for epoch in range(3)]
    rows = [each | {"epoch": epoch} for epoch, made in enumerate(epochs) for each in made]
    found = summary_of(rows, ci)
    assert found == summary_of(rows[::-1], ci)
    assert found.stop_s.low < found.stop_s.value < found.stop_s.high


def test_the_error_of_a_median_is_that_of_plain_resampling():
    rng = np.random.default_rng(0)
    clusters = [rng.random(rng.integers(1, 6)).tolist() for _ in range(7)]
    medians = [np.median(np.concatenate([clusters[at] for at in drawn])) for drawn in draws(7)]
    assert median_error(clusters) == pytest.approx(np.std(medians, ddof=1) * (7 / 6) ** 0.5)


def test_a_median_s_interval_allows_for_conversations_that_differ():
    rng, held = np.random.default_rng(0), {"cluster": 0, "bootstrap": 0}
    for _ in range(100):
        rows = [
            CutInRow(**cut_in(call, turn, stop_s=own + rng.normal(0, 0.02)))
            for call, own in enumerate(rng.normal(1, 0.1, 15))
            for turn in range(6)
        ]
        for kind in held:
            found = estimate_median(rows, lambda each: each.stop_s, kind)
            held[kind] += found.low <= 1 <= found.high
    assert held["bootstrap"] < 80 < 90 <= held["cluster"]


def test_the_cost_counts_tokens_minutes_and_calls_that_broke():
    key, usage = ("c0_1", 0), Usage(input_tokens=1_000_000)
    entries = [
        journal.call_sent(key, "call", "a", usage),
        journal.failed_attempt(key, "call", Transient("hung up"), "a", usage),
        journal.call_sent(key, "call", "b", usage),
        journal.payment("call", 0.25),
    ]
    write_rows("run/calls/agent.journal", entries)
    found = summary_of(MIXED, operational={"prices": {"input": 2}})
    assert (found.cost_usd, found.estimated_cost_usd) == (4.25, 2)
    assert summary_of(MIXED).cost_usd is None


def test_calls_are_found_by_what_the_files_hold():
    write_rows("run/calls/copied.jsonl", MIXED)
    write_rows("run/calls/conversations.jsonl", [{"id": "a dataset"}])
    write_ours("run/results/m.jsonl", [row()])
    for path in ("run", "run/calls", Path("run/calls/copied.jsonl")):
        assert list(summarize_calls(path)) == ["copied"]
    assert list(summarize("run")) == ["m"]


@pytest.mark.parametrize(
    ("path", "words"),
    [("nowhere", "no such run folder"), ("m.jsonl", "no live calls"), ("run", "ihbench merge")],
)
def test_a_path_with_no_calls_is_refused(path, words):
    write_ours("m.jsonl", [row()])
    write_calls("run/shards/0-of-2", MIXED)
    with pytest.raises(UsageError, match=words):
        summarize_calls(path)
