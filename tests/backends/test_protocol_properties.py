"""Whatever the order of a server's events, a reply is whole and its own, or is a failure."""

import json

from hypothesis import given
from hypothesis import strategies as st

from ihbench_async import ProviderError, Reply
from ihbench_async.backends.realtime.gemini_protocol import GeminiProtocol
from ihbench_async.backends.realtime.protocol import Ended
from tests.backends.test_openai_protocol import CONFIG, asked_for, created

PIECES = st.lists(st.text("ab é", min_size=1), max_size=5)
STATUSES = st.sampled_from(["completed", "failed", "cancelled", "incomplete"])
NOISE = st.lists(st.sampled_from([{}, {"type": "something.new"}, {"goAway": {}}]))


def interleaved(streams, chance):
    turns = [number for number, stream in enumerate(streams) for _ in stream]
    chance.shuffle(turns)
    queues = [iter(stream) for stream in streams]
    return [next(queues[number]) for number in turns]


def endings(protocol, messages):
    events = [event for message in messages for event in protocol.receive(message)]
    return [(event.tag, event.outcome) for event in events if isinstance(event, Ended)]


@given(st.lists(st.tuples(PIECES, STATUSES), min_size=1, max_size=4), NOISE, st.randoms())
def test_openai_replies_that_share_a_socket_never_mix(replies, noise, chance):
    protocol, responses = asked_for(len(replies))
    delta = {"type": "response.output_text.delta"}
    streams = [
        [
            created(response),
            *(delta | {"response_id": response["id"], "delta": piece} for piece in pieces),
            {"type": "response.done", "response": response | {"status": status, "output": []}},
        ]
        for response, (pieces, status) in zip(responses, replies, strict=True)
    ]
    ended = endings(protocol, interleaved([*streams, noise], chance))
    assert sorted(tag for tag, _ in ended) == list(range(len(replies)))
    for tag, outcome in ended:
        pieces, status = replies[tag]
        if status == "completed":
            assert outcome.text.strip() == "".join(pieces).strip()
        else:
            assert isinstance(outcome, ProviderError)


@given(PIECES, st.sampled_from([None, "RESPONSE_REJECTED"]), NOISE, st.randoms())
def test_a_gemini_reply_ends_once_with_all_of_its_transcript(pieces, reason, noise, chance):
    protocol = GeminiProtocol(CONFIG)
    protocol.configure("")
    protocol.receive({"setupComplete": {}})
    assert "activityEnd" in json.loads(protocol.request(7)[0])["realtimeInput"]
    words = [{"serverContent": {"outputTranscription": {"text": piece}}} for piece in pieces]
    generated = [{"serverContent": {"generationComplete": True}}]
    complete = {"serverContent": {"turnComplete": True, "turnCompleteReason": reason}}
    assert endings(protocol, interleaved([words, generated, noise], chance)) == []
    [(tag, outcome)] = endings(protocol, [complete, complete])
    assert (tag, isinstance(outcome, Reply)) == (7, reason is None)
    assert reason or outcome.text == "".join(pieces).strip()
