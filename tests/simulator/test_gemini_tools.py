import pytest
from google.genai import errors, types

from ihbench_async.simulator import Tool, ToolCall, Turn
from tests.simulator.clients import AFTER, ARGUMENTS, BEFORE, FIND, PARAMETERS, gemini, two_calls

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession"),
]

NEW, OLD = "gemini-3.8-flash", "gemini-2.5-flash"
USER = {"role": "user", "parts": [{"text": "Where do I sit?"}]}
AS_JSON_SCHEMA = FIND | {"parameters": None, "parameters_json_schema": PARAMETERS}


def called(signature=None, **call):
    part = {"function_call": {"name": "find_booking", **call}, "thought_signature": signature}
    return {"role": "model", "parts": [part]}


def response(**changes):
    return {"name": "find_booking", "response": {"output": "Row 7."}} | changes


def result(**changes):
    return {"role": "user", "parts": [{"function_response": response(**changes)}]}


def with_property(schema):
    return [FIND | {"parameters": {"type": "object", "properties": {"a": schema}}}]


async def generate(client, *contents, model=NEW, functions=(FIND,), **config):
    config["tools"] = [{"function_declarations": list(functions)}]
    reply = await client.models.generate_content(model=model, contents=[*contents], config=config)
    return reply.candidates[0].content


def connect(client, function=FIND):
    config = {
        "response_modalities": ["AUDIO"],
        "output_audio_transcription": {},
        "tools": [{"function_declarations": [function]}],
    }
    return client.live.connect(model="gemini-3.8-live", config=config)


async def until_called(session):
    await session.send_client_content(turns=[USER])
    messages = []
    while not (messages and messages[-1].tool_call):
        messages.append(await anext(session.receive()))
    return words(messages), messages[-1].tool_call.function_calls


async def turn(session):
    messages = [message async for message in session.receive()]
    return words(messages), messages[-1].usage_metadata.total_token_count


def words(messages):
    contents = [message.server_content for message in messages if message.server_content]
    return "".join(each.output_transcription.text for each in contents if each.output_transcription)


def tokens(call):
    return call.input_tokens + call.output_tokens


@pytest.mark.parametrize(("model", "function"), [(NEW, AS_JSON_SCHEMA), (OLD, FIND)])
async def test_a_round_trip_keeps_the_clients_own_names(model, function):
    async with gemini(agent="calls-once") as (sim, client):
        first = await generate(client, USER, model=model, functions=[function])
        said, part = first.parts
        answer = result(id=part.function_call.id, response={"row_number": 7, "aisle": None})
        second = await generate(client, USER, first, answer, model=model, functions=[function])
    assert (said.text, part.function_call.args) == (BEFORE, ARGUMENTS)
    assert bool(part.thought_signature) == bool(part.function_call.id) == (model == NEW)
    assert second.parts[0].text == 'Here is what I found: {"row_number":7,"aisle":null}'
    assert sim.calls[1].tools == (Tool(**FIND),)
    assert sim.calls[1].turns[1].tool_calls == (ToolCall("find_booking", ARGUMENTS),)


async def test_only_the_first_of_parallel_calls_is_signed_and_all_are_answered_at_once():
    async with gemini(agent=two_calls) as (_, client):
        first = await generate(client, USER)
        a, b = (result(id=part.function_call.id) for part in first.parts)
        second = await generate(client, USER, first, a | {"parts": a["parts"] + b["parts"]})
        with pytest.raises(errors.ClientError, match="one response for each"):
            await generate(client, USER, first, a, b)
    assert [bool(part.thought_signature) for part in first.parts] == [True, False]
    assert second.parts[0].text == "Row 7. Row 7."


async def test_an_earlier_turn_needs_no_signature_and_a_stand_in_serves_as_one():
    async with gemini(agent="calls-once") as (_, client):
        earlier = await generate(client, USER, called(), result(), USER)
        stood_in = await generate(
            client, USER, called(b"skip_thought_signature_validator"), result()
        )
    assert (earlier.parts[0].text, stood_in.parts[0].text) == (BEFORE, AFTER)


async def test_mode_none_turns_the_tools_off():
    async with gemini(agent="calls-forever") as (sim, client):
        await generate(client, USER, tool_config={"function_calling_config": {"mode": "NONE"}})
    assert (sim.calls[0].outcome, sim.calls[0].tool_calls) == ("completed", ())


@pytest.mark.parametrize(
    ("contents", "functions", "reason"),
    [
        ([USER, called(), result()], [FIND], "missing its thought_signature"),
        ([USER, called(b"made up"), result()], [FIND], "corrupted"),
        ([USER, called(id="a"), result(id="b"), USER], [FIND], "answers no open call"),
        ([USER, called(id="a"), result(), USER], [FIND], "answers no open call"),
        ([USER, called(), result(name="other"), USER], [FIND], "answers no open call"),
        ([USER, result()], [FIND], "answers no open call"),
        ([USER, called(), USER], [FIND], "one response for each"),
        ([called(), result(), USER], [FIND], "directly follow a user turn"),
        ([USER], [FIND, FIND], "declared twice"),
        ([USER], [FIND | {"name": "7up"}], "must match the pattern"),
        ([USER], [AS_JSON_SCHEMA | FIND], "not both"),
        ([USER], with_property({"type": "array"}), "a.items"),
        ([USER], with_property({"type": "object", "required": ["b"]}), "not a property"),
        ([USER], with_property({"ref": "#/defs/b"}), "Unknown parameter"),
    ],
)
async def test_a_bad_declaration_or_history_is_refused(contents, functions, reason):
    async with gemini() as (_, client):
        with pytest.raises(errors.ClientError, match=reason):
            await generate(client, *contents, functions=functions)


async def test_a_live_turn_stays_open_for_the_result_and_reports_its_usage_once():
    async with gemini(agent="calls-once") as (sim, client), connect(client) as session:
        before, (call,) = await until_called(session)
        await session.send_tool_response(function_responses=response(id=call.id))
        assert await turn(session) == (AFTER, sum(map(tokens, sim.calls)))
    assert (before, call.name, call.args) == (BEFORE, "find_booking", ARGUMENTS)
    assert sim.calls[1].tools == (Tool(**FIND),)
    assert sim.calls[1].turns[-1] == Turn("tool", "Row 7.")


async def test_with_the_quirk_the_call_and_the_answer_are_two_turns():
    settings = {"agent": "calls-once", "quirks": ["tool-call-ends-turn"]}
    async with gemini(**settings) as (sim, client), connect(client) as session:
        _, (call,) = await until_called(session)
        await session.send_tool_response(function_responses=response(id=call.id))
        assert await turn(session) == ("", tokens(sim.calls[0]))
        assert await turn(session) == (AFTER, tokens(sim.calls[1]))


async def test_live_answers_once_every_call_has_its_result():
    async with gemini(agent=two_calls) as (sim, client), connect(client) as session:
        for call in (await until_called(session))[1]:
            await session.send_tool_response(function_responses=response(id=call.id))
        assert (await turn(session))[0] == "Row 7. Row 7."
    assert len(sim.calls) == 2


async def test_live_never_shows_the_model_a_json_schema():
    async with (
        gemini(agent="calls-once") as (_, client),
        connect(client, AS_JSON_SCHEMA) as session,
    ):
        assert (await until_called(session))[1][0].args == {}


@pytest.mark.parametrize(
    "send",
    [
        lambda s: s.send_tool_response(function_responses=response(id="unknown")),
        lambda s: s.send_client_content(turns=[types.Content(**result())]),
    ],
)
async def test_live_closes_on_an_unknown_id_and_on_a_function_part_in_a_turn(send):
    async with gemini(agent="calls-once") as (_, client), connect(client) as session:
        await until_called(session)
        await send(session)
        with pytest.raises(errors.APIError, match="1007"):
            await turn(session)
