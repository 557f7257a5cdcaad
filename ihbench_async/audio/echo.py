"""Tells one side's own speech from the other side's voice, which may leak into its channel.

An echo is speech, so a voice-activity model passes it. But it rises and falls with the other
channel, later and weaker. That holds through codecs and loudspeakers, which a waveform doesn't
survive. So all of this works on each channel's power in each 10 ms.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from ihbench_async.audio.loudness import FRAMES_PER_S, Flags, Samples, joined, runs
from ihbench_async.audio.voice_activity import Span

# Lengths in frames of 10 ms.
_LONGEST_DELAY = 100
_LEAST_EVIDENCE = 150
_SYLLABLES = 51
_RISE = 3
_JITTER = 5
_TAIL = 40
_LONGEST_MASKED = 40  # a stretch of one's own speech that the echo may hide
_SHORTEST_OWN = 6

# Ratios of power.
_DECAY = 0.7  # in each frame: a room that rings for 0.4 s
_OVER_ECHO = 6
_OVER_NOISE = 4
_FAINT = 0.01  # of a side's usual level

_LEAST_CORRELATION = 0.3


class Echo(NamedTuple):
    delay_s: float
    gain: float  # of power


def find_echo(own: Samples, other: Samples, others_speech: Sequence[Span]) -> Echo | None:
    """The echo of `other` in `own`, judged where only the other side speaks."""
    alone = _flags(others_speech, len(own))
    alone &= uniform_filter1d(other, _SYLLABLES) > 2 * uniform_filter1d(own, _SYLLABLES)
    if len(at := np.flatnonzero(alone[:-_LONGEST_DELAY])) < _LEAST_EVIDENCE:
        return None
    ours, theirs = _rises(own), _rises(other)[at]
    matches = [_correlation(ours[at + delay], theirs) for delay in range(_LONGEST_DELAY)]
    if matches[delay := int(np.argmax(matches))] < _LEAST_CORRELATION:
        return None
    loud = at[other[at] >= np.median(other[at])]
    return Echo(delay / FRAMES_PER_S, float(np.median(own[loud + delay] / other[loud])))


def without_echo(speech: Sequence[Span], own: Samples, other: Samples, echo: Echo) -> list[Span]:
    """What is left of `speech` where it is clearly louder than the echo would be."""
    delayed = np.pad(other, (round(echo.delay_s * FRAMES_PER_S), 0))[: len(own)]
    ringing = maximum_filter1d(delayed, _JITTER)
    for _ in range(_TAIL):
        ringing[1:] = np.maximum(ringing[1:], _DECAY * ringing[:-1])
    expected, noise = _OVER_ECHO * echo.gain * ringing, max(1.0, float(np.percentile(own, 10)))
    sounds = _flags(speech, len(own))
    stands_out = sounds & (own > expected + _OVER_NOISE * noise)
    is_clear = sounds & (expected < noise / _OVER_NOISE)
    kept = joined(stands_out | is_clear, _LONGEST_MASKED) & sounds
    return [
        Span(start / FRAMES_PER_S, end / FRAMES_PER_S)
        for start, end in runs(kept)
        if np.count_nonzero(stands_out[start:end]) >= _SHORTEST_OWN
    ]


def without_faint(utterances: Sequence[Span], own: Samples) -> list[Span]:
    """Less those far below this side's usual level: voices in the room, or scraps of an echo."""
    spoken = own[_flags(utterances, len(own))]
    least = _FAINT * np.percentile(spoken, 90) if len(spoken) else 0
    return [each for each in utterances if own[_frames(each)].max(initial=0) > least]


def _rises(power: Samples) -> Samples:
    """How the level changes. Levels alone would match by chance, as they change so slowly."""
    level = np.log(power + 1)
    rises: Samples = (level - np.roll(level, _RISE)).clip(-2, 2)
    return rises


def _correlation(first: Samples, second: Samples) -> float:
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))


def _frames(span: Span) -> slice:
    return slice(round(span.start_s * FRAMES_PER_S), round(span.end_s * FRAMES_PER_S))


def _flags(spans: Sequence[Span], count: int) -> Flags:
    flags = np.zeros(count, bool)
    for span in spans:
        flags[_frames(span)] = True
    return flags
