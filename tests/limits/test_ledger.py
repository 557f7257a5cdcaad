"""Every call that went out is charged, and the cap holds. On a virtual clock."""

from dataclasses import replace

import anyio
import pytest

from ihbench_async import Reply, Throttled, Transient, Usage
from ihbench_async.errors import Unavailable, Unreachable
from tests.engine.virtual_run import quick_agent, run
from tests.support import sound_verdict

FREE = {"prices": {"input": 0, "output": 0}}
A_DIME_A_GUESS = {"prices": {"input": 0, "output": 1000}}  # a reply is guessed at 100 tokens


@pytest.mark.parametrize("tokens", [100, 400, 2000])
def test_a_first_wave_that_thinks_far_more_than_was_guessed_stays_under_the_cap(tokens):
    calls = []

    async def agent(request):
        calls.append(request)
        await anyio.sleep(1)
        return Reply("Yes.", usage=Usage(output_tokens=tokens))

    ran = run(agent, model=A_DIME_A_GUESS | {"max_workers": 40}, judging=FREE, max_cost=4.05)
    assert "cost cap of $4.05" in ran.outcome.stopped[0]
    assert len(calls) * tokens / 1000 == pytest.approx(4) == ran.outcome.model_spending.cost


@pytest.mark.parametrize(("text", "ending"), [("", "blocked"), ("Yes.", "completed")])
def test_a_cheap_first_answer_does_not_let_a_dear_wave_out(text, ending):
    spent = []

    async def agent(request):
        spent.append(2000 if spent else 1)
        reply = Reply(text, ending=ending) if len(spent) == 1 else Reply("Yes.")
        reply = replace(reply, usage=Usage(output_tokens=spent[-1]))
        await anyio.sleep(1)
        return reply

    run(agent, model=A_DIME_A_GUESS | {"max_workers": 40}, judging=FREE, max_cost=4.05)
    assert sum(spent) / 1000 <= 4.05


def test_each_kind_of_verdict_confirms_its_own_estimate():
    spent = []

    async def judge(question):
        spent.append(5000 if question.criteria else 300)
        usage = Usage(output_tokens=spent[-1])
        await anyio.sleep(3 if question.criteria else 0.1)
        return Reply(sound_verdict(question), usage=usage)

    run(judge=judge, model=FREE, judging=A_DIME_A_GUESS, max_cost=20)
    assert 15 < sum(spent) / 1000 <= 20


def test_a_generous_cap_holds_nothing_back():
    ran = run(model=A_DIME_A_GUESS, judging=FREE, max_cost=1000)
    assert ran.seconds == pytest.approx(48 / 8 + 1, abs=0.01)


async def cut_off(request):
    raise Transient("the socket was closed")


async def hanging(request):
    await anyio.sleep(10**6)


@pytest.mark.parametrize("agent", [cut_off, hanging, quick_agent])
def test_calls_that_report_no_usage_count_at_their_estimate_across_starts(agent):
    for _ in range(2):
        ran = run(agent, model=A_DIME_A_GUESS, judging=FREE, max_cost=1.05)
        spending = ran.outcome.model_spending
        assert "cost cap" in ran.outcome.stopped[0]
        assert (spending.calls_without_usage, spending.usage) == (10, Usage())
        assert spending.cost == spending.estimated_cost == pytest.approx(1)


@pytest.mark.parametrize("refusal", [Throttled, Unavailable, Unreachable])
def test_a_refusal_is_free(refusal):
    async def agent(request):
        raise refusal("no")

    spending = run(agent, model=A_DIME_A_GUESS, limit=1).outcome.model_spending
    assert (spending.cost, spending.calls_without_usage) == (0, 0)
