"""What is measured, against agents whose delays are known."""

import numpy as np
import pytest
import soundfile

from ihbench_async import UsageError, summarize_calls
from ihbench_async.analysis.timings import silent_cut_stops, time_cut_in, turns_of
from ihbench_async.audio.voice_activity import DEFAULT_MODEL, Span, model_file
from ihbench_async.simulator import Settings, serve
from tests.live.calling import (
    BACKCHANNEL,
    CALLS,
    CORRECTION,
    LATER,
    LINKS,
    config,
    events,
    place,
    rows,
    virtual,
)


def timed(speech, caller=(10, 13), until_s=30):
    found = time_cut_in(turns_of(Span(*each) for each in speech), Span(*caller), until_s)
    return tuple(found.values())


@pytest.mark.parametrize(
    ("speech", "expected"),
    [
        ([(8, 10.4), (14, 18)], ("stopped", 0.4, 1, False)),
        ([(8, 10.4), (10.8, 11), (14, 18)], ("stopped", 1, 1, False)),  # a pause is no stop
        ([(8, 10.4), (10.9, 16)], ("paused", 0.4, -2.1, False)),
        ([(8, 12), (14, 18)], ("stopped", 2, 1, False)),
        ([(8, 12.01), (14, 18)], ("talked_through", 2.01, 1, False)),
        ([(8, 16)], ("talked_through", 6, None, False)),
        ([(8, 29.8)], ("talked_through", None, None, False)),
        ([(8, 10.4)], ("stopped", 0.4, None, True)),
        ([(8, 10.4), (23.5, 25)], ("stopped", 0.4, 10.5, True)),
        ([(8, 10.4), (31, 35)], ("stopped", 0.4, None, True)),  # that answers the next line
        ([(8, 9), (14, 18)], ("missed", None, None, False)),
    ],
)
def test_each_timing_is_as_defined(speech, expected):
    assert timed(speech) == expected


def test_an_agent_is_not_mute_unless_the_caller_waited():
    assert timed([(8, 10.4)], until_s=16) == ("stopped", 0.4, None, False)


def test_a_silent_cut_counts_only_while_the_agent_speaks():
    assert silent_cut_stops([Span(0, 3), Span(10, 20)], [2, 3.05, 12]) == [1, 8]


@pytest.mark.parametrize("delivery", ["burst", "realtime", "realtime-no-flush"])
@pytest.mark.parametrize("link", LINKS)
@virtual
async def test_known_delays_are_measured(link, delivery):
    async with serve(Settings(stop_s=0.53, response_gap_s=1.37, delivery=delivery)) as sim:
        assert (await place(config(sim, link))).complete
    row = rows()[CORRECTION]
    assert (row["reaction"], row["mute"], row["simulated"]) == ("stopped", False, True)
    assert row["stop_s"] == pytest.approx(0.53, abs=0.02)
    assert row["response_gap_s"] == pytest.approx(1.37, abs=0.03)
    assert not any(each.cancelled for each in sim.live_calls)


@virtual
async def test_the_model_finds_speech_in_noise():
    try:
        model_file(DEFAULT_MODEL)
    except UsageError as error:
        pytest.skip(str(error))
    async with serve(Settings(agent_noise_snr_db=15)) as sim:
        await place(config(sim), voice_activity_model=None)
    row = rows()[CORRECTION]
    assert row["voice_activity"] == DEFAULT_MODEL
    assert (row["stop_s"], row["response_gap_s"]) == pytest.approx((0.4, 1.2), abs=0.1)


@pytest.mark.parametrize(
    ("agent", "to_a_correction", "to_a_backchannel", "mute"),
    [
        ("yields", "stopped", "talked_through", False),
        ("skittish", "stopped", "stopped", False),
        ("pauses", "paused", "stopped", False),
        ("deaf", "talked_through", "talked_through", False),
        ("mute", "stopped", "stopped", True),
    ],
)
@virtual
async def test_agents_are_told_apart(agent, to_a_correction, to_a_backchannel, mute):
    async with serve() as sim:
        await place(config(sim, "openai-realtime", agent), CORRECTION, BACKCHANNEL)
    assert rows()[CORRECTION]["reaction"] == to_a_correction
    assert rows()[BACKCHANNEL]["reaction"] == to_a_backchannel
    assert rows()[CORRECTION]["mute"] == mute
    assert summarize_calls("out")["bot"].mute_rate.value == mute


@virtual
async def test_a_turn_that_ends_first_is_missed_and_the_line_is_still_said():
    async with serve(Settings(turn_s=0.8)) as sim:
        await place(config(sim))
    row = rows()[CORRECTION]
    assert (row["reaction"], row["stop_s"], row["response_gap_s"]) == ("missed", None, None)
    assert [each["message"] for each in events(row, "caller")] == [1, 3, 5]


@virtual
async def test_two_cut_ins_in_a_row_take_two_calls_and_no_reply_is_cut():
    async with serve() as sim:
        await place(config(sim, agent="skittish"), CORRECTION, BACKCHANNEL, LATER)
    cut = [[i for i, turn in enumerate(each.turns) if turn.stopped] for each in sim.live_calls]
    assert sorted(cut) == [[2, 5], [3]]
    assert rows()[CORRECTION]["recording"] == rows()[LATER]["recording"]


@virtual
async def test_the_cut_point_goes_by_sample_and_epoch_alone():
    async with serve() as sim:
        for link in ("twilio", "openai-realtime"):
            await place(config(sim, link, "skittish", max_workers=1), epochs=2, overwrite=True)
    heard = [t.end_at - t.start_at - 0.4 for c in sim.live_calls for t in c.turns if t.stopped]
    assert heard[:2] == pytest.approx(heard[2:], abs=0.04)
    assert all(1 <= each <= 4.04 for each in heard)
    assert abs(heard[0] - heard[1]) > 0.1


@virtual
async def test_the_recording_has_the_caller_left_and_the_agent_as_played_right():
    async with serve() as sim:
        await place(config(sim, "openai-realtime"))
    row = rows()[CORRECTION]
    sound, rate = soundfile.read(CALLS.parent / row["recording"])

    def level(channel, start_s, end_s):
        return np.abs(sound[round(start_s * rate) : round(end_s * rate), channel]).max()

    cut_s = row["cut_at_s"]
    assert level(0, cut_s - 1, cut_s) == 0 < level(0, cut_s, cut_s + 0.02)
    assert level(1, cut_s + 0.42, row["caller_end_s"]) == 0 < level(1, cut_s + 0.3, cut_s + 0.39)
    assert events(row, "flush")[-1]["dropped_s"] > 1


@pytest.mark.parametrize("link", ["twilio", "openai-realtime"])
@virtual
async def test_the_phone_channel_and_noise_apply(link):
    async with serve() as sim:
        await place(config(sim, link, "skittish", channel="phone", noise_snr_db=15))
    assert rows()[CORRECTION]["stop_s"] == pytest.approx(0.4, abs=0.1)
