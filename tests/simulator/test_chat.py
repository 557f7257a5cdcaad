import base64
import zlib

import openai
import orjson
import pytest
from openai.types.chat import ChatCompletion

from ihbench_async.simulator import Fault, Settings, Turn, serve
from tests.simulator.clients import CUT_OFF, b64, judge_prompt, openai_client, pcm, schema_with, wav

pytestmark = pytest.mark.anyio

HELLO = [{"role": "user", "content": "Hello"}]
VLLM = "/vllm/v1"


def spoken(data):
    part = {"type": "input_audio", "input_audio": {"data": b64(data), "format": "wav"}}
    return {"role": "user", "content": [part]}


async def ask(sim, messages=HELLO, model="sim-resumes", prefix="/v1", key="key", **options):
    async with openai_client(sim, prefix, key) as client:
        raw = await client.chat.completions.with_raw_response.create(
            model=model, messages=messages, **options
        )
    return ChatCompletion.model_validate_json(raw.content)


async def refusal(sim, *args, **options):
    with pytest.raises(openai.APIStatusError) as raised:
        await ask(sim, *args, **options)
    return raised.value


async def assess(sim, **options):
    prompt = judge_prompt(criteria="1. Moves on.\n2. Is calm.", reply="Shall we go on?")
    messages = [{"role": "user", "content": prompt}]
    reply = await ask(sim, messages, response_format=schema_with("assessments"), **options)
    return reply.choices[0].message.content


@pytest.mark.parametrize("prefix", ["/v1", VLLM])
async def test_the_agent_receives_the_prompt_the_text_and_the_audio(prefix):
    history = [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": CUT_OFF},
    ]
    async with serve() as sim:
        reply = await ask(sim, [*history, spoken(wav(2))], prefix=prefix, temperature=0.5)
    (call,) = sim.calls
    assert reply.choices[0].message.content == call.reply
    assert (call.instructions, call.settings) == ("Be brief.", {"temperature": 0.5})
    assert call.turns[1] == Turn("user", "", 2.0, zlib.crc32(pcm(2, 16_000)))


async def test_an_audio_model_needs_audio_one_way_or_the_other():
    voice = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "wav"}}
    async with serve() as sim:
        assert (await refusal(sim, model="gpt-audio")).status_code == 400
        message = (await ask(sim, model="gpt-audio", **voice)).choices[0].message
    assert message.content is None
    assert message.audio.transcript
    assert base64.b64decode(message.audio.data).startswith(b"RIFF")


@pytest.mark.parametrize(
    "options",
    [
        {"messages": [spoken(pcm(1))]},
        {"messages": []},
        {"temperature": 3},
        {"extra_body": {"top_k": 5}},
        {"modalities": ["text", "audio"]},
        {"response_format": schema_with("choice")},
        {"response_format": schema_with("neither")},
    ],
)
async def test_a_malformed_request_gets_400(options):
    async with serve() as sim:
        assert (await refusal(sim, **options)).status_code == 400


async def test_a_strict_schema_must_be_closed():
    form = schema_with("choice")
    form["json_schema"]["strict"] = True
    async with serve() as sim:
        assert "additionalProperties" in (await refusal(sim, response_format=form)).message


async def test_reasoning_counts_against_the_cap():
    async with serve() as sim:
        reply = await ask(sim, reasoning_effort="high", max_completion_tokens=10)
    assert (reply.choices[0].finish_reason, reply.choices[0].message.content) == ("length", "")


@pytest.mark.parametrize(
    ("options", "status", "code"),
    [
        ({"key": "wrong"}, 401, "invalid_api_key"),
        ({"model": "other"}, 404, "model_not_found"),
        ({"messages": [spoken(wav(2))]}, 400, "context_length_exceeded"),
    ],
)
async def test_the_key_the_model_and_the_context_are_checked(options, status, code):
    async with serve(Settings(api_key="key", models=["sim-resumes"], context_tokens=10)) as sim:
        error = await refusal(sim, **options)
    assert (error.status_code, error.code) == (status, code)
    assert error.response.headers["x-ihbench-simulated"] == "1"


async def test_vllm_refuses_too_many_clips_with_a_flat_body():
    async with serve(Settings(max_audio_clips=1)) as sim:
        error = await refusal(sim, [spoken(wav(1))] * 2, prefix=VLLM)
    body = error.response.json()
    assert (body["object"], body["code"]) == ("error", 400)
    assert "At most 1 audio" in body["message"]


async def test_a_quota_refusal_carries_limits_and_a_hint():
    async with serve(Settings(requests_per_minute=1)) as sim:
        await ask(sim)
        error = await refusal(sim)
        await ask(sim, model="another")
    assert (error.status_code, error.code) == (429, "rate_limit_exceeded")
    assert error.response.headers["x-ratelimit-remaining-requests"] == "0"
    assert "retry-after-ms" in error.response.headers
    assert (sim.counters.throttled, sim.counters.replies) == (1, 2)


async def test_limits_and_hints_can_be_hidden():
    async with serve(Settings(requests_per_minute=1, show_limits=False, wait_hints=False)) as sim:
        await ask(sim)
        error = await refusal(sim)
    assert not [name for name in error.response.headers if "ratelimit" in name or "retry" in name]
    assert "try again" not in error.message


@pytest.mark.parametrize(
    ("fault", "status", "words"),
    [
        (Fault.THROTTLE, 429, "try again in 20ms"),
        (Fault.SLOW_DOWN, 429, "slow_down"),
        (Fault.DAILY_CAP, 429, "requests per day (RPD)"),
        (Fault.NO_CREDIT, 429, "insufficient_quota"),
        (Fault.SERVER_ERROR, 500, "server_error"),
        (Fault.UNAVAILABLE, 503, "server_is_overloaded"),
    ],
)
async def test_a_scripted_refusal_comes_once(fault, status, words):
    async with serve() as sim:
        sim.inject(fault)
        error = await refusal(sim)
        await ask(sim)
    assert error.status_code == status
    assert words in error.response.text


async def test_a_lockout_outlasts_the_first_refusal():
    async with serve() as sim:
        sim.inject(Fault.LOCKOUT, wait_s=600)
        assert [(await refusal(sim)).status_code for _ in range(2)] == [429, 429]


@pytest.mark.parametrize("fault", [Fault.DROP_UPLOAD, Fault.DROP_REPLY, Fault.HANG])
async def test_a_dropped_or_hung_request_gets_no_response(fault):
    async with serve() as sim:
        sim.inject(fault)
        with pytest.raises(openai.APIConnectionError):
            await ask(sim, timeout=0.1)
    assert sim.counters.replies == sim.counters.replies_in_flight == 0


@pytest.mark.parametrize(
    ("fault", "reason", "has_content", "has_refusal"),
    [
        (Fault.SILENT, "stop", False, False),
        (Fault.REFUSAL, "stop", False, True),
        (Fault.BLOCKED, "content_filter", False, False),
        (Fault.TOKEN_LIMIT, "length", True, False),
    ],
)
async def test_a_models_own_outcome_is_a_200(fault, reason, has_content, has_refusal):
    async with serve() as sim:
        sim.inject(fault)
        (choice,) = (await ask(sim)).choices
    assert choice.finish_reason == reason
    assert (bool(choice.message.content), bool(choice.message.refusal)) == (
        has_content,
        has_refusal,
    )


@pytest.mark.parametrize(
    ("fault", "criteria"),
    [
        (None, ["Moves on.", "Is calm."]),
        (Fault.EMPTY_VERDICT, []),
        (Fault.NO_ASSESSMENTS, []),
        (Fault.MISSING_ASSESSMENT, ["Moves on."]),
        (Fault.DUPLICATE_ASSESSMENT, ["Moves on.", "Moves on."]),
    ],
)
async def test_the_judge_lists_each_criterion_unless_faulted(fault, criteria):
    async with serve() as sim:
        if fault:
            sim.inject(fault)
        verdict = orjson.loads(await assess(sim))
    assert [entry["criterion"] for entry in verdict.get("assessments", [])] == criteria
    assert sim.calls[0].kind == "rq"


async def test_a_fenced_verdict_is_the_same_verdict():
    async with serve() as sim:
        sim.inject(Fault.FENCED_VERDICT)
        assert await assess(sim) == f"```json\n{await assess(sim)}\n```"


async def test_geminis_chat_route_gives_geminis_errors():
    async with serve() as sim:
        assert await assess(sim, prefix="/v1beta/openai/")
        sim.inject(Fault.THROTTLE)
        error = await refusal(sim, prefix="/v1beta/openai/")
    assert error.response.json()[0]["error"]["status"] == "RESOURCE_EXHAUSTED"
