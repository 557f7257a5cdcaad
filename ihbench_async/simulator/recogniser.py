"""Finds stretches of the recordings that the package ships, in audio, and gives their words.

It knows the duplex agents' speech and the callers of the sample dataset. Other sound has no words.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .duplex.backchannels import sample_callers
from .duplex.voice import RECORDING, Samples, read_clip, script

RATE = 8000

_FRAME = RATE // 50
_PROBE = 12 * _FRAME  # enough to tell any two places in the recordings apart
_BLOCK = 2**14
_LIKENESS = 0.75  # the correlation from which two sounds count as one recording
_FRAME_LIKENESS = 0.5
_MOST_UNLIKE_FRAMES = 4  # in a row, as where noise covers a soft sound
_QUIET = 10 ** (-45 / 10)  # as a power, where full scale is 1


class Recordings:
    """In one row, so that one search covers them all. A clip's words are spread evenly over it."""

    def __init__(self, clips: Sequence[tuple[Samples, Sequence[str]]], gap: int) -> None:
        self._words: list[tuple[float, str]] = []  # each with the place of its middle
        start = 0
        for clip, words in clips:
            first, last = np.flatnonzero(_power(clip) > _QUIET)[[0, -1]] * _FRAME
            each = (last + _FRAME - first) / len(words)
            self._words += [(start + first + (n + 0.5) * each, w) for n, w in enumerate(words)]
            start += len(clip) + gap
        self._row = np.concatenate([np.pad(clip, (0, gap)) for clip, _ in clips])
        # Many short transforms are far quicker than one long one.
        padded = np.pad(self._row, (0, _BLOCK))
        self._spectra = np.fft.rfft(sliding_window_view(padded, _BLOCK)[:: _BLOCK - _PROBE])
        energy = np.cumsum(np.pad(self._row, (1, _PROBE - 1)).astype(np.float64) ** 2)
        self._norms = np.sqrt(energy[_PROBE:] - energy[:-_PROBE] + 1e-4).astype(np.float32)

    def find(self, probe: Samples) -> int | None:
        """The first place where the row sounds most like this."""
        blocks = np.fft.irfft(self._spectra * np.fft.rfft(probe, _BLOCK).conj())
        products = blocks[:, :-_PROBE].ravel()[: len(self._row)]
        likeness = products / self._norms / np.linalg.norm(probe)
        best = likeness.max()
        return int(np.argmax(likeness > best - 1e-4)) if best >= _LIKENESS else None

    def follow(self, heard: Samples, place: int) -> int:
        """For how many samples the audio goes on as the row does from this place."""
        return _shared(self._row[place : place + len(heard)], heard)

    def follow_back(self, heard: Samples, place: int) -> int:
        return _shared(self._row[max(0, place - len(heard)) : place][::-1], heard[::-1])

    def words(self, place: int, length: int) -> list[str]:
        return [word for middle, word in self._words if place <= middle < place + length]


def recognise(audio: Samples) -> str:
    return " ".join(_words_in(audio))


def _words_in(audio: Samples) -> Iterator[str]:
    power, matched, next_search = _power(audio), 0, 0
    # A search starts only from a loud frame, since a soft one may be all noise.
    for start in np.flatnonzero(power > max(_QUIET, power.max(initial=0) / 100)) * _FRAME:
        if start < next_search:
            continue
        next_search = start + _PROBE
        for known in (_agent, _callers):
            if (place := (recordings := known()).find(audio[start : start + _PROBE])) is not None:
                earlier = recordings.follow_back(audio[matched:start], place)
                length = recordings.follow(audio[start:], place)
                yield from recordings.words(place - earlier, earlier + length)
                matched = next_search = start + length
                break


def _shared(known: Samples, heard: Samples) -> int:
    """The length of the beginning that the two have in common."""
    own = _frames(known)
    other = _frames(heard)[: len(own)]
    scale = np.linalg.norm(own, axis=1) * np.linalg.norm(other, axis=1) + 1e-9
    is_like = (own * other).sum(axis=1) / scale > _FRAME_LIKENESS
    length = unlike = 0
    for frame in np.flatnonzero((own**2).mean(axis=1) > _QUIET):
        length, unlike = (frame + 1, 0) if is_like[frame] else (length, unlike + 1)
        if unlike > _MOST_UNLIKE_FRAMES:
            break
    return int(length) * _FRAME


def _frames(samples: Samples) -> Samples:
    return samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME)


def _power(samples: Samples) -> Samples:
    power: Samples = (_frames(samples) ** 2).mean(axis=1)
    return power


@cache
def _agent() -> Recordings:
    """Twice over, since a long turn goes round."""
    return Recordings([(_frames(read_clip(RECORDING, RATE)).ravel(), script())] * 2, gap=0)


@cache
def _callers() -> Recordings:
    clips = [(read_clip(path, RATE), said["content"].split()) for path, said in sample_callers()]
    return Recordings(clips, gap=RATE // 4)
