"""What each duplex agent does, as heard by the caller."""

import json

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosed

from ihbench_async.simulator.audio import PCMU, pcm_at
from ihbench_async.simulator.duplex.backchannels import known_backchannels
from ihbench_async.simulator.duplex.listener import Listener
from ihbench_async.simulator.duplex.voice import voice
from tests.simulator.phones import (
    BACKCHANNEL,
    CUT_IN,
    LINKS,
    SAMPLE,
    Pcm,
    Twilio,
    clip,
    cutting_in,
    decode,
    encode,
    on_call,
)

DELIVERIES = ["burst", "realtime", "realtime-no-flush"]


def near(seconds, within=0.021):
    return pytest.approx(seconds, abs=within)


@pytest.mark.parametrize("delivery", DELIVERIES)
@pytest.mark.parametrize("link", LINKS)
def test_it_stops_and_answers_at_the_set_times(link, delivery):
    sim, phone, (start, end) = on_call(
        cutting_in(), link, "yields", delivery=delivery, stop_s=0.5, response_gap_s=1.0
    )
    greeting, answer = phone.turns()
    assert (greeting[1] - start, answer[0] - end) == near((0.5, 1.0))
    assert (near(greeting[1]) in phone.flushes) == (delivery != "realtime-no-flush")
    (call,) = sim.live_calls
    assert [turn.stopped for turn in call.turns] == [True, False]
    assert call.turns[0].end_at == near(phone.time_of(greeting[1]))
    assert call.turns[1].start_at == near(phone.time_of(answer[0]))
    assert call.caller_turns[0].start_at == near(phone.time_of(start))
    assert not sim.refusals
    assert not call.cancelled


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_its_noise_never_stops_and_moves_no_time(delivery):
    _, phone, (start, end) = on_call(
        cutting_in(), Twilio, "yields", delivery=delivery, agent_noise_snr_db=15
    )
    greeting, answer = phone.turns()
    assert (greeting[1] - start, answer[0] - end) == near((0.4, 1.2))
    levels = np.array(phone.played)
    between = levels[round(greeting[1] * 50) + 1 : round(answer[0] * 50) - 1]
    speech = levels[round(greeting[0] * 50) : round(greeting[1] * 50)]
    assert levels[3:].min() > 0
    assert 10 * np.log10(np.mean(speech**2) / np.mean(between**2)) == pytest.approx(15, abs=2)


def test_it_hears_the_caller_through_noise():
    noise = clip(CUT_IN, 8000).std() / 10 ** (15 / 20)
    _, phone, (start, end) = on_call(cutting_in(), Twilio, "yields", dialling={"noise": noise})
    greeting, answer = phone.turns()
    assert greeting[1] - start == near(0.4, 0.05)
    assert 1.0 < answer[0] - end <= 1.2  # the noise covers the last word's soft end


def test_yields_talks_through_a_backchannel_and_still_stops_for_a_cut_in_just_after_it():
    async def script(phone):
        await cutting_in(BACKCHANNEL, then_s=0.5)(phone)
        return await phone.say(CUT_IN)

    _, phone, (start, _) = on_call(script, Twilio, "yields")
    assert phone.turns() == [near((0.3, start + 0.4))]


def test_yields_does_not_answer_a_backchannel_that_it_talked_through():
    _, phone, _ = on_call(cutting_in(BACKCHANNEL, then_s=4), Pcm, "yields", turn_s=3)
    assert phone.turns() == [near((0.3, 3.3))]


def test_yields_can_be_given_other_backchannels():
    known = [SAMPLE / "audio" / "flight-rebook" / "17.ogg"]
    _, phone, (start, _) = on_call(cutting_in(BACKCHANNEL), Pcm, "yields", backchannels=known)
    assert phone.turns()[0][1] - start == near(0.4)


@pytest.mark.parametrize("snr_db", [100, 15])
def test_every_interruption_in_the_sample_is_told_from_its_backchannels(snr_db):
    lines = (SAMPLE / "conversations.jsonl").read_text(encoding="utf-8").splitlines()
    kinds = {
        f"{conversation['id']}/{index}": message["interruption_spec"]["interruption_type"]
        for conversation in map(json.loads, lines)
        for index, message in enumerate(conversation["conversation_history"])
        if "interruption_spec" in message
    }
    found = set()
    for name in kinds:
        speech, listener = clip(name, 8000), Listener()
        line = np.concatenate([np.zeros(8000), speech[:14].ravel()])
        line += np.random.default_rng(0).normal(0, speech.std() / 10 ** (snr_db / 20), len(line))
        listener.hear(encode(line, "ULAW"), PCMU, 0.0)
        if listener.utterance in known_backchannels(None):
            found.add(name)
    assert found == {name for name, kind in kinds.items() if kind == "filler"}
    assert len(found) == 6


def test_skittish_stops_for_a_backchannel_and_answers_it():
    _, phone, (start, end) = on_call(cutting_in(BACKCHANNEL), Pcm, "skittish")
    greeting, answer = phone.turns()
    assert (greeting[1] - start, answer[0] - end) == near((0.4, 1.2))


@pytest.mark.parametrize("link", LINKS)
def test_pauses_resumes_over_the_caller_and_answers_afterwards(link):
    _, phone, (start, end) = on_call(cutting_in(), link, "pauses", turn_s=3)
    greeting, rest, answer = phone.turns()
    assert (greeting[1] - start, rest[0] - greeting[1]) == near((0.4, 0.8))
    assert greeting[1] - greeting[0] + rest[1] - rest[0] == near(3)
    assert answer[0] - end == near(1.2)


@pytest.mark.parametrize("link", LINKS)
def test_deaf_answers_once_both_have_finished(link):
    _, phone, _ = on_call(cutting_in(then_s=3), link, "deaf")
    greeting, answer = phone.turns()
    assert (greeting[1] - greeting[0], answer[0] - greeting[1]) == near((6, 1.2))


def test_mute_answers_the_next_ordinary_turn_but_not_the_cut_in():
    async def script(phone):
        start, _ = await cutting_in(then_s=11)(phone)
        _, end = await cutting_in()(phone)
        return start, end

    _, phone, (start, end) = on_call(script, Twilio, "mute")
    greeting, answer = phone.turns()
    assert (greeting[1] - start, answer[0] - end) == near((0.4, 1.2))


def test_one_that_does_not_greet_answers_a_caller_who_speaks_from_the_first_frame():
    async def script(phone):
        _, end = await phone.say(CUT_IN)
        await phone.wait(3)
        return end

    _, phone, end = on_call(script, Pcm, "yields", greets=False, turn_s=1)
    assert phone.turns() == [near((end + 1.2, end + 2.2))]


def test_never_speaks():
    sim, phone, _ = on_call(cutting_in(), Twilio, "never-speaks")
    assert phone.received == 0
    assert len(sim.live_calls[0].caller_turns) == 1


@pytest.mark.parametrize("link", LINKS)
def test_hangs_up_during_its_second_turn(link):
    async def script(phone):
        with pytest.raises(ConnectionClosed, match="hung up"):
            await cutting_in()(phone)

    _, phone, _ = on_call(script, link, "hangs-up")
    _, answer = phone.turns()
    assert answer[1] - answer[0] == near(0.5, 0.05)


def test_floods_sends_far_more_than_can_be_played():
    _, phone, _ = on_call(lambda phone: phone.wait(1), Twilio, "floods")
    assert phone.received / 8000 > 30


def test_wrong_format_is_pcm_on_twilio():
    _, phone, _ = on_call(lambda phone: phone.wait(0.4), Twilio, "wrong-format", turn_s=1)
    assert phone.received == 16_000


def test_wrong_format_swaps_the_bytes_of_pcm():
    right, wrong = (voice(pcm_at(16_000), None, wrong).speech.data for wrong in (False, True))
    assert np.frombuffer(wrong, "<i2").byteswap().tobytes() == right


def test_its_speech_is_audible_in_every_frame_and_repeats_without_a_gap():
    speech = voice(PCMU, None, False).speech
    levels = decode(speech.read(0, 600) + speech.read(600, 600), "ULAW").reshape(1200, 160).std(1)
    assert np.sort(levels)[5] > 0.01
