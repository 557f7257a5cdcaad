"""Finds a real caller's turns and cut-ins, as a pure function of when each side spoke."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ihbench_async.analysis.timings import (
    LONGEST_STOP_S,
    QUIET_S,
    silent_cut_stops,
    time_cut_in,
    turn_at,
)
from ihbench_async.audio.voice_activity import Span

SHORTEST_WORD_S = 0.15

_TIME_TO_NOTICE_S = 0.7  # a caller who begins sooner after the agent has not heard it yet
_LEAST_OVERLAP_S = 0.1  # an agent that is quiet sooner had finished anyway
_LONGEST_PAUSE_S = 3.0  # after which the caller was waiting for an answer
_SHORT_PAUSE_S = 1.0  # which ends no turn, whatever the agent does in it
_AGENTS_LONGEST_PAUSE_S = 1.5
_LONGEST_BACKCHANNEL_S = 1.5
_GOODBYE_S = 0.3


@dataclass(frozen=True)
class CallerTurn:
    said: Span
    cut: Span | None  # the agent's turn that it cuts into

    @property
    def is_talked_through(self) -> bool:
        return self.cut is not None and self.cut.end_s - self.said.start_s > LONGEST_STOP_S


def caller_turns(caller: Sequence[Span], agent: Sequence[Span]) -> list[CallerTurn]:
    """`agent` has its turns."""
    turns: list[Span] = []
    for span in caller:
        if turns and _goes_on(turns[-1], span.start_s, agent):
            turns[-1] = Span(turns[-1].start_s, span.end_s)
        else:
            turns.append(span)
    return [
        CallerTurn(turn, _cut_turn(agent, turn.start_s, before.end_s))
        for before, turn in pairwise([Span(0, 0), *turns])
    ]


def _goes_on(turn: Span, at_s: float, agent: Sequence[Span]) -> bool:
    """Whether the caller only paused between this turn and `at_s`."""
    if at_s - turn.end_s >= _LONGEST_PAUSE_S:
        return False
    between = [each for each in agent if each.end_s > turn.end_s and each.start_s < at_s]
    answered_since_s = max(turn.start_s, turn.end_s - _TIME_TO_NOTICE_S)
    was_answered = any(
        answered_since_s < each.start_s <= at_s - _TIME_TO_NOTICE_S for each in between
    )
    if was_answered and at_s - turn.end_s >= _SHORT_PAUSE_S:
        return False
    heard_s = sum(min(each.end_s, at_s) - max(each.start_s, turn.end_s) for each in between)
    # A second try within the time that the agent has to stop is a part of the first.
    return heard_s < _SHORT_PAUSE_S or at_s - turn.start_s <= LONGEST_STOP_S


def _cut_turn(agent: Sequence[Span], at_s: float, since_s: float) -> Span | None:
    """`since_s` is when the caller last spoke."""
    turn = turn_at(agent, at_s)
    if turn is None or turn.end_s - at_s < _LEAST_OVERLAP_S:
        return None
    recently_s = max(since_s, turn.start_s - _AGENTS_LONGEST_PAUSE_S)
    had_the_floor = any(
        each.end_s > recently_s and each.start_s <= at_s - _TIME_TO_NOTICE_S for each in agent
    )
    return turn if had_the_floor else None


def time_cut_ins(
    turns: Sequence[CallerTurn],
    agent: Sequence[Span],
    end_s: float,
    cut_point_s: Callable[[int], float],
) -> dict[int, dict[str, Any]]:
    """A row's timings, by the turn's index. `end_s` is the end of the recording."""
    rows, points_s = {}, list(_silent_cut_points(turns, agent, cut_point_s))
    for index, turn in enumerate(turns):
        said, cut = turn.said, turn.cut
        if cut is None or (cut.end_s + QUIET_S > end_s and not turn.is_talked_through):
            continue  # or the line went dead before the agent could show what it would do
        until_s, reply_cut = _end_of_reply(said, cut, turns[index + 1 :], agent, end_s)
        earlier_s = [each for each in points_s if each < until_s]
        points_s = points_s[len(earlier_s) :]
        rows[index] = {
            "cut_at_s": said.start_s,
            "caller_end_s": said.end_s,
            "until_s": round(until_s, 3),
            **time_cut_in(agent, said, until_s),
            "reply_cut": reply_cut,
            "silent_cut_stops_s": silent_cut_stops(agent, earlier_s),
        }
    if rows:
        rows[max(rows)]["silent_cut_stops_s"] += silent_cut_stops(agent, points_s)
    return rows


def _end_of_reply(
    said: Span, cut: Span, later: Sequence[CallerTurn], agent: Sequence[Span], end_s: float
) -> tuple[float, bool]:
    """When the caller went on, and whether the agent's reply was cut short by then."""
    for turn in later:
        is_brief = turn.said.end_s - turn.said.start_s <= _LONGEST_BACKCHANNEL_S
        if turn.cut != cut and turn.is_talked_through and is_brief:
            continue  # the reply goes on through a "mm-hm"
        if cut.end_s <= turn.said.start_s < cut.end_s + QUIET_S and not turn.cut:
            # The agent did fall quiet, though it had no time to answer.
            return min(cut.end_s + QUIET_S, end_s), True
        speaking = turn_at(agent, turn.said.start_s)
        return turn.said.start_s, bool(
            speaking and speaking.end_s - turn.said.start_s >= _LEAST_OVERLAP_S
        )
    if agent[-1].end_s > end_s - _GOODBYE_S:
        return end_s, True
    return end_s, agent[-1] == cut and end_s - max(said.end_s, cut.end_s) < _LONGEST_PAUSE_S


def _silent_cut_points(
    turns: Sequence[CallerTurn], agent: Sequence[Span], cut_point_s: Callable[[int], float]
) -> Iterator[float]:
    """One in each of the agent's answers that the caller heard out."""
    since_s = -1.0
    for index, turn in enumerate(turns):
        first = next((each for each in agent if since_s < each.start_s < turn.said.start_s), None)
        if first and not turn.cut:
            point_s = first.start_s + cut_point_s(index)
            if point_s < turn.said.start_s:
                yield point_s
        since_s = turn.said.end_s
