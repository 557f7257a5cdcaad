import json

import openai
import pytest

from ihbench_async.simulator import Fault, Settings, Tool, ToolCall, Turn, serve
from tests.simulator.clients import AFTER, ARGUMENTS, BEFORE, FIND, openai_client, two_calls

pytestmark = pytest.mark.anyio

TOOLS = [{"type": "function", "function": FIND}]
USER = {"role": "user", "content": "Where do I sit?"}


def called(call_id="a", **changes):
    function = {"name": "find_booking", "arguments": "{}"} | changes
    calls = [{"id": call_id, "type": "function", "function": function}]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id="a", content="Row 7."):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def declared(**changes):
    return {"tools": [{"type": "function", "function": FIND | changes}]}


async def ask(sim, *messages, prefix="/v1", **options):
    options = {"model": "sim-calls-once", "tools": TOOLS} | options
    async with openai_client(sim, prefix) as client:
        completion = await client.chat.completions.create(messages=[USER, *messages], **options)
    type(completion).model_validate(completion.to_dict())
    return completion.choices[0]


@pytest.mark.parametrize("prefix", ["/v1", "/vllm/v1", "/v1beta/openai"])
async def test_the_agent_speaks_calls_and_then_quotes_the_result(sim, prefix):
    first = await ask(sim, prefix=prefix)
    (call,) = first.message.tool_calls
    assert (first.finish_reason, first.message.content) == ("tool_calls", BEFORE)
    assert (call.function.name, json.loads(call.function.arguments)) == ("find_booking", ARGUMENTS)

    second = await ask(sim, first.message, result(call.id), prefix=prefix)
    assert (second.finish_reason, second.message.content) == ("stop", AFTER)
    made = (ToolCall("find_booking", ARGUMENTS),)
    assert [each.tool_calls for each in sim.calls] == [made, ()]
    assert sim.calls[1].tools == (Tool(**FIND),)
    assert sim.calls[1].turns[1:] == (
        Turn("assistant", BEFORE, tool_calls=made),
        Turn("tool", "Row 7."),
    )


async def test_declarations_count_as_input_and_calls_as_output(sim):
    await ask(sim, tools=openai.omit)
    await ask(sim)
    assert [call.input_tokens for call in sim.calls] == [4, 40]
    assert sim.calls[1].output_tokens == 16


async def test_parallel_calls_may_be_answered_in_any_order_or_turned_off():
    async with serve(Settings(agent=two_calls)) as sim:
        first = (await ask(sim, model="m")).message
        a, b = (call.id for call in first.tool_calls)
        second = await ask(sim, first, result(b, "Two."), result(a, "One."), model="m")
        single = await ask(sim, model="m", parallel_tool_calls=False)
    assert (first.content, second.message.content) == (None, "Two. One.")
    assert len(single.message.tool_calls) == 1


async def test_a_result_from_before_the_callers_turn_is_not_the_answer(sim):
    assert (await ask(sim, called(), result(), USER)).message.content == BEFORE


async def test_the_endless_caller_stops_only_when_tools_are_turned_off(sim):
    history = (called(), result())
    again = await ask(sim, *history, model="sim-calls-forever")
    stopped = await ask(sim, *history, model="sim-calls-forever", tool_choice="none")
    assert (again.finish_reason, stopped.finish_reason) == ("tool_calls", "stop")


async def test_a_reply_that_ends_early_makes_no_call(sim):
    sim.inject(Fault.SILENT)
    silent, short = await ask(sim), await ask(sim, max_tokens=6)
    assert (silent.message.content, silent.message.tool_calls) == ("", None)
    assert (short.finish_reason, short.message.tool_calls) == ("length", None)


@pytest.mark.parametrize(
    ("messages", "options", "reason"),
    [
        ((), {"tools": [{"type": "function", **FIND}]}, r"tools\[0\].function"),
        ((), declared(name="find booking"), "must match the pattern"),
        ((), declared(result="Row 7."), "Unknown parameter"),
        ((), declared(parameters={"type": "string"}), "parameters.type"),
        (
            (),
            declared(parameters={"type": "object", "properties": {"a": {"type": "str"}}}),
            "'str'",
        ),
        ((), declared(strict=True), "strict schema"),
        ((), {"tools": openai.omit, "tool_choice": "auto"}, "only together"),
        ((), {"tool_choice": {"type": "function", "function": {"name": "x"}}}, "not among"),
        ((called(), result("b")), {}, "answers no call"),
        ((called(), result(None)), {}, "tool_call_id"),
        ((called(), result(), result()), {}, "answers no call"),
        ((called(), USER, result()), {}, "No tool message"),
        ((called(),), {}, "No tool message"),
        ((called(arguments={}), result()), {}, "must be a string"),
        ((called(), result(content={"row": 7})), {}, "content"),
        ((called("a" * 41), result("a" * 41)), {}, "too long"),
        ((called() | {"tool_calls": []},), {}, "must not be empty"),
    ],
)
async def test_a_bad_declaration_or_history_is_refused(sim, messages, options, reason):
    with pytest.raises(openai.BadRequestError, match=reason):
        await ask(sim, *messages, **options)


async def test_geminis_chat_route_wants_its_signature_back():
    route = {"prefix": "/v1beta/openai", "model": "gemini-3.8-flash"}
    async with serve(Settings(agent="calls-once")) as sim:
        first = (await ask(sim, **route)).message
        call_id = first.tool_calls[0].id
        assert (await ask(sim, first, result(call_id), **route)).message.content == AFTER
        with pytest.raises(openai.BadRequestError):
            await ask(sim, called(call_id), result(call_id), **route)
    assert sim.refusals == ["The function call 'find_booking' is missing its thought_signature."]
