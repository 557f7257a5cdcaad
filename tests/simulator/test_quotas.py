import pytest

from ihbench_async.simulator import Settings
from ihbench_async.simulator.openai_errors import duration
from ihbench_async.simulator.quotas import Quota
from ihbench_async.simulator.refusals import Refusal


def quota(**settings):
    return Quota("model", Settings(**settings))


def refusal(quota, tokens, now):
    with pytest.raises(Refusal) as raised:
        quota.charge(tokens, now)
    return raised.value


@pytest.mark.parametrize(("sliding", "wait_s"), [(False, 1.0), (True, 2.0)])
def test_a_window_allows_its_share_of_a_minute_and_then_says_how_long_to_wait(sliding, wait_s):
    limited = quota(requests_per_minute=60, window_s=2, sliding_window=sliding)
    limited.charge(1, 100)
    limited.charge(1, 100)
    assert refusal(limited, 1, 100).wait_s == wait_s
    limited.charge(1, 100 + wait_s)


def test_a_refused_request_costs_nothing():
    limited = quota(requests_per_minute=10, tokens_per_minute=100)
    limited.charge(60, 100)
    assert refusal(limited, 60, 100).unit == "tokens"
    assert [state.remaining for state in limited.states(100)] == [9, 40]


@pytest.mark.parametrize("sliding", [False, True])
def test_a_request_larger_than_a_short_window_gets_through_when_idle(sliding):
    limited = quota(tokens_per_minute=600, window_s=1, sliding_window=sliding)
    limited.charge(50, 100)
    assert refusal(limited, 50, 100).wait_s


def test_a_request_larger_than_a_minutes_quota_gets_no_hint():
    assert refusal(quota(tokens_per_minute=10), 11, 100).wait_s is None


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0.02, "20ms"), (8.632, "8.632s"), (86.4, "1m26.4s"), (360, "6m0s"), (7200, "2h0m0s")],
)
def test_waits_are_written_as_openai_writes_them(seconds, text):
    assert duration(seconds) == text
