import orjson
import pytest

from ihbench_async.simulator import Settings, serve
from tests.simulator.clients import CUT_OFF, b64, message, realtime

pytestmark = pytest.mark.anyio


def update(**session):
    return {"type": "session.update", "session": session}


def create(item):
    return {"type": "conversation.item.create", "item": item}


async def exchange(*events, **settings):
    """All that comes back, up to a reply's end or an error."""
    async with serve(Settings(**settings)) as sim, realtime(sim, prefix="/xai/v1") as session:
        for event in events:
            await session.connection.send_raw(orjson.dumps(event).decode())
        got = []
        while not got or got[-1]["type"] not in ("response.done", "error"):
            got.append(orjson.loads(await session.connection.recv_bytes()))
    return sim, got


async def test_a_reply_has_the_recorded_shape():
    sim, got = await exchange(
        update(instructions="Be brief.", voice="eve", reasoning={"effort": "none"}),
        create(message("assistant", "output_text", text=CUT_OFF)),
        create(message("user", "input_text", text="Go on.")),
        {"type": "response.create"},
    )
    names, done = [event["type"] for event in got], got[-1]
    assert names[:4] == ["session.created", "conversation.created", "ping", "session.updated"]
    assert "conversation.item.done" not in names
    assert (got[3]["session"]["voice"], got[3]["session"]["turn_detection"]) == (
        "eve",
        {"type": None},
    )
    assert "content" not in got[-2]["item"]
    response = done["response"]
    assert (response["status_details"], response["usage"]) == ("unimplemented", {})
    assert response["output"][0]["content"] == [{"type": "audio", "transcript": sim.calls[0].reply}]
    assert done["usage"]["input_tokens"] == 2


@pytest.mark.parametrize(
    ("event", "param"),
    [
        (update(output_modalities=["text"]), "session.output_modalities"),
        (update(audio={"input": {"turn_detection": None}}), "session.audio.input.turn_detection"),
        (update(reasoning={"effort": "low"}), "session.reasoning.effort"),
        (create(message("user", "input_audio", audio=b64(bytes(9600)))), "item.content[0].type"),
        (
            {"type": "response.create", "response": {"conversation": "none"}},
            "response.conversation",
        ),
    ],
)
async def test_what_only_openai_takes_is_refused(event, param):
    _, got = await exchange(event)
    assert got[-1]["error"]["param"] == param
