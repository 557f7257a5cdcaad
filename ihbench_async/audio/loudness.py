"""Tells sound from a line's steady noise by energy alone: in a recording, and as a call goes on."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # on the scale of 16-bit PCM
Flags = NDArray[np.bool_]  # one for each frame

FRAMES_PER_S = 100
FULL_SCALE = 32768

_AUDIBLE_POWER = FULL_SCALE**2 * 1e-5  # -50 dBFS
_DIGITAL_SILENCE_POWER = 1.0
_BAND_EDGES_HZ = (100, 200, 300, 450, 600, 800, 1100, 1500, 2000, 2700, 3500, 5000, 7500)

# Lengths in frames of 10 ms. Those of windows are odd, so that they have a middle.
_SHORTEST_PAUSE = 10
_LONGEST_DROPOUT = 20
_LONGEST_END = 20
_SMOOTHING = 11
_NOISE_WINDOW = 151

_NOISE_OVER_MINIMUM = 1.5  # a band's mean power over its least, in steady noise
_OVER_QUIET, _UNDER_SPEECH = 4, 0.1  # ratios of power
_LEAST_EVIDENCE = 18  # a log-likelihood ratio that steady noise doesn't reach


def voiced_part(samples: NDArray[np.int16], rate: int) -> slice:
    """From the first voiced 10 ms of a clip to the last. It is empty if there is none."""
    voiced = np.flatnonzero(voiced_frames(samples.astype(np.float32), rate))
    if not len(voiced):
        return slice(0, 0)
    start, end = (int(frame) * rate // FRAMES_PER_S for frame in (voiced[0], voiced[-1] + 1))
    return slice(start, min(end, len(samples)))


def voiced_frames(samples: Samples, rate: int) -> Flags:
    """For each 10 ms, whether it stands out from the noise around it.

    A soft syllable can be weaker than the noise in all, yet stronger in a band or two. So each
    band has its own floor, and the evidence of all bands is added up.
    """
    count, hop = math.ceil(len(samples) * FRAMES_PER_S / rate), rate // FRAMES_PER_S
    if not samples.any():
        return np.zeros(count, bool)
    padded = np.pad(samples, (hop // 2, 3 * hop))
    windows = sliding_window_view(padded, 2 * hop)[np.arange(count) * rate // FRAMES_PER_S]
    power = windows[:, hop // 2 : hop // 2 + hop].var(axis=1)

    spectra = np.abs(np.fft.rfft(windows * np.hanning(2 * hop).astype(np.float32))) ** 2
    edges = np.array([round(hz * 2 * hop / rate) for hz in _BAND_EDGES_HZ if hz < rate / 2])
    bands = np.add.reduceat(spectra, edges, axis=1)[:, :-1]

    # A dropout says nothing about the noise on either side of it.
    sounding = power >= _DIGITAL_SILENCE_POWER
    kept = sounding | ~joined(sounding, _LONGEST_DROPOUT)
    least = np.diff(edges) * hop * _AUDIBLE_POWER / 100  # or a band of nothing would count
    ratio = (bands[kept] / np.maximum(_noise_floor(bands[kept]), least)).clip(1)
    evidence = np.zeros(count)
    evidence[kept] = ((ratio - 1 - np.log(ratio)) * np.diff(edges) / 2).sum(axis=1)
    voiced: Flags = (power >= _AUDIBLE_POWER) & (evidence >= _LEAST_EVIDENCE)
    return _with_loud_ends(voiced, power) | _with_loud_ends(voiced[::-1], power[::-1])[::-1]


def _with_loud_ends(voiced: Flags, power: Samples) -> Flags:
    """In speech with no pause, the floor climbs. So an end is also held against the quiet after."""
    longer = voiced.copy()
    for start, end in runs(joined(voiced)):
        if len(quiet := power[end + _LONGEST_END : end + 2 * _LONGEST_END]):
            least = max(_OVER_QUIET * quiet.mean(), _UNDER_SPEECH * power[start:end].mean())
            longer[end : end + int(np.argmin(power[end : end + _LONGEST_END + 1] > least))] = True
    return longer


def _noise_floor(bands: Samples) -> Samples:
    """The highest level that each band keeps up for 1.5 s, which speech never does.

    Taking minima and then their maxima follows a step in the noise without lag on either side.
    """

    def around(values: Samples, width: int) -> Samples:
        return sliding_window_view(np.pad(values, [(width // 2,) * 2, (0, 0)]), width, axis=0)

    minima = around(around(bands, _SMOOTHING).mean(axis=2), _NOISE_WINDOW).min(axis=2)
    floor: Samples = around(minima, _NOISE_WINDOW + _SMOOTHING + 1).max(axis=2)
    return floor * _NOISE_OVER_MINIMUM


def runs(flags: Flags) -> list[tuple[int, int]]:
    """The start and end of each run of true flags."""
    changes = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(changes[::2], changes[1::2], strict=True))


def joined(flags: Flags, shortest_gap: int = _SHORTEST_PAUSE) -> Flags:
    """With the shorter gaps between runs filled in."""
    filled = flags.copy()
    for start, end in runs(~flags):
        if start > 0 and end < len(flags) and end - start < shortest_gap:
            filled[start:end] = True
    return filled


# Lengths in ticks of 20 ms.
_PAUSE_TICKS = 10
_HISS_TICKS = 15
_PITCH_TICKS = 6  # the last of those, in which a pitch is looked for
_HUM_TICKS = 50
_FALL_TICKS = 3
_FORMAT_TICKS = 50
_CLIPPED_TICKS = 8

# Ratios of power.
_STEADY_RANGE = 7
_OVER_NOISE = 2.5
_UNDER_NOISE = 0.4

_PITCH_HZ = (80, 400)
_LEAST_PERIODICITY = 0.5
_FORMAT_CHECKS = 5
_GARBLED_POWER = (0.25 * FULL_SCALE) ** 2
_GARBLED_SHARE = 0.7


class EnergyDetector:
    """Says whether each 20 ms of a call is voiced, at once and cheaply enough for every tick.

    The noise floor is the last level that held steady. The quietest recent level would not do,
    since it climbs into the speech of an agent who never pauses.
    """

    def __init__(self, rate: int) -> None:
        self._pitch_lags = slice(rate // _PITCH_HZ[1], rate // _PITCH_HZ[0])
        self._floor = 0.0
        self._ticks_under_floor = 0
        self._quiet_ticks = _PAUSE_TICKS
        # The present stretch of steady level, and whether it is the first after a pause.
        self._low = self._high = self._sum = 0.0
        self._steady_ticks = 0
        self._pitched, self._is_onset = False, True
        self._audible_ticks = self._garbled_ticks = self._clipped_ticks = 0
        self._is_garbled = False

    @property
    def is_garbled(self) -> bool:
        """Whether a second of the first five that were audible was in some other encoding."""
        return self._is_garbled

    def hear(self, frame: bytes) -> bool:
        """Takes one frame of PCM16, and returns whether it is voiced."""
        samples = np.frombuffer(frame, "<i2").astype(np.float32)
        power = float(samples.dot(samples)) / (len(samples) or 1)
        if power >= _DIGITAL_SILENCE_POWER:
            self._lower_floor(power)
        if power < _AUDIBLE_POWER:
            self.hear_nothing()
            return False
        if self._audible_ticks < _FORMAT_CHECKS * _FORMAT_TICKS:
            self._check_format(samples, power)
        if self._quiet_ticks >= _PAUSE_TICKS:
            # The sound may fill only a part of this frame, so its level isn't counted.
            self._is_onset, self._steady_ticks = True, 0
        else:
            self._raise_floor(samples, power)
        self._quiet_ticks = 0
        if power < _OVER_NOISE * self._floor:
            return False
        # Until a new sound has changed in level, only its pitch tells it from noise.
        return not self._is_onset or self._has_pitch(samples)

    def hear_nothing(self) -> None:
        """Takes a tick with no audio. The noise floor is kept, for when the stream goes on."""
        self._quiet_ticks += 1

    def _lower_floor(self, power: float) -> None:
        is_under = power < _UNDER_NOISE * self._floor
        self._ticks_under_floor = self._ticks_under_floor + 1 if is_under else 0
        if self._ticks_under_floor >= _FALL_TICKS:
            self._floor = power

    def _raise_floor(self, samples: Samples, power: float) -> None:
        self._low, self._high = min(self._low, power), max(self._high, power)
        if self._steady_ticks and self._high > _STEADY_RANGE * self._low:
            self._is_onset, self._steady_ticks = False, 0
        if not self._steady_ticks:
            self._low, self._high, self._sum, self._pitched = power, power, 0.0, False
        self._steady_ticks += 1
        self._sum += power
        if self._steady_ticks <= _HISS_TICKS - _PITCH_TICKS:
            return
        level = self._sum / self._steady_ticks
        is_known = level < _OVER_NOISE * self._floor
        # A run of vowels is steady too, so a sound with a pitch has to last longer.
        self._pitched = self._pitched or (not is_known and self._has_pitch(samples))
        if self._steady_ticks >= (_HUM_TICKS if self._pitched else _HISS_TICKS):
            self._floor = level

    def _has_pitch(self, samples: Samples) -> bool:
        spectrum = np.fft.rfft(samples, 2 * len(samples))
        correlation = np.fft.irfft(np.abs(spectrum) ** 2)
        peak = correlation[: len(samples)][self._pitch_lags].max(initial=0)
        return bool(peak > _LEAST_PERIODICITY * correlation[0])

    def _check_format(self, samples: Samples, power: float) -> None:
        """Misread bytes are loud and off centre, or loud and jagged.

        Speech that is as loud is smooth, or else clipped, which makes it only a little jagged.
        """
        if power > _GARBLED_POWER:
            is_off_centre = float(samples.mean()) ** 2 > power / 2
            smoothness = float(samples[1:].dot(samples[:-1])) / (power * len(samples))
            rail = 0.97 * np.abs(samples).max()
            at_each_rail = min(np.count_nonzero(samples > rail), np.count_nonzero(samples < -rail))
            is_clipped = at_each_rail > 0.07 * len(samples)
            if is_off_centre or smoothness < (0.3 if is_clipped else 0.9):
                self._garbled_ticks += 1
            elif is_clipped and smoothness > 0.6:
                self._clipped_ticks += 1  # the noise in the pauses of such speech can be as loud
        self._audible_ticks += 1
        if self._audible_ticks % _FORMAT_TICKS == 0 and self._clipped_ticks < _CLIPPED_TICKS:
            self._is_garbled |= self._garbled_ticks >= _GARBLED_SHARE * _FORMAT_TICKS
            self._garbled_ticks = 0
