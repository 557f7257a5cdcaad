"""Orders of events that the simulator doesn't produce, fed straight to the state machine."""

import json

import pytest

from ihbench_async import Fatal, Rejected, Reply, Throttled, Transient
from ihbench_async.backends.base import RepliesKept
from ihbench_async.backends.realtime.openai_protocol import OpenAIProtocol
from ihbench_async.config.loading import load_model_config
from ihbench_async.simulator import Settings, serve
from tests.support import calls

CONFIG = load_model_config({"backend": "openai-realtime", "model": "m"})


def asked_for(replies):
    protocol = OpenAIProtocol(CONFIG, out_of_band=True)
    protocol.receive({"type": "session.created"})
    protocol.configure("")
    protocol.receive({"type": "session.updated"})
    requests = [json.loads(protocol.request(tag)[0]) for tag in range(replies)]
    return protocol, [
        {"id": r["event_id"], "metadata": r["response"]["metadata"]} for r in requests
    ]


def created(response):
    return {"type": "response.created", "response": response}


def done(response, input_tokens=100):
    output = [{"type": "message", "content": [{"text": response["id"]}]}]
    ending = {"status": "completed", "output": output, "usage": {"input_tokens": input_tokens}}
    return {"type": "response.done", "response": response | ending}


def outcomes(protocol, *messages):
    events = [event for message in messages for event in protocol.receive(message)]
    return [(event.tag, type(event.outcome)) for event in events]


def test_replies_are_matched_to_requests_in_any_order():
    protocol, [first, second] = asked_for(2)
    ended = [
        e for m in (created(second), created(first), done(second)) for e in protocol.receive(m)
    ]
    assert [(event.tag, event.outcome.text) for event in ended] == [(1, second["id"])]


def test_a_server_that_answers_in_turn_and_keeps_each_reply_is_caught():
    protocol, responses = asked_for(3)
    messages = [m for n, r in enumerate(responses) for m in (created(r), done(r, 100 + 20 * n))]
    assert outcomes(protocol, *messages) == [(0, Reply), (1, RepliesKept), (2, RepliesKept)]


def test_a_throttle_charged_to_the_wrong_request_stops_nothing():
    protocol, [first, second] = asked_for(2)
    throttle = {"type": "error", "error": {"code": "rate_limit_exceeded"}}
    messages = [created(first), throttle, created(second), done(second), done(first)]
    assert outcomes(protocol, *messages) == [(1, Throttled), (0, Reply)]


def test_an_error_that_names_no_request_fails_the_session():
    protocol, [response] = asked_for(1)
    with pytest.raises(Transient):
        outcomes(protocol, created(response), {"type": "error", "error": {"message": "oops"}})


@pytest.mark.parametrize(
    "stray",
    [
        {"delta": "not "},
        {"type": "response.output_text.delta", "response_id": "x", "delta": "not "},
    ],
)
def test_words_that_belong_to_no_reply_fail_the_session(stray):
    protocol, [response] = asked_for(1)
    with pytest.raises(Transient):
        outcomes(protocol, created(response), stray)


def test_a_reply_that_nobody_asked_for_stops_the_model():
    with pytest.raises(Fatal, match="without being asked"):
        outcomes(asked_for(0)[0], created({"id": "theirs"}))


def test_a_server_that_ends_turns_only_at_silence_stops_the_model():
    protocol, _ = asked_for(0)
    protocol.end_speech()
    protocol.check_unsettled_turn()  # it may only be slow
    protocol.receive({"type": "input_audio_buffer.speech_started"})
    with pytest.raises(Fatal, match="pace: none"):
        protocol.check_unsettled_turn()


def test_refused_instructions_fail_only_their_conversation():
    error = {"code": "string_above_max_length", "param": "session.instructions"}
    with pytest.raises(Rejected):
        OpenAIProtocol(CONFIG).receive({"type": "error", "error": error})


@pytest.mark.anyio
async def test_the_fallback_no_longer_asks_out_of_band(runner, monkeypatch):
    monkeypatch.setattr(
        "ihbench_async.simulator.realtime.session.RealtimeSession.response_fields", {"metadata"}
    )
    async with serve(Settings()) as sim:
        assert (await runner(sim, epochs=2)).complete
    assert not any(call.out_of_band for call in calls(sim, "agent"))
