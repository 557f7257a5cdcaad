import openai
import orjson
import pytest
from websockets.exceptions import ConnectionClosed

from ihbench_async.simulator import Fault, Quirk, Settings, serve
from tests.simulator.clients import (
    MANUAL,
    judge_prompt,
    openai_client,
    realtime,
    realtime_session,
    schema_with,
)

pytestmark = pytest.mark.anyio

QUESTION = judge_prompt(criteria="1. Moves on.", reply="Shall we go on?")
SCHEMA = {"response_format": schema_with("assessments")}
OBJECT = {"response_format": {"type": "json_object"}}
BOUNDED = {"response_format": schema_with("assessments")}
BOUNDED["response_format"]["json_schema"]["schema"]["properties"]["assessments"]["maxItems"] = 1


async def ask(sim, system="Answer in JSON.", user=QUESTION, prefix="/v1", model="m", **options):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": user}]
    async with openai_client(sim, prefix) as client:
        return await client.chat.completions.create(model=model, messages=messages, **options)


@pytest.mark.parametrize(
    ("quirk", "refused", "taken", "words"),
    [
        (Quirk.NO_JSON_SCHEMA, SCHEMA, OBJECT, "response_format"),
        (Quirk.NO_JSON_SCHEMA, OBJECT | {"system": "Be fair."}, OBJECT, "the word 'json'"),
        (Quirk.NO_SCHEMA_BOUNDS, BOUNDED, SCHEMA, "maxItems"),
        (Quirk.NO_JSON_OBJECT, OBJECT, SCHEMA, "json_schema"),
        (Quirk.ONLY_MAX_TOKENS, {"max_completion_tokens": 99}, {"max_tokens": 99}, "completion"),
    ],
)
async def test_one_form_of_request_is_refused_and_another_is_taken(quirk, refused, taken, words):
    async with serve(Settings(quirks=[quirk])) as sim, serve() as plain:
        with pytest.raises(openai.BadRequestError, match=words):
            await ask(sim, **refused)
        answers = [await ask(sim, **taken), await ask(plain, **refused)]
    first, second = (orjson.loads(each.choices[0].message.content) for each in answers)
    assert first == second


async def test_thoughts_come_before_the_text_and_may_never_end():
    async with serve(Settings(quirks=[Quirk.THINK_TAGS])) as sim:
        whole, cut = [(await ask(sim, user="Hi", max_tokens=cap)).choices[0] for cap in (99, 5)]
    assert whole.message.content.startswith("<think>")
    assert whole.message.content.endswith(f"</think>\n\n{sim.calls[0].reply}")
    assert (cut.finish_reason, "</think>" in cut.message.content) == ("length", False)


async def test_only_json_that_is_held_to_a_schema_is_filed_as_reasoning():
    async with serve(Settings(quirks=[Quirk.JSON_IN_REASONING])) as sim:
        held, free = [(await ask(sim, **form)).choices[0].message for form in (SCHEMA, {})]
    assert (held.content, held.reasoning_content) == ("", free.content)


async def test_only_a_long_prompt_is_cut():
    async with serve(Settings(quirks=[Quirk.CUTS_PROMPT])) as sim:
        usages = [(await ask(sim, "word" * n, "Hi")).usage for n in (100, 9000)]
    assert [usage.prompt_tokens for usage in usages] == [101, 2048]


async def test_without_a_greeting_the_first_event_answers_the_client():
    async with realtime_session(quirks=[Quirk.NO_GREETING]) as (_, session):
        assert [event["type"] for event in session.seen] == ["session.updated"]


async def test_beta_events_have_the_old_names():
    async with serve(Settings(quirks=[Quirk.BETA_EVENTS])) as sim, realtime(sim) as session:
        await session.send("session.update", session=MANUAL)
        await session.send("response.create")
        names = set()
        while "response.done" not in names:
            names.add(orjson.loads(await session.connection.recv_bytes())["type"])
    assert {"response.text.delta", "response.text.done", "conversation.item.created"} <= names
    assert not names & {"response.output_text.delta", "conversation.item.done"}


async def test_a_second_session_is_turned_away_until_the_first_has_ended():
    async with serve(Settings(quirks=[Quirk.ONE_SESSION])) as sim:
        async with realtime(sim) as first, realtime(sim, "another-model") as second:
            assert (await second.error())["type"] == "session_limit_reached"
            with pytest.raises(ConnectionClosed, match="1008"):
                await second.connection.recv_bytes()
            assert await first.configure()
        async with realtime(sim) as third:
            assert await third.configure()


async def test_a_broken_off_reply_and_a_tool_call_come_with_status_200():
    async with serve() as sim:
        sim.inject(Fault.BROKEN_OFF)
        sim.inject(Fault.TOOL_CALL)
        stump, tool, whole = [(await ask(sim, user="Hi")).choices[0] for _ in range(3)]
    assert stump.finish_reason == "insufficient_system_resource"
    assert stump.message.content == whole.message.content[: len(whole.message.content) // 2]
    assert (tool.finish_reason, tool.message.content) == ("tool_calls", None)
    assert tool.message.tool_calls[0].function.name == "look_up_account"


async def test_a_lone_surrogate_is_sent_as_an_escape():
    async with serve() as sim:
        sim.inject(Fault.LONE_SURROGATE)
        assert (await ask(sim, user="Hi")).choices[0].message.content.endswith("\ud83d")


async def test_a_realtime_tool_call_is_an_item_of_a_completed_response():
    async with realtime_session() as (sim, session):
        sim.inject(Fault.TOOL_CALL)
        done = await session.ask()
    assert (done["status"], [each["type"] for each in done["output"]]) == (
        "completed",
        ["function_call"],
    )


async def test_a_deployment_needs_a_version_and_its_own_header_and_names_the_model():
    version, key = {"extra_query": {"api-version": "1"}}, {"extra_headers": {"api-key": "key"}}
    async with serve(Settings(models=["grader"])) as sim:
        prefix = "/openai/deployments/grader"
        with pytest.raises(openai.NotFoundError, match="Resource not found"):
            await ask(sim, prefix=prefix, **key)
        with pytest.raises(openai.AuthenticationError):
            await ask(sim, prefix=prefix, **version)
        with pytest.raises(openai.NotFoundError) as unknown:
            await ask(sim, prefix=f"{prefix}-2", **version, **key)
        assert unknown.value.code == "DeploymentNotFound"
        assert (await ask(sim, prefix=prefix, **version, **key)).model == "grader"
