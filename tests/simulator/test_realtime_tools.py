import json

import pytest

from ihbench_async.simulator import Settings, Tool, ToolCall, Turn, serve
from tests.simulator.clients import (
    AFTER,
    ARGUMENTS,
    BEFORE,
    FIND,
    VENDORS,
    dialect,
    message,
    text_of,
    two_calls,
)

pytestmark = pytest.mark.anyio

TOOLS = [{"type": "function", **FIND}]
USER = message("user", "input_text", text="Where do I sit?")


def called(call_id):
    return {"type": "function_call", "call_id": call_id, "name": "find_booking", "arguments": "{}"}


def result(call_id, output="Row 7."):
    return {"type": "function_call_output", "call_id": call_id, "output": output}


@pytest.fixture
async def sim():
    async with serve(Settings(agent="calls-once")) as simulator:
        yield simulator


@pytest.mark.parametrize("vendor", VENDORS)
async def test_the_agent_speaks_calls_and_then_quotes_the_result(sim, vendor):
    async with dialect(sim, vendor) as session:
        await session.update(tools=TOOLS)
        await session.create(USER)
        said, call = (await session.ask())["output"]
        await session.create(result(call["call_id"]))
        second = await session.ask()
    assert (text_of({"output": [said]}), text_of(second)) == (BEFORE, AFTER)
    assert (call["name"], json.loads(call["arguments"])) == ("find_booking", ARGUMENTS)
    assert said.get("phase") == ("commentary" if vendor in ("openai", "azure") else None)
    assert sim.calls[1].tools == (Tool(**FIND),)
    assert sim.calls[1].turns[1:] == (
        Turn("assistant", BEFORE),
        Turn("assistant", tool_calls=(ToolCall("find_booking", ARGUMENTS),)),
        Turn("tool", "Row 7."),
    )


@pytest.mark.parametrize(("vendor", "place"), [("xai", 0), ("openai", 1), ("higgs", 2)])
async def test_the_words_are_closed_where_each_vendor_closes_them(sim, vendor, place):
    async with dialect(sim, vendor) as session:
        await session.update(tools=TOOLS)
        await session.ask()
    expected = ["response.function_call_arguments.delta", "response.function_call_arguments.done"]
    expected.insert(place, "response.content_part.done")
    assert [event["type"] for event in session.seen if event["type"] in expected] == expected


@pytest.mark.parametrize("vendor", VENDORS)
async def test_earlier_calls_can_be_seeded_and_a_result_needs_its_call(sim, vendor):
    async with dialect(sim, vendor) as session:
        await session.update(tools=TOOLS)
        for item in (USER, called("a"), result("a")):
            await session.create(item)
        assert text_of(await session.ask()) == AFTER
        for item in (result("b"), result(None), result("a", {"row": 7})):
            await session.create(item)
        assert [(await session.error())["code"] for _ in range(3)] == [
            "invalid_tool_call_id",
            "missing_required_parameter",
            "invalid_type",
        ]


async def test_parallel_calls_are_items_of_one_response():
    async with serve(Settings(agent=two_calls)) as sim, dialect(sim, "openai") as session:
        await session.update(tools=TOOLS)
        for call in (await session.ask())["output"]:
            await session.create(result(call["call_id"], call["arguments"]))
        assert text_of(await session.ask()) == '{"booking_id":"A"} {"seats":2}'


async def test_an_out_of_band_call_can_be_answered_only_in_the_next_input(sim):
    async with dialect(sim, "openai") as session:
        await session.update()
        _, call = (await session.ask(conversation="none", tools=TOOLS))["output"]
        answer = result(call["call_id"])
        await session.create(answer)
        assert (await session.error())["code"] == "invalid_tool_call_id"
        assert text_of(await session.ask(conversation="none", input=[call, answer])) == AFTER


async def test_openai_refuses_chats_form_of_a_tool_and_a_long_call_id(sim):
    async with dialect(sim, "openai") as session:
        await session.update(tools=[{"type": "function", "function": FIND}])
        assert (await session.error())["param"] == "session.tools[0].function"
        await session.create(called("a" * 33))
        assert (await session.error())["code"] == "string_above_max_length"


async def test_xai_echoes_a_tool_nested_and_counts_no_input_for_a_result(sim):
    async with dialect(sim, "xai") as session:
        await session.update(tools=TOOLS)
        await session.create(USER)
        _, call = (await session.ask())["output"]
        await session.create(result(call["call_id"]))
        await session.ask()
    (updated,) = session.of_type("session.updated")
    assert updated["session"]["tools"] == [{"type": "function", "function": FIND}]
    assert [done["usage"]["input_tokens"] for done in session.of_type("response.done")] == [4, 0]
