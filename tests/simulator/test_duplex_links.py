"""What each link says during a live call, and what it refuses."""

from xml.etree import ElementTree

import httpx
import pytest
from openai.types.realtime import RealtimeServerEvent
from pydantic import TypeAdapter
from websockets.exceptions import ConnectionClosed, InvalidStatus

from ihbench_async.simulator import Fault, Settings, serve
from tests.simulator.clients import b64, message, realtime
from tests.simulator.phones import (
    ACCOUNT,
    BACKCHANNEL,
    CALL,
    Gemini,
    OpenAi,
    Pcm,
    Twilio,
    Xai,
    cutting_in,
    dial,
    on_call,
    socket_to,
)
from tests.virtual_time import run_virtual

pytestmark = pytest.mark.anyio

FORM = {"CallSid": CALL, "AccountSid": ACCOUNT, "From": "+12025550100", "To": "+12025550199"}
MEDIA = {"track": "inbound", "chunk": "1", "timestamp": "0", "payload": b64(b"\xff" * 160)}


async def post(sim, path, **body):
    async with httpx.AsyncClient(base_url=sim.url, trust_env=False, verify=False) as client:
        return await client.post(path, **body)


async def test_the_webhook_names_the_socket_and_passes_its_query_on(sim):
    answer = await post(sim, "/twilio/deaf/voice?turn_s=0.1", data=FORM)
    assert answer.headers["x-ihbench-simulated"] == "1"
    stream = ElementTree.fromstring(answer.content).find("Connect/Stream")
    assert stream.get("url") == sim.url.replace("http", "ws") + "/twilio/deaf"
    parameters = {each.get("name"): each.get("value") for each in stream}
    async with socket_to(sim, "/twilio/deaf") as socket:
        assert socket.response.headers["x-ihbench-simulated"] == "1"
        phone = Twilio(socket)
        await phone.open(customParameters=parameters)
        phone.take(await socket.recv())
        await phone.event("stop", {"accountSid": ACCOUNT, "callSid": CALL})
        await phone.listen()
    (call,) = sim.live_calls
    assert (call.agent, call.link, call.form, call.got_stop) == ("deaf", "twilio", FORM, True)
    assert call.parameters == parameters
    assert phone.received == 800


@pytest.mark.parametrize(
    ("path", "body", "status", "words"),
    [
        ("/twilio/shy/voice", {"data": FORM}, 404, "Choose from yields"),
        ("/twilio/deaf/voice", {"json": FORM}, 400, "URL-encoded"),
        ("/twilio/deaf/voice", {"data": {"From": "me"}}, 400, "CallSid"),
        ("/twilio/deaf/voice?turn_s=0", {"data": FORM}, 400, "turn_s must be positive"),
    ],
)
async def test_the_webhook_refuses(sim, path, body, status, words):
    answer = await post(sim, path, **body)
    assert answer.status_code == status
    assert words in answer.text


@pytest.mark.parametrize(
    ("path", "status", "words"),
    [
        ("/twilio/shy", 404, "Choose from yields"),
        ("/twilio/deaf?stop_s=soon", 400, "stop_s must be a number"),
        ("/twilio/deaf?stop_s=inf", 400, "finite"),
        ("/pcm/deaf?greets=maybe", 400, "true or false"),
        ("/pcm/deaf?sample_rate=16k", 400, "from 8000 to 48000"),
    ],
)
async def test_a_bad_address_is_refused_at_the_upgrade(sim, path, status, words):
    with pytest.raises(InvalidStatus) as refused:
        await socket_to(sim, path)
    assert refused.value.response.status_code == status
    assert words in sim.refusals[0]


@pytest.mark.parametrize(
    ("event", "body", "changes", "words"),
    [
        ("media", MEDIA, {"sequenceNumber": 2}, "sequenceNumber"),
        ("media", MEDIA, {"streamSid": "MZ1"}, "streamSid"),
        ("media", MEDIA | {"chunk": "2"}, {}, "media.chunk"),
        ("media", MEDIA | {"timestamp": 0}, {}, "media.timestamp"),
        ("media", MEDIA | {"payload": "?"}, {}, "base64"),
        ("mark", {"name": "mine"}, {}, "echoed once each"),
        ("dtmf", {"track": "inbound_track", "digit": "x"}, {}, "dtmf.digit"),
        ("stop", {}, {}, "stop.accountSid"),
        ("clear", {}, {}, "'event'"),
    ],
)
async def test_twilio_closes_on_what_twilio_would_not_send(sim, event, body, changes, words):
    async with dial(sim, Twilio, "never-speaks") as phone:
        await phone.event(event, body, **changes)
        await phone.socket.wait_closed()
    assert phone.socket.close_code == 1008
    assert words in phone.socket.close_reason


@pytest.mark.parametrize(
    "changes", [{"callSid": "CA1"}, {"mediaFormat": {}}, {"customParameters": {"age": 7}}]
)
async def test_twilio_checks_the_start(sim, changes):
    async with dial(sim, Twilio, "deaf", **changes) as phone:
        await phone.socket.wait_closed()
    assert f"start.{next(iter(changes))}" in phone.socket.close_reason


def test_marks_are_recorded_with_when_they_were_due_and_echoed():
    sim, _, _ = on_call(cutting_in(then_s=0), Twilio, "yields")
    (call,) = sim.live_calls
    (turn,) = call.turns
    assert call.marks[-1].due_at == pytest.approx(turn.start_at + 6)
    for mark in call.marks:
        assert mark.echoed_at == pytest.approx(min(mark.due_at, turn.end_at), abs=0.021)


@pytest.mark.parametrize(("sent", "words"), [("{}", "binary"), (b"odd", "odd number")])
async def test_the_pcm_socket_takes_only_whole_samples(sim, sent, words):
    async with dial(sim, Pcm, "never-speaks") as phone:
        await phone.socket.send(sent)
        await phone.socket.wait_closed()
    assert words in phone.socket.close_reason


async def test_the_query_sets_one_calls_rate_and_settings(sim):
    async with socket_to(sim, "/pcm/deaf?sample_rate=24000&turn_s=0.2&token=t") as socket:
        assert len(await socket.recv()) == 9600
    assert sim.live_calls[0].query["token"] == "t"


async def test_the_socket_cap_applies_and_an_unrecorded_call_is_only_counted():
    async with (
        serve(Settings(max_sockets=1, record=False)) as sim,
        socket_to(sim, "/pcm/deaf") as socket,
    ):
        await socket.recv()
        with pytest.raises(InvalidStatus, match="429"):
            await socket_to(sim, "/pcm/deaf")
    assert (sim.counters.live_calls, sim.live_calls) == (1, [])


def test_an_upload_fault_drops_the_call_after_a_callers_turn():
    async def call():
        async with serve() as sim, dial(sim, Pcm, "yields") as phone:
            sim.inject(Fault.DROP_UPLOAD)
            with pytest.raises(ConnectionClosed):
                await cutting_in()(phone)
        return sim.live_calls[0]

    record = run_virtual(call)
    assert (len(record.caller_turns), len(record.turns)) == (1, 1)


@pytest.mark.parametrize(
    ("delivery", "status", "order"),
    [
        ("burst", "completed", ["done", "speech_started"]),
        ("realtime", "cancelled", ["speech_started", "done"]),
    ],
)
def test_realtime_events_fit_the_sdk_and_come_in_order(delivery, status, order):
    _, phone, _ = on_call(cutting_in(then_s=1.3), OpenAi, "yields", delivery=delivery)
    adapter = TypeAdapter(RealtimeServerEvent)
    for event in phone.seen:
        adapter.validate_python(event)
    kinds = [
        kind.rpartition(".")[2]
        for kind in (event["type"] for event in phone.seen)
        if kind in ("response.created", "response.done") or kind.startswith("input_audio_buffer")
    ]
    assert kinds[:6] == ["created", *order, "speech_stopped", "committed", "created"]
    response = phone.of_type("response.done")[0]["response"]
    assert response["status"] == status
    assert status == "completed" or response["status_details"]["reason"] == "turn_detected"
    assert response["usage"]["output_token_details"]["audio_tokens"] == 120
    deltas = phone.of_type("response.output_audio_transcript.delta")
    assert "".join(event["delta"] for event in deltas).startswith("Thank you for calling.")


@pytest.mark.parametrize("link", [OpenAi, Xai])
def test_a_truncation_is_recorded_unless_it_is_past_the_end(link):
    async def script(phone):
        await phone.wait(0.2)
        place = {"item_id": phone.of_type("response.output_audio.delta")[0]["item_id"]}
        for end_ms in (6001, 150):
            event = {"type": "conversation.item.truncate", "content_index": 0, **place}
            await phone.send(event | {"audio_end_ms": end_ms})
        await phone.wait(0.1)

    sim, phone, _ = on_call(script, link, "yields")
    assert "0 to 6000" in phone.of_type("error")[0]["error"]["message"]
    assert phone.of_type("conversation.item.truncated")[0]["audio_end_ms"] == 150
    assert [(cut.turn, cut.audio_end_ms) for cut in sim.live_calls[0].truncations] == [(0, 150)]


def test_a_cancel_stops_the_response_and_is_recorded():
    async def script(phone):
        await phone.wait(1)
        await phone.send({"type": "response.cancel"})
        await phone.wait(1)

    sim, phone, _ = on_call(script, OpenAi, "deaf", delivery="realtime")
    (done,) = phone.of_type("response.done")
    assert done["response"]["status_details"]["reason"] == "client_cancelled"
    assert phone.turns()[0][1] < 1.2
    assert sim.live_calls[0].cancelled


def test_a_backchannel_that_is_talked_through_causes_no_event():
    _, phone, _ = on_call(cutting_in(BACKCHANNEL), OpenAi, "yields")
    assert not [event for event in phone.seen if event["type"].startswith("input_audio_buffer")]


@pytest.mark.parametrize(
    ("link", "options"),
    [(OpenAi, {"interrupt_response": False}), (Gemini, {"activityHandling": "NO_INTERRUPTION"})],
)
def test_a_session_can_forbid_interruptions(link, options):
    _, phone, _ = on_call(cutting_in(BACKCHANNEL), link, "skittish", dialling=options, turn_s=3)
    start, end = phone.turns()[0]
    assert end - start == pytest.approx(3, abs=0.021)


def test_a_turn_over_the_quota_fails():
    sim, phone, _ = on_call(cutting_in(), OpenAi, "yields", requests_per_minute=1)
    statuses = [event["response"]["status"] for event in phone.of_type("response.done")]
    assert statuses == ["completed", "failed"]
    assert len(sim.live_calls[0].turns) == 1


async def test_history_reaches_the_agent_and_it_waits_to_be_asked(sim):
    async with realtime(sim, "sim-yields") as session:
        await session.add(message("assistant", "output_text", text="Good morning."))
        assert not session.of_type("response.created")
        await session.ask()
    assert [turn.text for turn in sim.calls[0].turns] == ["Good morning."]
    assert sim.live_calls[0].link == "openai-realtime"


async def test_without_turn_detection_the_name_is_any_models(sim):
    async with realtime(sim, "sim-yields") as session:
        await session.configure()
        await session.seed()
        assert (await session.ask())["status"] == "completed"
    assert not sim.live_calls


def signals(phone):
    names = ("generationComplete", "interrupted", "turnComplete")
    return [name for seen in phone.seen for name in names if name in seen.get("serverContent", {})]


@pytest.mark.parametrize(
    ("delivery", "first"), [("burst", ["generationComplete"]), ("realtime", [])]
)
def test_gemini_says_interrupted_and_then_completes_the_turn(delivery, first):
    _, phone, _ = on_call(cutting_in(then_s=5), Gemini, "yields", delivery=delivery, turn_s=3)
    assert signals(phone) == [
        *first,
        *("interrupted", "turnComplete", "generationComplete", "turnComplete"),
    ]
    usage = [seen["usageMetadata"] for seen in phone.seen if "usageMetadata" in seen]
    assert usage[0]["promptTokenCount"] < usage[1]["promptTokenCount"]
    assert phone.seen[1]["serverContent"]["outputTranscription"]["text"].startswith("Thank")


def test_a_typed_turn_interrupts_gemini_and_counts_as_a_cancel():
    async def script(phone):
        await phone.wait(1)
        await phone.type_turn()
        await phone.wait(1)

    sim, phone, _ = on_call(script, Gemini, "deaf", delivery="realtime")
    assert signals(phone) == ["interrupted", "turnComplete"]
    assert sim.live_calls[0].cancelled
    assert [turn.stopped for turn in sim.live_calls[0].turns] == [True, False]
