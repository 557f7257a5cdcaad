"""From a clip on disk to the form that a provider needs. Blocking: call it in a thread."""

from __future__ import annotations

import io
import math
import re
import wave
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import soundfile
import soxr

from ihbench_async.audio.clip import BYTES_PER_SAMPLE, Audio, AudioFormat, pcm_audio
from ihbench_async.errors import DataError
from ihbench_async.files.digest import digest

K = TypeVar("K")

SHORTEST_CLIP_S = 0.1  # OpenAI Realtime refuses to commit less
_FULL_SCALE = 32768
_STREAMED_WAV_SIZE = 0x7FFF0000  # encoders that can't seek back leave about this, or more


@dataclass(frozen=True)
class ClipFile:
    path: Path
    seconds: float
    digest: str


def inspect_clips(paths: Mapping[K, Path]) -> dict[K, ClipFile]:
    """Check every clip before anything is paid for. Raises one error with all the faults."""
    clips, faults = {}, []
    for key, path in paths.items():
        try:
            clips[key] = _inspect(path)
        except OSError as error:
            faults.append(f"{path}: {error.strerror}")
        except soundfile.LibsndfileError as error:
            faults.append(f"{path}: not readable as audio: {error.error_string}")
        except ValueError as error:
            faults.append(f"{path}: {error}")
    if faults:
        raise DataError(faults)
    return clips


def _inspect(path: Path) -> ClipFile:
    content = path.read_bytes()
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        # libsndfile reads a cut-off WAV without complaint, and only notes it in its log.
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) + 1 < int(sizes[1]) < _STREAMED_WAV_SIZE:
            raise ValueError(f"cut off: {sizes[2]} of {sizes[1]} bytes of audio are there")
        if not file.frames:
            raise ValueError("holds no audio")
        return ClipFile(path, max(file.frames / file.samplerate, SHORTEST_CLIP_S), digest(content))


def decode(path: Path, wanted: AudioFormat) -> Audio:
    content = path.read_bytes()
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        own_rate, seconds = file.samplerate, file.frames / file.samplerate
        rate = wanted.rate or own_rate
        form = (file.format, file.subtype, file.channels, own_rate)
        untouched = wanted.encoding == "wav" and form == ("WAV", "PCM_16", 1, rate)
        if untouched and seconds >= SHORTEST_CLIP_S:
            return Audio(data=content, encoding="wav", rate=rate, seconds=seconds)
        channels = file.read(dtype="float32", always_2d=True)
    samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
    if rate != own_rate:
        samples = soxr.resample(samples, own_rate, rate)
    scaled = np.rint(samples * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
    shortest = math.ceil(SHORTEST_CLIP_S * rate) * BYTES_PER_SAMPLE
    audio = pcm_audio(scaled.astype("<i2").tobytes().ljust(shortest, b"\0"), rate)
    return as_wav(audio) if wanted.encoding == "wav" else audio


def as_wav(audio: Audio) -> Audio:
    if audio.encoding == "wav":
        return audio
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setnchannels(1)
        file.setsampwidth(BYTES_PER_SAMPLE)
        file.setframerate(audio.rate)
        file.writeframes(audio.data)
    return Audio(data=content.getvalue(), encoding="wav", rate=audio.rate, seconds=audio.seconds)
