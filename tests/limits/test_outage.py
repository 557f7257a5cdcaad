"""An unattended run waits, and a wrong config stops at once. On a virtual clock."""

import anyio
import pytest

from ihbench_async import Rejected, Throttled, Transient
from ihbench_async.errors import NotFound, Unavailable, Unreachable, Unusable
from tests.engine.virtual_run import quick_agent, quick_judge, run

OUTAGES = [Unreachable, Unavailable, Transient, Throttled, NotFound]


def down(healthy, kind, start, end, tries=None):
    async def endpoint(request):
        if start <= anyio.current_time() < end:
            (tries if tries is not None else []).append(anyio.current_time())
            await anyio.sleep(0.01)
            raise kind("it is down")
        return await healthy(request)

    return endpoint


@pytest.mark.parametrize("kind", OUTAGES)
@pytest.mark.parametrize("side", ["agent", "judge"])
def test_with_default_settings_a_run_rides_out_five_minutes(kind, side):
    tries, healthy = [], quick_agent if side == "agent" else quick_judge
    ran = run(**{side: down(healthy, kind, 2.5, 302.5, tries)})
    assert (ran.outcome.complete, ran.outcome.stopped) == (True, ())
    assert 302.5 < ran.seconds < (450 if kind is Throttled else 325)
    assert len(tries) < 150
    cause = "throttling" if kind is Throttled else "an outage"
    assert f"waiting for {cause} to end (" in ran.progress_lines[30]
    assert "of 600 s)" in ran.progress_lines[30]
    assert "waiting" not in ran.progress_lines[0]


@pytest.mark.parametrize("slots", [1, 2])
def test_an_outage_with_few_slots_costs_no_row(slots):
    assert run(
        down(quick_agent, Transient, 1.5, 300), model={"max_workers": slots}
    ).outcome.complete


def test_a_404_from_the_start_stops_at_once():
    ran = run(down(quick_agent, NotFound, 0, 10**6))
    assert ran.outcome.stopped
    assert ran.seconds < 1


def test_an_outage_within_one_long_conversation_costs_no_row():
    assert run(down(quick_agent, Transient, 1.5, 300), shape=(1, 40)).outcome.complete


@pytest.mark.parametrize(("keys", "patience_s"), [({}, 600), ({"max_outage_s": 60}, 60)])
def test_an_outage_that_lasts_too_long_stops_the_run(keys, patience_s):
    ran = run(down(quick_agent, Unreachable, 2.5, 10**6), model=keys)
    assert "nothing gets through" in ran.outcome.stopped[0]
    assert patience_s < ran.seconds < patience_s + 25


def test_a_wrong_address_fails_within_seconds():
    ran = run(down(quick_agent, Unreachable, 0, 10**6))
    assert "nothing gets through" in ran.outcome.stopped[0]
    assert ran.seconds < 17


@pytest.mark.parametrize("kind", [Unavailable, Transient, Unusable])
@pytest.mark.parametrize("name", ["c0", "c5"])
def test_a_conversation_that_always_fails_is_no_outage(kind, name):
    async def agent(request):
        if f"the {name} call" in request.instructions:
            raise kind("not this one")
        return await quick_agent(request)

    ran = run(agent)
    assert (len(ran.outcome.missing), ran.outcome.stopped) == (4, ())
    assert ran.seconds < 40


def refusing(tries, message="HTTP 400: `max_completion_tokens` is not supported (request {})"):
    async def endpoint(request):
        tries.append(request)
        await anyio.sleep(0.1)
        raise Rejected(message.format(f"a{len(tries)}f"))

    return endpoint


def test_one_refusal_on_the_first_samples_stops_the_config_and_names_the_setting():
    ran = run(refusing(tries := []))
    assert "check `max_new_tokens`" in ran.outcome.stopped[0]
    assert len(tries) <= 16


def test_a_judge_that_refuses_one_kind_of_question_is_stopped_too():
    async def judge(question):
        return await (refusing([], "no temperature") if question.criteria else quick_judge)(
            question
        )

    assert "check `temperature`" in run(judge=judge).outcome.stopped[0]


def test_quick_refusals_do_not_stop_a_config_whose_answers_are_slow():
    async def agent(request):
        odd = any(f"the c{n} call" in request.instructions for n in range(6))
        return await (refusing([]) if odd else quick_agent)(request)

    ran = run(agent, shape=(20, 1))
    assert (len(ran.outcome.missing), ran.outcome.stopped) == (6, ())
    again = run(agent, shape=(20, 1))
    assert (len(again.outcome.missing), again.outcome.stopped) == (6, ())
