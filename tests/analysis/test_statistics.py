import random
from statistics import correlation as plain_correlation
from statistics import fmean

import numpy as np
import pandas
import pytest
import statsmodels.api as sm
from sklearn.metrics import accuracy_score, cohen_kappa_score
from statsmodels.stats.inter_rater import fleiss_kappa
from statsmodels.stats.weightstats import DescrStatsW, ttest_ind, ttost_paired

from ihbench_async.analysis.agreement import Label, agreement, metric_agreement
from ihbench_async.analysis.audit import audit
from ihbench_async.analysis.correlation import correlation
from ihbench_async.analysis.depth import depth_slope, slopes_differ, slopes_differ_from_zero
from ihbench_async.analysis.estimates import Estimate
from ihbench_async.analysis.modality import MARGINS, audio_minus_text, modality_gap, pooled_gap
from ihbench_async.analysis.scores import METRICS
from tests.analysis.made import parsed, random_rows, results, row


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_depth_slope_matches_statsmodels():
    rows = random_rows(calls=45, turns=12, slope=-0.05)
    frame = pandas.DataFrame(rows)
    clusters = {"groups": frame.conversation_id.factorize()[0]}
    model = sm.Logit(frame.tf_win_score, sm.add_constant(frame.turn_depth))
    fit = model.fit(disp=0, cov_type="cluster", cov_kwds=clusters, use_t=True)
    found = depth_slope(parsed(rows))
    assert found.value == pytest.approx(fit.params["turn_depth"])
    assert [found.low, found.high] == pytest.approx(list(fit.conf_int().iloc[1]), abs=1e-4)


def test_a_planted_slope_is_recovered():
    runs = (random_rows(seed, calls=30, turns=14, epochs=1, slope=-0.05) for seed in range(100))
    slopes = [depth_slope(parsed(rows)) for rows in runs]
    assert fmean(each.value for each in slopes) == pytest.approx(-0.05, abs=0.006)
    assert fmean(each.low < -0.05 < each.high for each in slopes) >= 0.9


@pytest.mark.parametrize("wins", [[], [1, 1, 1], [1, 1, 0], [0, 1, 1]])
def test_there_is_no_slope_where_none_is_finite(wins):
    assert depth_slope(parsed(row(turn=at, tf=tf) for at, tf in enumerate(wins))) == Estimate()


def test_the_tests_on_slopes_match_statsmodels(rng):
    opened, closed = rng.normal(-0.05, 0.02, 10).tolist(), rng.normal(-0.02, 0.01, 16).tolist()
    alone, apart = slopes_differ_from_zero(opened), slopes_differ(opened, closed)
    assert (alone.t, alone.p) == pytest.approx(DescrStatsW(opened).ttest_mean()[:2])
    assert (apart.t, apart.p) == pytest.approx(ttest_ind(opened, closed, usevar="unequal")[:2])


@pytest.mark.parametrize(("gap", "within"), [(0, 0.02), (0.035, 0.05), (-0.08, None)])
def test_equivalence_matches_statsmodels(rng, gap, within):
    text = rng.random(2000)
    audio = text + rng.normal(gap, 0.2, 2000)
    found = modality_gap((audio - text).tolist())
    expected = [ttost_paired(audio, text, -margin, margin)[0] for margin in MARGINS]
    worse = DescrStatsW(audio - text).ttest_mean(alternative="smaller")[1]
    assert [*found.p_equivalent.values(), found.p_audio_worse] == pytest.approx([*expected, worse])
    assert found.equivalent_within == within


def test_the_clustered_modality_test_keeps_its_rate_of_false_alarms(rng):
    samples = [(f"c{call}", f"c{call}_{turn}") for call in range(30) for turn in range(5)]
    alarms = np.zeros(2)
    for _ in range(300):
        by_call = rng.normal(0, 0.1, 30).repeat(5)  # the same for every model, and 0 on average
        models = [dict(zip(samples, rng.normal(by_call, 0.3), strict=True)) for _ in range(4)]
        gap = pooled_gap(models)
        alarms += [gap.p_audio_worse < 0.05, gap.clustered.p_audio_worse < 0.05]
    assert (alarms[0] / 300 > 0.12, 0.02 < alarms[1] / 300 < 0.08) == (True, True)
    assert pooled_gap([dict.fromkeys(samples[:20], 0.1)]).clustered.p_audio_worse is None


def test_a_planted_modality_gap_is_recovered():
    audio, text = (parsed(random_rows(seed, calls=45, tf=tf)) for seed, tf in ((1, 0.4), (2, 0.48)))
    found = pooled_gap([audio_minus_text(audio, text, METRICS["tf_win_rate"])])
    assert found.low < -0.08 < found.high < 0


def test_kappa_matches_scikit_learn(rng):
    first = rng.random(300) < 0.7
    second = first ^ (rng.random(300) < 0.2)
    found = agreement([list(zip(first.tolist(), second.tolist(), strict=True))])
    expected = accuracy_score(first, second), cohen_kappa_score(first, second)
    assert (found.share, found.kappa) == pytest.approx(expected)


def test_kappa_is_undefined_where_everyone_always_says_yes():
    assert agreement([[(True, True)] * 3]).kappa is None


def test_agreement_among_two_people_is_fleiss_kappa(rng):
    run = results(random_rows(epochs=1))
    votes = rng.random((len(run.rows), 2)) < rng.random((len(run.rows), 1))
    labels = [
        Label("m", each.key, "rq_pass_rate", vote)
        for each, pair in zip(run.rows, votes.tolist(), strict=True)
        for vote in pair
    ]
    counts = np.column_stack([votes.sum(axis=1), 2 - votes.sum(axis=1)])
    found = metric_agreement({"m": run}, labels, "rq_pass_rate").among_people
    assert (found.n, found.kappa) == pytest.approx((len(run.rows), fleiss_kappa(counts)))


def test_correlations_match_plain_loops(rng):
    x = rng.random(27).round(1).tolist()  # with ties
    y = (x + rng.normal(0, 0.3, 27)).tolist()
    source = random.Random(0)
    picks = ([source.randrange(27) for _ in x] for _ in range(1000))
    resampled = [plain_correlation([x[i] for i in p], [y[i] for i in p]) for p in picks]
    found = correlation(x, y)
    expected = [plain_correlation(x, y), *np.percentile(resampled, (2.5, 97.5))]
    assert list(vars(found.pearson).values()) == pytest.approx(expected)
    assert found.spearman == pytest.approx(
        plain_correlation(*(pandas.Series(s).rank() for s in (x, y)))
    )


@pytest.mark.parametrize("x", [[1, 2], [1, 1, 1]])
def test_too_few_or_constant_scores_have_no_correlation(x):
    assert correlation(x, range(len(x))).pearson == Estimate()


def audited(prefers_model):
    rows = [
        row(call, 0, tf=int(prefers_model(position, words)), tf_model_position=position)
        | {"tf_swapped_win_score": int(prefers_model(swapped, words))}
        | {"response_words": words, "baseline_words": 10}
        for call, (position, swapped, words) in enumerate(
            (*order, words) for order in ("AB", "BA") for words in (5, 10, 20)
        )
    ]
    found = audit(parsed(rows))
    return found.flip_rate.value, found.prefers_first.value, found.prefers_longer.value


def test_the_audit_finds_a_judge_that_always_says_a():
    assert audited(lambda position, words: position == "A") == (1, 1, 0.5)


def test_the_audit_finds_a_judge_that_counts_words():
    assert audited(lambda position, words: words > 10) == (0, 0.5, 1)


def test_one_order_gives_no_flip_rate():
    assert audit(parsed([row(tf_model_position="B")])).flip_rate == Estimate()
