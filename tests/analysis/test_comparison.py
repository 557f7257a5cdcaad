import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats.power import TTestPower

from bench import gate_rates
from ihbench_async.analysis.comparison import compare_results, decide
from ihbench_async.analysis.estimates import Estimate
from tests.analysis.made import random_rows, results, row


def compared(base, candidate, margin=0.05, **options):
    return compare_results(results(base), results(candidate), margin=margin, **options)


@pytest.mark.parametrize(
    ("tf", "rq", "verdict"),
    [
        ((-0.04, 0.1), (-0.05, 0.0), "passed"),
        ((-0.04, 0.1), (-0.06, 0.0), "inconclusive"),
        ((-0.2, -0.05), (0.0, 0.1), "inconclusive"),
        ((0.2, 0.3), (-0.2, -0.051), "regressed"),
        ((None, None), (0.0, 0.1), "inconclusive"),
    ],
)
def test_the_verdict_follows_from_both_intervals(tf, rq, verdict):
    assert decide([Estimate(low=low, high=high) for low, high in (tf, rq)], 0.05) == verdict


def test_the_interval_and_detectable_change_match_statsmodels():
    base, candidate = (random_rows(seed, calls=45, epochs=1) for seed in (1, 2))
    changes = [c["tf_win_score"] - b["tf_win_score"] for b, c in zip(base, candidate, strict=True)]
    groups = {"groups": np.repeat(range(45), 8)}
    fit = sm.OLS(changes, np.ones(360)).fit(cov_type="cluster", cov_kwds=groups, use_t=True)
    found = compared(base, candidate).differences["tf_win_rate"]
    assert (found.low, found.high) == pytest.approx(fit.conf_int()[0], abs=0.004)
    power = TTestPower().power(found.detectable / (fit.bse[0] * 45**0.5), nobs=45, alpha=0.05)
    assert power == pytest.approx(0.8, abs=0.04)


def test_a_planted_gap_is_recovered():
    found = compared(random_rows(1, calls=45, tf=0.6), random_rows(2, calls=45, tf=0.4))
    change = found.differences["tf_win_rate"]
    assert (found.verdict, change.low < -0.2 < change.high) == ("regressed", True)


def test_a_drop_in_one_type_shows_in_that_type():
    base = random_rows()
    worse = [r | {"rq_pass": r["rq_pass"] and r["interruption_type"] != "filler"} for r in base]
    by_type = compared(base, worse).by_type
    assert [kind for kind, found in by_type.items() if found["rq_pass_rate"].value] == ["filler"]


@pytest.mark.parametrize("calls", [1, 4])
def test_a_handful_of_conversations_decides_nothing(calls):
    found = compared(*(random_rows(calls=calls, tf=tf) for tf in (0.9, 0.1)))
    assert (found.verdict, found.epochs_to_decide) == ("inconclusive", None)
    assert "takes 5 conversations" in found.differences["tf_win_rate"].no_interval


@pytest.mark.parametrize(
    ("calls", "tf", "verdict"),
    [
        (4, 0, "inconclusive"),
        (9, 0, "regressed"),
        (9, 1, "inconclusive"),
        (10, 0, "regressed"),
        (10, 1, "inconclusive"),
        (59, 1, "inconclusive"),
        (60, 1, "passed"),
    ],
)
def test_no_spread_decides_only_with_enough_data(calls, tf, verdict):
    sides = ([row(call, tf=wins) for call in range(calls)] for wins in (1, tf))
    assert compared(*sides).verdict == verdict


def test_with_the_fewest_conversations_one_model_is_seldom_called_regressed():
    assert gate_rates.gate_rates(300, epochs=1, conversations=5)["regressed"] < 0.05


def test_fewer_epochs_are_not_missing_rows():
    assert compared(random_rows(), random_rows(epochs=1)).missing == {"base": 0, "candidate": 0}


@pytest.mark.parametrize(("allowed", "verdict"), [(2, "incomplete"), (3, "passed")])
def test_a_lacking_sample_counts_once_for_each_epoch(allowed, verdict):
    assert compared(random_rows(), random_rows()[3:], allow_missing=allowed).verdict == verdict


def test_a_null_score_or_a_dropped_row_is_missing():
    rows = random_rows()
    assert compared([rows[0] | {"rq_pass": None}, *rows[2:]], rows).missing["base"] == 2


@pytest.mark.parametrize("epochs", [1, 2])
def test_the_epochs_to_decide_follow_from_the_noise(epochs):
    ratios = []
    for seed in range(0, 30, 2):
        sides = (random_rows(seed + side, calls=45, epochs=epochs, rq=1) for side in (0, 1))
        found = compared(*sides, margin=0.04)
        gap = found.differences["tf_win_rate"].value + 0.04
        expected = 2 * 0.25 / 360 * (2.015 / gap) ** 2  # fair coins; t for 44 degrees
        if found.verdict == "inconclusive" and expected < 30:
            ratios.append((found.epochs_to_decide or np.inf) / np.ceil(expected))
    assert np.median(ratios) == pytest.approx(1, abs=0.2)


def test_epochs_are_not_advised_where_each_gives_the_same_verdicts():
    once = (random_rows(seed, epochs=1) for seed in (1, 2))
    found = compared(*([r | {"epoch": e} for r in rows for e in range(3)] for rows in once))
    assert (found.verdict, found.epochs_to_decide) == ("inconclusive", None)


def test_at_three_epochs_the_gate_passes_one_model_against_itself():
    rates = gate_rates.gate_rates(300, epochs=3)
    assert rates["regressed"] < 0.05
    assert rates["passed"] >= 0.75
    assert rates["covered"] == pytest.approx(0.95, abs=0.03)


@pytest.mark.parametrize(("ci", "alike"), [("bootstrap", 0), ("cluster", 0.05), ("epoch_t", 0.05)])
def test_intervals_cover_the_truth(ci, alike):
    assert gate_rates.coverage(300, ci, alike) == pytest.approx(0.95, abs=0.03)


def test_a_types_interval_is_widened_for_the_number_of_types():
    found = compared(random_rows(1, turns=4), random_rows(2, turns=4))
    plain, wide = (e["normal"]["rq_pass_rate"] for e in (found.by_type, found.by_type_corrected))
    widening = stats.t.ppf(1 - 0.025 / 4, 19) / stats.t.ppf(0.975, 19)
    assert (wide.high - wide.low) / (plain.high - plain.low) == pytest.approx(widening)


def test_by_type_catches_a_fall_in_corrections():
    rates = gate_rates.type_rates(200, epochs=3, way="evenly")
    assert rates["caught"] >= 0.8
    assert rates["without the flag"] < 0.05


def test_by_type_seldom_calls_one_model_regressed():
    assert gate_rates.type_rates(200, epochs=3)["regressed"] <= 0.02


def test_the_conversations_to_decide_would_decide():
    sides = [random_rows(seed, calls=10, rq=1) for seed in (1, 3)]
    found = compared(*sides)
    assert found.verdict == "inconclusive"

    def repeated(times):
        copies = (
            [
                r | {key: f"{copy}{r[key]}" for key in ("sample_id", "conversation_id")}
                for copy in range(times)
                for r in rows
            ]
            for rows in sides
        )
        return compared(*copies).verdict

    times = found.conversations_to_decide / 10
    assert (repeated(int(0.7 * times)), repeated(round(1.2 * times))) == ("inconclusive", "passed")


def test_a_sample_flips_when_most_of_its_epochs_do():
    def passing(*counts):
        return [row(c, epoch=e, rq=e < n) for c, n in enumerate(counts) for e in range(4)]

    flipped = compared(passing(3, 4, 4, 4, 0), passing(1, 0, 3, 2, 3)).flipped
    assert [(each.sample_id, each.base, each.candidate) for each in flipped] == [
        ("c1_1", 1, 0),
        ("c0_1", 0.75, 0.25),
        ("c4_1", 0, 0.75),
    ]


@pytest.mark.parametrize(("conversations", "improved"), [(4, []), (5, [("rq_pass_rate", None)])])
def test_the_same_gain_in_five_conversations_is_an_improvement(conversations, improved):
    sides = ([row(call=n, rq=passes) for n in range(conversations)] for passes in (False, True))
    comparison = compared(*sides)
    assert comparison.verdict == "inconclusive"
    assert [(each.metric, each.type) for each in comparison.improved][:1] == improved


@pytest.mark.parametrize("conversations", [6, 9])
def test_a_type_that_collapses_in_every_conversation_has_fallen(conversations):
    def side(passes):
        others = [row(call=n, turn=turn) for n in range(45) for turn in (0, 1, 3, 4, 5)]
        return others + [row(call=n, turn=2, rq=passes) for n in range(conversations)]

    comparison = compared(side(True), side(False), by_type=True)
    assert comparison.verdict == "regressed"
    assert [each.type for each in comparison.fallen_types] == ["correction"]
