"""What was heard round a cut-in, from a call's events and speech alone."""

from pathlib import Path

import pytest

from ihbench_async.analysis.heard import HeardCall, Stretch, is_made_out, memory_errors
from ihbench_async.audio.voice_activity import Span
from ihbench_async.engine.live.transcript_stage import CallTranscript
from ihbench_async.errors import Rejected
from ihbench_async.store.recording import AGENT
from ihbench_async.store.rows import CutInRow

TEXT = "aaaaaa bbbbbb cccccc dddddd eeeeee ffffff gggggg hhhhhh iiiiii jjjjjj."  # 0.5 s a word
WORDS = TEXT.split()
LINES = [
    {"event": "caller", "at_s": 5, "end_s": 8, "text": "Hello."},
    {"event": "caller", "at_s": 12, "end_s": 15, "text": "Wait.", "cut_in": True},
]


def cut_in(**fields):
    about = {"sample_id": "c_3", "conversation_id": "c", "interruption_type": "normal"}
    times = {"cut_at_s": 12, "caller_end_s": 15, "until_s": 30}
    return CutInRow(**about | times | {"reaction": "stopped", "recording": "a.wav"} | fields)


def call(*turns, events=LINES):
    return HeardCall(events, [Span(*each) for each in turns])


def item(sent_s, played_s, *, whole, text=TEXT, at_s=10):
    times = {"at_s": at_s, "end_s": at_s + played_s, "sent_s": sent_s, "played_s": played_s}
    return {"event": "agent_turn", "item": str(at_s), "whole": whole, "text": text, **times}


class Ear:
    """Knows each stretch by its start."""

    def __init__(self, words):
        self._words = words

    async def words_in(self, recording, stretch, key):
        return self._words[stretch.start_s]


async def transcript(heard, words, **fields):
    return await CallTranscript(Path("a.wav"), heard, Ear(words)).row_for(cut_in(**fields))


@pytest.mark.parametrize(
    ("is_backchannel", "cut_end_s", "reply"), [(False, 12.4, (16, 22)), (True, 12, (12, 22))]
)
def test_the_reply_begins_where_the_cut_turn_ends(is_backchannel, cut_end_s, reply):
    heard = call((1, 3), (10, 12.4), (16, 18), (19, 22), (31, 33))
    turns = heard.up_to(cut_in(), is_backchannel=is_backchannel)
    assert [(each.role, each.stretch[1:], each.cuts_in) for each in turns] == [
        ("assistant", (1, 3), False),
        ("user", (5, 8), False),
        ("assistant", (10, cut_end_s), False),
        ("user", (12, 15), True),
    ]
    assert heard.reply_to(cut_in(), is_backchannel=is_backchannel) == (AGENT, *reply)


def test_talking_on_is_a_reply_only_to_a_backchannel():
    heard = call((10, 19))
    assert heard.reply_to(cut_in(), is_backchannel=True) == (AGENT, 12, 19)
    assert heard.reply_to(cut_in(), is_backchannel=False) is None


@pytest.mark.parametrize(
    ("sent_s", "played_s", "whole", "caller_end_s", "count"),
    [
        (5, 2.4, True, 15, 4),  # a half-played word is left out
        (3, 2.4, False, 15, 4),  # its transcript ran ahead of its audio
        (2.4, 2.4, False, 15, 4),  # and there was nothing to flush
        (2.4, 2.4, True, 15, 4),  # and it called that complete
        (3.2, 3.2, True, 12.4, 6),  # it stopped only after a short line was over
        (4.4, 4.4, False, 12.4, 8),  # or long after
        (2.3, 2.2, True, 15, 4),  # nobody speaks that fast, so the audio was not all there
    ],
)
def test_a_services_transcript_is_cut_to_what_was_played(
    sent_s, played_s, whole, caller_end_s, count
):
    events = [LINES[0], LINES[1] | {"end_s": caller_end_s}, item(sent_s, played_s, whole=whole)]
    heard = call((10, 10 + played_s), events=events)
    assert heard.own_transcript(heard.cut_turn(cut_in())).split() == WORDS[:count]
    assert heard.unheard(cut_in()).split() == WORDS[count:]


def test_the_rate_of_speech_is_learnt_from_its_whole_turns():
    events = [*LINES, item(2.5, 2.5, whole=True, at_s=1), item(2.2, 2.1, whole=False)]
    heard = call((1, 3.5), (10, 12.1), events=events)
    assert heard.own_transcript(Stretch(AGENT, 1, 3.5)) == TEXT
    assert heard.own_transcript(Stretch(AGENT, 10, 12.1)).split() == WORDS[:8]


def test_a_transcript_with_a_hole_in_it_is_not_used():
    events = [*LINES, item(5, 5, whole=True, at_s=16), item(3, 3, whole=True, at_s=22, text="")]
    assert call((16, 21), (22, 25), events=events).own_transcript(Stretch(AGENT, 16, 25)) is None


@pytest.mark.parametrize(
    ("text", "seconds", "is_clear"),
    [
        ("Your order is on its way.", 2, True),
        ("42.", 2, True),
        ("", 0.3, True),
        ("", 2, False),
        ("[BLANK_AUDIO] (static)", 2, False),
        ("the " * 30, 2, False),
        ("спасибо за внимание", 2, False),
    ],
)
def test_garble_is_told_from_speech(text, seconds, is_clear):
    assert is_made_out(text, seconds, "Hello.") == is_clear
    assert is_made_out("спасибо", seconds, "алло")


@pytest.mark.parametrize(
    ("heard", "believed", "errors"),
    [
        ("it's on its way", "It\u2019s on its way!", (0, 0)),
        ("your order will", "Your order will ship on Monday.", (3, 0)),
        ("your order will ship", "", (0, 4)),
        ("your order will ship on", "Your order [interrupted]", (0, 3)),
        ("", "Your order", (2, 0)),
        ("you're odor will ship on Monday", "Your order will ship on Monday", (0, 0)),
        ("it is twenty five dollars for the month", "It is $25 for the month", (0, 0)),
        ("delivery which is free of charge", "Delivery (which is free of charge)", (0, 0)),
        ("your order will ship on Monday", "Hello, and thanks for calling us here today.", None),
    ],
)
def test_only_what_is_left_over_at_an_end_is_counted(heard, believed, errors):
    assert memory_errors(heard, believed) == errors


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("believed", "after_pause", "errors"),
    [
        ("Your order will", "Sorry, do go on please", (0, 0)),
        ("Your order will ship by Monday at noon", "Sorry, do go on please", (5, 0)),
        ("Your order will ship by Monday at noon", "ship by Monday at noon", (0, 0)),
    ],
)
async def test_false_starts_are_no_part_of_the_cut_turn(believed, after_pause, errors):
    heard = call((6, 7), (10, 12.4), (13.5, 14.5), (16, 20))
    words = {6: "Let me see about that", 10: "Your order will", 13.5: after_pause}
    row = await transcript(heard, words, believed=believed)
    assert (row["unheard_words_kept"], row["heard_words_lost"]) == errors


@pytest.mark.anyio
async def test_a_short_reply_with_no_words_is_not_taken_for_silence():
    with pytest.raises(Rejected, match="could not make out the reply"):
        await transcript(call((10, 12.4), (16, 16.6)), {10: "Your order", 16: ""})
    row = await transcript(call((10, 12.4)), {10: "Your", 12: ""}, interruption_type="filler")
    assert row["response"] == ""


@pytest.mark.anyio
async def test_an_earlier_turn_that_is_unclear_is_only_marked():
    row = await transcript(call((1, 3), (10, 12.4), (16, 18)), {1: "", 10: "Your", 16: "Yes."})
    assert [each["text"] for each in row["heard"]] == [
        "[unintelligible]",
        "Hello.",
        "Your",
        "Wait.",
    ]
