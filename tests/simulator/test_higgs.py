from contextlib import asynccontextmanager, suppress

import orjson
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from ihbench_async.simulator import Fault, Settings, serve
from tests.simulator.clients import CUT_OFF, b64, message, pcm

pytestmark = pytest.mark.anyio

SESSION = {
    "model": "higgs-realtime",
    "output_modalities": ["text"],
    "audio": {"input": {"turn_detection": None}},
}
UPDATE = {"type": "session.update", "session": SESSION}
RESPOND = {"type": "response.create"}


@asynccontextmanager
async def higgs(sim, key="key"):
    url = sim.url.replace("http", "ws") + "/higgs/v1/realtime"
    headers = {"Authorization": f"Bearer {key}"}
    async with connect(url, additional_headers=headers, proxy=None) as socket:
        yield socket


async def exchange(sim, *events, key="key"):
    """What comes back, by type or error code, up to a reply's end, an error or a close."""
    names = []
    async with higgs(sim, key) as socket:
        with suppress(ConnectionClosed):
            for event in events:
                await socket.send(orjson.dumps(event).decode())
        try:
            while not names or names[-1] != "response.done":
                frame = await socket.recv()
                event = orjson.loads(frame) if frame.startswith("{") else {"type": frame}
                if event["type"] == "error":
                    return [*names, event["error"]["code"]]
                names.append(event["type"])
        except ConnectionClosed as closed:
            names.append(closed.rcvd.code)
    return names


def create(item):
    return {"type": "conversation.item.create", "item": item}


def append(samples):
    return {"type": "input_audio_buffer.append", "audio": b64(samples)}


async def test_history_is_text_items_and_committed_audio():
    history = [create(message("assistant", "text", text=CUT_OFF)), append(pcm(2)), append(pcm(2))]
    async with serve() as sim:
        names = await exchange(
            sim, UPDATE, *history, {"type": "input_audio_buffer.commit"}, RESPOND
        )
    assert names[:4] == [
        "session.created",
        "conversation.item.added",
        "input_audio_buffer.committed",
        "conversation.item.added",
    ]
    assert "conversation.item.done" not in names
    assert [(turn.text, turn.audio_s) for turn in sim.calls[0].turns] == [(CUT_OFF, 0), ("", 4)]
    assert sim.streams == []


async def test_the_client_must_speak_first_with_its_settings():
    async with serve() as sim:
        assert await exchange(sim, RESPOND) == ["invalid_value"]


@pytest.mark.parametrize(
    ("event", "code"),
    [
        (create(message("user", "input_audio", audio="AAAAAAAA")), "invalid_value"),
        (create(message("assistant", "output_text", text="Hi")), "invalid_value"),
        (append(bytes(786_434)), "string_above_max_length"),
        (RESPOND | {"response": {"conversation": "none"}}, "unknown_parameter"),
    ],
)
async def test_what_only_openai_takes_is_refused(event, code):
    async with serve() as sim:
        assert await exchange(sim, UPDATE, event) == ["session.created", code]


async def test_a_bad_key_closes_with_3000():
    async with serve(Settings(api_key="key")) as sim:
        assert await exchange(sim, UPDATE, key="wrong") == [3000]


@pytest.mark.parametrize(
    ("fault", "ending"),
    [
        (Fault.THROTTLE, [1013]),
        (Fault.DAILY_CAP, [4429]),
        (Fault.UNAVAILABLE, [1013]),
        (Fault.NO_CREDIT, [4429]),
        (Fault.VOICE_TASK_ONGOING, ["voice_output_task_ongoing"]),
        (Fault.IDLE_TIMEOUT, ["session.idle_timeout", 1000]),
        (Fault.SESSION_EXPIRED, ["session.max_duration_reached", 1000]),
    ],
)
async def test_each_failure_has_its_own_ending(fault, ending):
    async with serve() as sim:
        sim.inject(fault)
        assert (await exchange(sim, UPDATE, RESPOND))[-len(ending) :] == ending


async def test_an_upstream_error_is_a_response_with_no_output():
    async with serve() as sim:
        sim.inject(Fault.UPSTREAM_ERROR)
        names = await exchange(sim, UPDATE, RESPOND)
    assert (names[1:], sim.calls[0].outcome) == (["response.created", "response.done"], "broken")


async def test_noise_precedes_a_good_reply():
    async with serve() as sim:
        sim.inject(Fault.NOISE)
        names = await exchange(sim, UPDATE, RESPOND)
    assert (names[1], names[-1]) == ("keepalive", "response.done")
