"""Finds the speech in a recording: a model says which sounds are speech, and energy where they end.

All of it blocks, so call it in a thread. Threads can share one model.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from ihbench_async.audio.loudness import (
    FRAMES_PER_S,
    FULL_SCALE,
    Flags,
    Samples,
    joined,
    runs,
    voiced_frames,
)
from ihbench_async.errors import UsageError

DEFAULT_MODEL = "onnx-community/pyannote-segmentation-3.0"
_DEFAULT_REVISION = "733a93b6473d019a773298e08cefa686894b1854"
_MODEL_FILE = "onnx/model.onnx"
_HUB_TIMEOUT_S = 4

_MODEL_RATE = 16000
_MODEL_CLASSES = 7  # nobody, each of three speakers, and each pair of them
_MODEL_HOP, _MODEL_FIELD = 270, 991  # samples between the model's frames, and under each

_BLOCK_S = 30
_MARGIN_S = 2  # on each side of a block, for the noise floor

_LOWEST_TONE_HZ = 300  # a hummed "mm" is nearly as pure, but lower
_TONE_BINS, _TONE_PURITY = 6, 0.93  # two frequencies hold this share of the power

# Lengths in frames of 10 ms.
_LONGEST_WINDOW = 1000
_CONTEXT = 30  # what the model hears on each side of a sound
_SHORTEST_TONE, _LONGEST_TONE = 8, 200  # a longer one is a part of the noise floor
_LONGEST_CLICK = 2
_LONGEST_SCRAP = 40  # of a word, which the model can miss at an edge or a cut
_SCRAP_REACH = 100  # a pause between sentences


class Span(NamedTuple):
    start_s: float
    end_s: float


def model_file(name: str) -> Path:
    """The ONNX file of a model on the hub, in a folder, or at a path. A cached one needs no hub."""
    path = Path(name).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        for file in (path / _MODEL_FILE, path / "model.onnx"):
            if file.is_file():
                return file
        raise UsageError(f"the voice-activity model {name} has no {_MODEL_FILE} or model.onnx")
    if path.suffix == ".onnx" or path.is_absolute() or name.startswith("."):
        raise UsageError(f"the voice-activity model {name} does not exist")
    return _download(name)


def _download(name: str) -> Path:
    import huggingface_hub as hub

    revision = _DEFAULT_REVISION if name == DEFAULT_MODEL else None
    try:
        cached = hub.try_to_load_from_cache(name, _MODEL_FILE, revision=revision)
        if isinstance(cached, str):
            return Path(cached)
        # The download itself would go on retrying a hub that can't be reached.
        url = hub.hf_hub_url(name, _MODEL_FILE, revision=revision)
        hub.get_hf_file_metadata(url, timeout=_HUB_TIMEOUT_S)
        return Path(hub.hf_hub_download(name, _MODEL_FILE, revision=revision))
    except Exception as error:  # the client lets out its own, its transport's and the OS's errors
        raise UsageError(
            f"could not get the voice-activity model {name} from the Hugging Face hub, and it is "
            f"not cached: {_first_line(error)}\n"
            f"Without the hub, give the path of a copy of its {_MODEL_FILE}."
        ) from error


class VoiceActivityModel:
    """A pyannote segmentation model, run on one thread."""

    def __init__(self, path: Path) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # it is read during the import
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 4  # its errors are raised as well
        options.enable_mem_pattern = False  # it would keep one for each length of window
        try:
            self._session = onnxruntime.InferenceSession(
                str(path), options, providers=["CPUExecutionProvider"]
            )
            self._input = self._session.get_inputs()[0].name
            shape = self._scores(np.zeros(_MODEL_RATE, np.float32)).shape
            if shape != ((_MODEL_RATE - _MODEL_FIELD) // _MODEL_HOP + 1, _MODEL_CLASSES):
                raise ValueError(f"its scores for one second have the shape {shape}")
        except Exception as error:  # onnxruntime's errors have no base of their own
            raise UsageError(
                f"{path} is not a voice-activity model like {DEFAULT_MODEL}: {_first_line(error)}"
            ) from error

    def speech_frames(self, samples: Samples, rate: int) -> Flags:
        """For each 10 ms of a window of up to 10 s, whether anybody speaks."""
        count = math.ceil(len(samples) * FRAMES_PER_S / rate)
        resampled = soxr.resample(samples / FULL_SCALE, rate, _MODEL_RATE)
        scores = self._scores(np.pad(resampled, (0, max(0, 2 * _MODEL_FIELD - len(resampled)))))
        middles = (np.arange(count) + 0.5) * _MODEL_RATE / FRAMES_PER_S
        nearest = np.rint((middles - _MODEL_FIELD / 2) / _MODEL_HOP).astype(int)
        speech: Flags = scores.argmax(axis=1).take(nearest, mode="clip") != 0
        return speech

    def _scores(self, samples: Samples) -> Samples:
        scores: Samples = self._session.run(None, {self._input: samples[None, None]})[0][0]
        return scores


def find_speech(path: Path, channel: int, model: VoiceActivityModel | None) -> list[Span]:
    """The speech in one channel of a sound file. With no model, all that stands out from noise."""
    voiced_blocks, speech_blocks = [np.zeros(0, bool)], [np.zeros(0, bool)]
    for samples, rate, own in _blocks(path, channel):
        voiced = voiced_frames(samples, rate)
        if model:
            voiced = _without_tones_or_clicks(samples, rate, voiced)
        speech = _ask(model, samples, rate, voiced, own) if model else voiced
        voiced_blocks.append(voiced[own])
        speech_blocks.append(speech[own])
    found = _spoken(joined(np.concatenate(voiced_blocks)), np.concatenate(speech_blocks))
    return [Span(start / FRAMES_PER_S, end / FRAMES_PER_S) for start, end in runs(joined(found))]


def _blocks(path: Path, channel: int) -> Iterator[tuple[Samples, int, slice]]:
    """Overlapping blocks, each with its rate and the frames that it is to decide."""
    try:
        with soundfile.SoundFile(path) as file:
            if not 0 <= channel < file.channels:
                raise UsageError(f"{path} has no channel {channel}, counting from 0")
            rate = file.samplerate
            # Asked for floats, libsndfile reads 8 KB at a time, taking the GIL for each piece.
            dtype, scale = ("int16", 1) if file.subtype == "PCM_16" else ("float32", FULL_SCALE)
            samples, start = np.zeros(0, np.float32), 0
            while True:
                wanted = _BLOCK_S * rate
                block = file.read(wanted, dtype, always_2d=True)[:, channel] * np.float32(scale)
                samples = np.concatenate([samples[-2 * _MARGIN_S * rate :], block])
                end = len(samples) * FRAMES_PER_S // rate
                if len(block) < wanted:
                    yield samples, rate, slice(start, end)
                    return
                start, own = _MARGIN_S * FRAMES_PER_S, slice(start, end - _MARGIN_S * FRAMES_PER_S)
                yield samples, rate, own
    except soundfile.LibsndfileError as error:
        cause = error.error_string if path.is_file() else "there is no such file"
        raise UsageError(f"can't read {path} as audio: {cause}") from error


def _without_tones_or_clicks(samples: Samples, rate: int, voiced: Flags) -> Flags:
    """The model often takes a beep for a short word, and can't tell a click from a cut one."""
    kept = voiced.copy()
    for start, end in runs(joined(voiced)):
        sound = samples[start * rate // FRAMES_PER_S : end * rate // FRAMES_PER_S]
        is_tone = _SHORTEST_TONE <= end - start <= _LONGEST_TONE and _is_tone(sound, rate)
        if is_tone or (end - start <= _LONGEST_CLICK and _is_click(sound, rate)):
            kept[start:end] = False
    return kept


def _is_tone(sound: Samples, rate: int) -> bool:
    power = np.abs(np.fft.rfft(sound * np.hanning(len(sound)))) ** 2
    above_pitch = power[_LOWEST_TONE_HZ * len(sound) // rate :]
    return bool(np.sort(above_pitch)[-_TONE_BINS:].sum() > _TONE_PURITY * power.sum())


def _is_click(sound: Samples, rate: int) -> bool:
    """Whether most of its energy comes within a millisecond."""
    energy = np.convolve(sound**2, np.ones(rate // 1000))
    return bool(energy.max() > sound.dot(sound) / 2)


def _ask(
    model: VoiceActivityModel, samples: Samples, rate: int, voiced: Flags, own: slice
) -> Flags:
    """The model takes nearly all of the time, so it hears only where there is some sound."""
    speech = np.zeros_like(voiced)
    for first, last in runs(joined(voiced, 3 * _CONTEXT)):
        first, last = max(first, own.start), min(last, own.stop)
        if first >= last:
            continue
        pieces = math.ceil((last - first) / (_LONGEST_WINDOW - 2 * _CONTEXT))
        for piece in np.array_split(np.arange(first, last), pieces):
            start, end = max(0, piece[0] - _CONTEXT), piece[-1] + 1 + _CONTEXT
            window = samples[start * rate // FRAMES_PER_S : end * rate // FRAMES_PER_S]
            speech[piece] = model.speech_frames(window, rate).take(piece - start, mode="clip")
    for start, end in runs(sound := joined(voiced)):
        sound[start:end] = end - start > _LONGEST_CLICK
    return speech & sound


def _spoken(sound: Flags, speech: Flags) -> Flags:
    """The sounds that are speech. One that goes on far beyond it, as music does, is cut to it."""
    found = sound.copy()
    for start, end in runs(sound & ~speech):
        is_near_speech = speech[max(0, start - _SCRAP_REACH) : end + _SCRAP_REACH].any()
        found[start:end] = end - start <= _LONGEST_SCRAP and is_near_speech
    return found


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
