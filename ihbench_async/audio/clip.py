"""Audio in the form that a backend asked for. Decoding blocks, so call it in a thread."""

from __future__ import annotations

import io
import math
import struct
import wave
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import pybase64
import soundfile
import soxr

Encoding = Literal["pcm16", "wav", "pcmu"]

BYTES_PER_SAMPLE = 2

SHORTEST_CLIP_S = 0.1  # OpenAI Realtime refuses to commit less
_FULL_SCALE = 32768
_LEAST_PLACEHOLDER = 10**9  # bytes, and far past the limit for a clip


@dataclass(frozen=True)
class AudioFormat:
    """`pcm16` is bare little-endian samples; `wav` is the same in a file. Both are mono.

    With no `rate`, a clip keeps its own. `pcmu` is G.711, which only `channel: phone` gives.
    """

    encoding: Encoding
    rate: int | None = None

    def __post_init__(self) -> None:
        if self.encoding not in get_args(Encoding):
            raise ValueError(f"the encoding must be 'pcm16' or 'wav', and not {self.encoding!r}")


@dataclass(frozen=True, kw_only=True)
class Audio:
    data: bytes = field(repr=False)
    encoding: Encoding
    rate: int
    seconds: float

    @property
    def base64(self) -> bytes:
        return pybase64.b64encode(self.data)


def pcm_audio(data: bytes, rate: int) -> Audio:
    seconds = len(data) / BYTES_PER_SAMPLE / rate
    return Audio(data=data, encoding="pcm16", rate=rate, seconds=seconds)


def decode(path: Path, wanted: AudioFormat) -> Audio:
    return convert(path.read_bytes(), wanted)


def convert(content: bytes, wanted: AudioFormat) -> Audio:
    content = with_true_sizes(content)
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        own_rate, seconds = file.samplerate, file.frames / file.samplerate
        rate = wanted.rate or own_rate
        form = (file.format, file.subtype, file.channels, own_rate)
        untouched = wanted.encoding == "wav" and form == ("WAV", "PCM_16", 1, rate)
        if untouched and seconds >= SHORTEST_CLIP_S:
            return Audio(data=content, encoding="wav", rate=rate, seconds=seconds)
        if file.subtype == "PCM_16":
            # Asked for floats, libsndfile reads 8 KB at a time, taking the GIL for each piece.
            channels = file.read(dtype="int16", always_2d=True) * np.float32(1 / _FULL_SCALE)
        else:
            channels = file.read(dtype="float32", always_2d=True)
    samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
    if rate != own_rate:
        samples = soxr.resample(samples, own_rate, rate)
    samples *= _FULL_SCALE
    scaled = np.rint(samples, out=samples).clip(-_FULL_SCALE, _FULL_SCALE - 1, out=samples)
    shortest = math.ceil(SHORTEST_CLIP_S * rate) * BYTES_PER_SAMPLE
    audio = pcm_audio(scaled.astype("<i2").tobytes().ljust(shortest, b"\0"), rate)
    return as_wav(audio) if wanted.encoding == "wav" else audio


def with_true_sizes(content: bytes) -> bytes:
    """A streaming server writes a WAV's header before it knows the length: as 0, or very large."""
    at = 12 if (content[:4], content[8:12]) == (b"RIFF", b"WAVE") else len(content)
    while at + 8 <= len(content):
        name, size = struct.unpack_from("<4sI", content, at)
        at += 8
        if name == b"data":
            if 0 < size < _LEAST_PLACEHOLDER or content[at : at + 4] in (b"LIST", b"id3 "):
                break
            riff, data = (struct.pack("<I", len(content) - start) for start in (8, at))
            return b"RIFF" + riff + content[8 : at - 4] + data + content[at:]
        at += size + size % 2
    return content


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
