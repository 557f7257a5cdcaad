import zlib

import orjson
import pytest
from google.genai import errors
from websockets.asyncio.client import connect

from ihbench_async.simulator import Fault, Turn, serve
from tests.simulator.clients import CUT_OFF, b64, gemini, judge_prompt, pcm, wav

pytestmark = [
    pytest.mark.anyio,
    # google-genai subclasses aiohttp's session, which aiohttp warns about.
    pytest.mark.filterwarnings("ignore:Inheritance class AiohttpClientSession"),
]

PCM = "audio/pcm;rate=16000"
CLIP = pcm(1, 16_000)
LIVE = {
    "response_modalities": ["AUDIO"],
    "output_audio_transcription": {},
    "system_instruction": "Be brief.",
    "history_config": {"initial_history_in_client_content": True},
    "realtime_input_config": {"automatic_activity_detection": {"disabled": True}},
}
ASSISTANT = {"role": "model", "parts": [{"text": CUT_OFF}]}


def heard(data, mime_type):
    return {"role": "user", "parts": [{"inline_data": {"data": data, "mime_type": mime_type}}]}


async def generate(client, contents="Hello", model="sim-resumes", **config):
    return await client.models.generate_content(model=model, contents=contents, config=config)


async def refusal(request):
    with pytest.raises(errors.APIError) as raised:
        await request
    return raised.value


async def speak(session):
    await session.send_realtime_input(activity_start={})
    for start in range(0, len(CLIP), 6400):
        await session.send_realtime_input(
            audio={"data": CLIP[start : start + 6400], "mime_type": PCM}
        )
    await session.send_realtime_input(activity_end={})


async def converse(client, history=(ASSISTANT,), turn=speak, model="sim-resumes", **changes):
    async with client.live.connect(model=model, config=LIVE | changes) as session:
        await session.send_client_content(turns=list(history), turn_complete=True)
        await turn(session)
        return [message async for message in session.receive()]


async def type_text(session):
    await session.send_realtime_input(text="mm-hm")


async def send_content(session):
    await session.send_client_content(turns={"role": "user", "parts": [{"text": "mm-hm"}]})


async def type_between_marks(session):
    await session.send_realtime_input(activity_start={})
    await session.send_realtime_input(text="mm-hm")
    await session.send_realtime_input(activity_end={})


async def stay_quiet(session):
    pass


def transcript(messages):
    contents = [message.server_content for message in messages if message.server_content]
    return "".join(each.output_transcription.text for each in contents if each.output_transcription)


async def test_generate_content_shows_the_model_its_audio():
    async with gemini() as (sim, client):
        contents = [ASSISTANT, heard(wav(1), "audio/wav")]
        reply = await generate(client, contents, system_instruction="Be brief.")
    (call,) = sim.calls
    assert (reply.text, call.instructions) == (call.reply, "Be brief.")
    assert call.turns == (Turn("assistant", CUT_OFF), Turn("user", "", 1.0, zlib.crc32(CLIP)))
    assert reply.usage_metadata.prompt_token_count == call.input_tokens


async def test_thoughts_are_marked_parts():
    thinking = {"thinking_budget": 100, "include_thoughts": True}
    async with gemini() as (_, client):
        reply = await generate(client, thinking_config=thinking, max_output_tokens=200)
    assert [part.thought for part in reply.parts] == [True, None]
    assert reply.usage_metadata.thoughts_token_count == 100


async def test_thinking_can_use_up_the_output_cap():
    async with gemini() as (_, client):
        reply = await generate(
            client, thinking_config={"thinking_budget": 99}, max_output_tokens=50
        )
    assert reply.candidates[0].finish_reason == "MAX_TOKENS"
    assert reply.candidates[0].content.parts is None


async def test_a_blocked_prompt_has_no_candidates():
    async with gemini() as (sim, client):
        sim.inject(Fault.BLOCKED)
        reply = await generate(client)
    assert reply.candidates is None
    assert reply.prompt_feedback.block_reason


async def test_a_response_schema_reaches_the_judge():
    prompt = judge_prompt(criterion="Asks.", reply_a="", reply_b="Shall we go on?")
    schema = {"type": "object", "properties": {"choice": {"type": "string"}}}
    async with gemini() as (_, client):
        reply = await generate(
            client, prompt, response_mime_type="application/json", response_json_schema=schema
        )
    assert reply.parsed["choice"] == "B"


@pytest.mark.parametrize(
    ("fault", "period"), [(Fault.LOCKOUT, "PerMinute"), (Fault.DAILY_CAP, "PerDay")]
)
async def test_only_the_quota_id_tells_a_daily_cap_from_a_throttle(fault, period):
    async with gemini() as (sim, client):
        sim.inject(fault, wait_s=53.02)
        error = await refusal(generate(client))
    quota, retry = error.details["error"]["details"]
    assert (error.code, retry["retryDelay"]) == (429, "53s")
    assert period in quota["violations"][0]["quotaId"]
    assert "billing" in error.message


@pytest.mark.parametrize(
    ("key", "model", "status", "close_code"),
    [("wrong", "sim-resumes", 400, 1007), ("key", "other", 404, 1008)],
)
async def test_the_key_and_the_model_are_checked(key, model, status, close_code):
    async with gemini(key, api_key="key", models=["sim-resumes"]) as (_, client):
        assert (await refusal(generate(client, model=model))).code == status
        assert (await refusal(converse(client, model=model))).code == close_code


async def test_live_answers_a_spoken_turn_after_its_history():
    async with gemini() as (sim, client):
        messages = await converse(client, [heard(CLIP, PCM), ASSISTANT])
    (call,) = sim.calls
    assert call.turns[0] == call.turns[2] == Turn("user", "", 1.0, zlib.crc32(CLIP))
    assert transcript(messages) == call.reply
    assert messages[0].data
    assert messages[-2].server_content.generation_complete
    assert messages[-1].usage_metadata.response_token_count == call.output_tokens
    assert sim.streams[0].chunks == 5


async def test_live_drops_wav_history_without_a_word():
    async with gemini() as (sim, client):
        await converse(client, [heard(wav(1), "audio/wav"), ASSISTANT])
    assert [turn.audio_s for turn in sim.calls[0].turns] == [0, 0, 1]


@pytest.mark.parametrize("turn", [type_text, send_content])
async def test_live_answers_a_text_turn(turn):
    async with gemini() as (sim, client):
        await converse(client, turn=turn)
    assert sim.calls[0].turns == (Turn("assistant", CUT_OFF), Turn("user", "mm-hm"))


async def test_live_detection_waits_for_trailing_silence():
    async def speak_then_pause(session):
        await session.send_realtime_input(audio={"data": CLIP, "mime_type": PCM})
        await session.send_realtime_input(audio_stream_end=True)
        await session.send_realtime_input(audio={"data": bytes(16_000), "mime_type": PCM})

    async with gemini() as (sim, client):
        await converse(client, turn=speak_then_pause, realtime_input_config=None)
    assert [call.turns[-1].audio_s for call in sim.calls] == [1.5]


@pytest.mark.parametrize(
    "changes",
    [
        {"response_modalities": ["TEXT"], "turn": stay_quiet},
        {"history_config": None, "turn": stay_quiet},
        {"realtime_input_config": None, "turn": lambda s: s.send_realtime_input(activity_start={})},
        {"turn": lambda s: s.send_realtime_input(audio_stream_end=True)},
        {"turn": lambda s: s.send_realtime_input(media={"data": CLIP, "mime_type": PCM})},
        {"turn": type_between_marks},
        {"turn": lambda s: s.send_realtime_input(audio={"data": CLIP, "mime_type": PCM})},
        {"model": "gemini-4-live", "thinking_config": {"thinking_budget": 0}},
        {"thinking_config": {"thinking_budget": 64, "thinking_level": "low"}},
        {"model": "gemini-3.8-live", "thinking_config": {"thinking_level": "low"}},
    ],
)
async def test_live_closes_with_1007_on_an_invalid_argument(changes):
    async with gemini() as (_, client):
        assert (await refusal(converse(client, **changes))).code == 1007


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (Fault.THROTTLE, 1011),
        (Fault.NO_CREDIT, 1011),
        (Fault.SERVER_ERROR, 1011),
        (Fault.UNAVAILABLE, 1008),
        (Fault.SESSION_EXPIRED, 1008),
        (Fault.CONTEXT_OVERFLOW, 1007),
        (Fault.DROP_REPLY, 1006),
    ],
)
async def test_live_fails_by_closing(fault, code):
    async with gemini() as (sim, client):
        sim.inject(fault)
        assert (await refusal(converse(client))).code == code


async def test_live_can_fail_during_an_upload():
    async with gemini() as (sim, client):
        sim.inject(Fault.ERROR_UPLOAD)
        error = await refusal(converse(client, [heard(CLIP, PCM)], stay_quiet))
    assert error.code == 1011


async def test_a_rejected_session_stays_rejected():
    async def ask_twice(session):
        await type_text(session)
        async for _ in session.receive():
            await type_text(session)

    async with gemini() as (sim, client):
        sim.inject(Fault.RESPONSE_REJECTED)
        (second,) = await converse(client, turn=ask_twice)
        assert transcript(await converse(client))
    assert second.server_content.turn_complete_reason == "RESPONSE_REJECTED"


@pytest.mark.parametrize(
    ("fault", "shows"),
    [
        (Fault.PREAMBLE, lambda got: got[2].server_content.interaction_status == "IN_PROGRESS"),
        (Fault.LATE_TRANSCRIPT, lambda got: got[-3].server_content.generation_complete),
        (Fault.GO_AWAY, lambda got: got[0].go_away.time_left),
    ],
)
async def test_an_unusual_live_reply_is_still_whole(fault, shows):
    async with gemini() as (sim, client):
        sim.inject(fault)
        messages = await converse(client)
    assert shows(messages)
    assert transcript(messages).endswith(sim.calls[0].reply)


async def test_live_takes_camel_case_and_standard_base64_and_answers_in_binary_frames():
    path = "/ws/google.ai.generativelanguage.v1beta.GenerativeService.BidiGenerateContent?key=key"
    turn = {"role": "user", "parts": [{"inlineData": {"mimeType": PCM, "data": b64(CLIP)}}]}
    async with serve() as sim, connect(sim.url.replace("http", "ws") + path, proxy=None) as socket:
        await socket.send(orjson.dumps({"setup": {"model": "models/sim-silent"}}))
        assert await socket.recv() == b'{"setupComplete":{}}'
        await socket.send(orjson.dumps({"clientContent": {"turns": [turn], "turnComplete": True}}))
        assert orjson.loads(await socket.recv())["serverContent"] == {"turnComplete": True}
    assert sim.calls[0].turns[0].audio_digest == zlib.crc32(CLIP)
