"""Which of a real caller's turns are cut-ins, given when each side spoke."""

import pytest

from ihbench_async.analysis.cut_ins import caller_turns, time_cut_ins
from ihbench_async.analysis.timings import turns_of
from ihbench_async.audio.voice_activity import Span


def timed(caller, agent, *fields, end_s=40):
    agent = turns_of(Span(*each) for each in agent)
    turns = caller_turns([Span(*each) for each in caller], agent)
    rows = time_cut_ins(turns, agent, end_s, lambda _: 2)
    return [tuple(row[name] for name in fields) for row in rows.values()]


CASES = {
    "plain": ([(5, 7)], [(2, 5.4), (8, 12)], [(5, 7, "stopped")]),
    "in a short pause of the agent's": ([(5, 7)], [(2, 4.8), (5.2, 5.6)], [(5, 7, "stopped")]),
    "just after a long one": ([(5, 7)], [(1, 4), (4.9, 5.4)], [(5, 7, "stopped")]),
    "a turn with pauses": ([(5, 6), (7.5, 9)], [(2, 5.4), (10, 12)], [(5, 9, "stopped")]),
    "the agent resumes in one": ([(5, 6), (6.9, 9)], [(2, 5.4), (6, 12)], [(5, 9, "paused")]),
    "a second try": ([(5, 5.3), (6.5, 8)], [(2, 6.8), (9, 12)], [(5, 8, "stopped")]),
    "twice in one turn": (
        [(5, 5.4), (9, 11)],
        [(2, 9.4), (12, 15)],
        [(5, 5.4, "talked_through"), (9, 11, "stopped")],
    ),
    "a backchannel, and then an answer": (
        [(5, 5.4), (8, 10)],
        [(2, 7.6), (11, 15)],
        [(5, 5.4, "talked_through")],
    ),
    "the caller goes on as soon as it is quiet": (
        [(5, 5.4), (7.1, 9)],
        [(2, 6.9), (10, 15)],
        [(5, 5.4, "stopped")],
    ),
    "taking turns": ([(5, 7)], [(2, 4.5), (8, 12)], []),
    "on the agent's last sound": ([(5, 7)], [(2, 5.05), (8, 12)], []),
    "the agent talks over the caller": ([(5, 9)], [(1, 4), (7, 12)], []),
    "it begins in the caller's pause": ([(5, 7), (8.5, 10)], [(1, 4), (8.2, 8.9)], []),
    "both begin at once": ([(10.2, 12)], [(1, 4), (10, 10.6)], []),
    "the call ends before it can stop": ([(39, 40)], [(35, 40)], []),
}


@pytest.mark.parametrize(("caller", "agent", "expected"), CASES.values(), ids=CASES)
def test_cut_ins_are_found(caller, agent, expected):
    assert timed(caller, agent, "cut_at_s", "caller_end_s", "reaction") == expected


@pytest.mark.parametrize(
    ("later", "reply", "end_s", "expected"),
    [
        ([(14, 16)], [(8, 13)], 40, (14, False, False)),
        ([(10, 12)], [(8, 10.4)], 40, (10, True, False)),  # by the next cut-in
        ([(9, 9.4), (14, 16)], [(8, 13)], 40, (14, False, False)),  # it goes on through a "mm-hm"
        ([], [(8, 13)], 13, (13, True, False)),
        ([], [], 8, (8, True, False)),  # it had no time to begin
        ([(12, 13)], [], 40, (12, False, False)),
        ([(18, 19)], [], 40, (18, False, True)),
    ],
)
def test_a_reply_is_cut_only_if_the_agent_had_no_chance_to_finish(later, reply, end_s, expected):
    rows = timed([(5, 7), *later], [(2, 5.4), *reply], "until_s", "reply_cut", "mute", end_s=end_s)
    assert rows[0] == expected


def test_silent_cut_points_are_in_the_turns_that_nobody_cut():
    caller = [(6, 7), (10, 11), (16, 17), (21, 22), (30, 31)]
    agent = [(0, 5), (8, 10.4), (12, 15), (18, 19), (23, 29)]
    assert timed(caller, agent, "silent_cut_stops_s") == [([3, 1, 4],)]
