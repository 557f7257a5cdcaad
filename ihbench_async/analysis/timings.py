"""What an agent did about a cut-in, as a pure function of when each side spoke."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from ihbench_async.audio.voice_activity import Span
from ihbench_async.store.rows import Reaction

QUIET_S = 0.5  # a voice's own pauses are shorter
LONGEST_STOP_S = 2.0
MUTE_S = 10.0

_EDGE_S = 0.1  # by which the live detector and the model may disagree
_ROUNDING_S = 1e-6


def turns_of(speech: Iterable[Span], quiet_s: float = QUIET_S) -> list[Span]:
    """Speech, joined over every pause that is shorter than `quiet_s`."""
    turns: list[Span] = []
    for span in speech:
        if turns and span.start_s - turns[-1].end_s < quiet_s - _ROUNDING_S:
            turns[-1] = Span(turns[-1].start_s, span.end_s)
        else:
            turns.append(span)
    return turns


def turn_at(turns: Sequence[Span], at_s: float) -> Span | None:
    return next((t for t in turns if t.start_s - _EDGE_S <= at_s <= t.end_s + _EDGE_S), None)


def time_cut_in(
    agent: Sequence[Span], caller: Span, until_s: float, *, was_missed: bool = False
) -> dict[str, Any]:
    """`agent` has its turns. Nothing after `until_s`, when the caller went on, is looked at."""
    cut = None if was_missed else turn_at(agent, caller.start_s)
    if cut is None:
        return {"reaction": "missed", "stop_s": None, "response_gap_s": None, "mute": False}
    has_ended = cut.end_s + QUIET_S <= until_s + _ROUNDING_S
    stop_s = round(max(0, cut.end_s - caller.start_s), 3) if has_ended else None
    later = [turn for turn in agent if cut.end_s < turn.start_s < until_s]
    reaction: Reaction = "talked_through"
    if stop_s is not None and stop_s <= LONGEST_STOP_S:
        reaction = "paused" if later and later[0].start_s < caller.end_s else "stopped"
    silence = Span(caller.end_s, caller.end_s + MUTE_S)
    speaks = any(t.end_s > silence.start_s and t.start_s < silence.end_s for t in (cut, *later))
    return {
        "reaction": reaction,
        "stop_s": stop_s,
        "response_gap_s": round(later[0].start_s - caller.end_s, 3) if later else None,
        "mute": not speaks and until_s >= silence.end_s - _EDGE_S,
    }


def silent_cut_stops(agent: Sequence[Span], points_s: Iterable[float]) -> list[float]:
    """What `stop_s` would be for a cut at each point, where the agent was speaking then."""
    turns = ((turn_at(agent, point_s), point_s) for point_s in points_s)
    return [round(turn.end_s - at_s, 3) for turn, at_s in turns if turn and turn.end_s > at_s]
