import time
import zlib

import pytest
from websockets.exceptions import ConnectionClosed

from ihbench_async.simulator import Settings, Turn, serve
from tests.simulator.clients import (
    CUT_OFF,
    MANUAL,
    b64,
    message,
    pcm,
    realtime,
    realtime_session,
    text_of,
    wav,
)

pytestmark = pytest.mark.anyio


async def test_a_reply_streams_and_is_recorded_with_its_context():
    async with realtime_session() as (sim, session):
        await session.seed()
        response = await session.ask()
    deltas = [event["delta"] for event in session.of_type("response.output_text.delta")]
    (call,) = sim.calls
    assert response["status"] == call.outcome == "completed"
    assert "".join(deltas) == text_of(response) == call.reply
    assert call.instructions == "Be brief."
    assert call.turns == (Turn("assistant", CUT_OFF), Turn("user", "", 2.0, zlib.crc32(pcm(2))))


async def test_usage_is_computed_from_the_context():
    async with realtime_session() as (_, session):
        await session.seed()
        usage = (await session.ask())["usage"]
    assert usage["input_token_details"]["audio_tokens"] == 20
    assert usage["input_token_details"]["text_tokens"] == 3 + 8
    assert usage["total_tokens"] == 31 + usage["output_tokens"]


async def test_a_clip_is_the_same_whole_or_in_chunks():
    clip = pcm(0.51)
    async with realtime_session() as (sim, session):
        await session.add(message("user", "input_audio", audio=b64(clip)))
        for start in range(0, len(clip), 960):
            await session.send("input_audio_buffer.append", audio=b64(clip[start : start + 960]))
        await session.send("input_audio_buffer.commit")
        await session.ask()
    whole, chunked = sim.calls[0].turns
    assert whole == chunked
    assert [(stream.audio_s, stream.chunks) for stream in sim.streams] == [(0.51, 26)]


async def test_items_are_chained_and_their_audio_is_not_echoed():
    async with realtime_session() as (_, session):
        await session.seed()
    first, second = session.of_type("conversation.item.added")
    assert (first["previous_item_id"], second["previous_item_id"]) == (None, first["item"]["id"])
    assert "audio" not in second["item"]["content"][0]


async def test_a_spoken_reply_has_audio_and_a_transcript():
    async with realtime_session() as (_, session):
        response = await session.ask(output_modalities=["audio"])
    assert session.of_type("response.output_audio.delta")
    assert response["output"][0]["content"][0]["transcript"]
    assert response["usage"]["output_token_details"]["audio_tokens"]


async def test_an_in_band_reply_stays_in_the_history():
    async with realtime_session() as (sim, session):
        first = await session.ask()
        await session.ask()
    assert first["conversation_id"]
    assert sim.calls[1].turns == (Turn("assistant", text_of(first)),)


async def test_out_of_band_replies_run_together_and_leave_no_trace():
    async with realtime_session(reply_s=0.1) as (sim, session):
        last = await session.seed()
        for epoch in "01":
            asked = {"conversation": "none", "metadata": {"epoch": epoch}}
            await session.send("response.create", response=asked)
        replies = [await session.done(), await session.done()]
        following = await session.add(message("user", "input_text", text="Go on."))
    assert {reply["metadata"]["epoch"] for reply in replies} == {"0", "1"}
    assert [reply["conversation_id"] for reply in replies] == [None, None]
    assert following["previous_item_id"] == last["item"]["id"]
    assert sim.calls[0].context == sim.calls[1].context


@pytest.mark.parametrize(("mode", "announced"), [("kept", True), ("kept-quietly", False)])
async def test_a_server_can_keep_out_of_band_replies(mode, announced):
    async with realtime_session(out_of_band=mode) as (_, session):
        reply = await session.ask(conversation="none")
        assert bool(session.of_type("conversation.item.added")) is announced
        following = await session.add(message("user", "input_text", text="Go on."))
    assert bool(reply["conversation_id"]) is announced
    assert following["previous_item_id"] == reply["output"][0]["id"]


async def test_response_input_replaces_the_context():
    async with realtime_session() as (sim, session):
        last = await session.seed()
        reference = {"type": "item_reference", "id": last["item"]["id"]}
        await session.ask(input=[message("user", "input_text", text="Hi"), reference])
        await session.ask(input=[])
    assert [(turn.text, turn.audio_s) for turn in sim.calls[0].turns] == [("Hi", 0), ("", 2)]
    assert sim.calls[1].turns == ()


async def test_the_output_cap_leaves_a_reply_incomplete():
    async with realtime_session() as (_, session):
        response = await session.ask(max_output_tokens=3)
    assert response["status_details"] == {"type": "incomplete", "reason": "max_output_tokens"}
    assert response["usage"]["output_tokens"] == 3


@pytest.mark.parametrize(
    ("change", "param"),
    [
        ({"temperature": 1.0}, "session.temperature"),
        ({"type": None}, "session.type"),
        ({"output_modalities": ["text", "audio"]}, "session.output_modalities"),
        ({"max_output_tokens": 4097}, "session.max_output_tokens"),
        ({"reasoning": {"effort": "huge"}}, "session.reasoning.effort"),
        (
            {"audio": {"input": {"format": {"type": "audio/pcm", "rate": 16_000}}}},
            "session.audio.input.format.rate",
        ),
    ],
)
async def test_a_bad_update_is_lost_and_the_socket_stays_open(change, param):
    async with realtime_session() as (sim, session):
        update = MANUAL | {"instructions": "Lost."} | change
        await session.send("session.update", session=update, event_id="mine")
        error = await session.error()
        await session.ask()
    assert (error["param"], error["event_id"]) == (param, "mine")
    assert sim.calls[0].instructions == "Be brief."


async def test_older_models_take_no_reasoning_effort():
    async with serve() as sim, realtime(sim, "gpt-realtime-1.5") as session:
        await session.send("session.update", session=MANUAL | {"reasoning": {"effort": "low"}})
        assert (await session.error())["param"] == "session.reasoning"


@pytest.mark.parametrize(
    ("event", "param"),
    [
        ({"item": message("assistant", "text", text="Hi")}, "item.content[0].type"),
        ({"item": message("assistant", "output_audio", audio="AAAA")}, "item.content[0].type"),
        ({"item": message("user", "input_audio", audio="-_-_")}, "item.content[0].audio"),
        ({"item": message("user", "input_audio", audio=b64(wav(0.2)))}, "item.content[0].audio"),
        ({"item": message("user", "input_text", text="Hi") | {"id": "x" * 33}}, "item.id"),
        (
            {"item": message("user", "input_text", text="Hi"), "previous_item_id": "none"},
            "previous_item_id",
        ),
    ],
)
async def test_a_bad_item_is_refused(event, param):
    async with realtime_session() as (_, session):
        await session.send("conversation.item.create", **event)
        assert (await session.error())["param"] == param


async def test_a_commit_needs_100_ms():
    async with realtime_session() as (_, session):
        await session.send("input_audio_buffer.append", audio=b64(pcm(0.099)))
        await session.send("input_audio_buffer.commit")
        assert (await session.error())["code"] == "input_audio_buffer_commit_empty"
        await session.send("input_audio_buffer.append", audio=b64(pcm(0.001)))
        await session.send("input_audio_buffer.commit")
        await session.until("input_audio_buffer.committed")


async def test_turn_detection_commits_before_the_client_can():
    async with realtime_session(forces_turn_detection=True) as (_, session):
        await session.send("input_audio_buffer.append", audio=b64(pcm(1)))
        await session.send("input_audio_buffer.commit")
        assert (await session.error())["code"] == "input_audio_buffer_commit_empty"
    assert session.of_type("session.updated")[0]["session"]["audio"]["input"]["turn_detection"]
    assert session.of_type("input_audio_buffer.committed")


async def test_only_one_response_may_write_to_the_conversation():
    async with realtime_session(first_token_s=60) as (_, session):
        await session.send("response.create")
        await session.send("response.create")
        assert (await session.error())["code"] == "conversation_already_has_active_response"


async def test_a_response_can_be_cancelled_once():
    async with realtime_session(first_token_s=60) as (_, session):
        await session.send("response.create")
        await session.send("response.cancel")
        assert (await session.done())["status_details"]["reason"] == "client_cancelled"
        await session.send("response.cancel")
        assert (await session.error())["code"] == "response_cancel_not_active"


async def test_truncating_a_spoken_reply_removes_its_transcript():
    async with realtime_session() as (sim, session):
        item_id = (await session.ask(output_modalities=["audio"]))["output"][0]["id"]
        await session.send(
            "conversation.item.truncate", item_id=item_id, content_index=0, audio_end_ms=100
        )
        await session.ask()
    assert sim.calls[1].turns == (Turn("assistant"),)


async def test_overflow_silently_drops_the_oldest_items():
    async with realtime_session(context_tokens=25) as (sim, session):
        await session.seed()
        assert (await session.ask())["status"] == "completed"
    assert [turn.role for turn in sim.calls[0].turns] == ["user"]


async def test_overflow_is_an_error_with_truncation_disabled():
    async with realtime_session(context_tokens=25) as (_, session):
        await session.configure(truncation="disabled")
        await session.seed()
        await session.send("response.create")
        assert (await session.error())["code"] == "context_length_exceeded"


async def test_history_audio_can_be_dropped_silently():
    async with realtime_session(drops_history_audio=True) as (sim, session):
        await session.seed()
        await session.seed()
        await session.ask()
    assert [turn.audio_s for turn in sim.calls[0].turns] == [0, 0, 0, 2]


async def test_a_session_expires_when_it_said_it_would():
    async with serve(Settings(session_s=0.05)) as sim, realtime(sim) as session:
        created = await session.until("session.created")
        assert (await session.error())["code"] == "session_expired"
        with pytest.raises(ConnectionClosed) as closed:
            await session.done()
    assert created["session"]["expires_at"] <= time.time()
    assert closed.value.rcvd.code == 1001


@pytest.mark.parametrize(
    ("options", "code", "close_code"),
    [
        ({"key": "wrong"}, "invalid_api_key", 3000),
        ({"model": "other"}, "invalid_model", 4000),
        ({"extra_headers": {"OpenAI-Beta": "realtime=v1"}}, "beta_api_shape_disabled", 4000),
    ],
)
async def test_bad_access_is_an_error_and_a_close_after_the_upgrade(options, code, close_code):
    settings = Settings(api_key="key", models=["sim-resumes"])
    async with serve(settings) as sim, realtime(sim, **options) as session:
        assert (await session.error())["code"] == code
        with pytest.raises(ConnectionClosed) as closed:
            await session.done()
    assert closed.value.rcvd.code == close_code
