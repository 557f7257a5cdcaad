"""Reading the audio that clients send, and making the tone that stands in for speech."""

import base64
import io
import math
import struct
import wave
from dataclasses import dataclass

import pybase64

from .refusals import expect, invalid

OUTPUT_RATE = 24_000
# Four times as brisk as speech, which keeps spoken replies cheap to send.
SPOKEN_WORD_S = 0.1

_WORD_SAMPLES = round(OUTPUT_RATE * SPOKEN_WORD_S)
_WORD_TONE = struct.pack(
    f"<{_WORD_SAMPLES}h",
    *(round(8000 * math.sin(math.tau * 440 * n / OUTPUT_RATE)) for n in range(_WORD_SAMPLES)),
)
# Its length is a multiple of three bytes, so encoded copies can be joined as they are.
_WORD_TONE_BASE64 = base64.b64encode(_WORD_TONE).decode()


@dataclass(frozen=True, slots=True)
class AudioFormat:
    name: str  # pcm, pcmu, pcma or wav
    rate: int
    bytes_per_s: int
    silence: bytes = b"\x00"  # the bytes that digital silence is made of


PCMU = AudioFormat("pcmu", 8000, 8000, b"\xff\x7f")
PCMA = AudioFormat("pcma", 8000, 8000, b"\xd5\x55")


def pcm_at(rate: int) -> AudioFormat:
    return AudioFormat("pcm", rate, 2 * rate)


def decode_base64(value: object, path: str) -> bytes:
    try:
        return pybase64.b64decode(expect(value, str, path), validate=True)
    except ValueError as error:
        raise invalid(f"'{path}' is not valid base64.", path) from error


def check_raw(samples: bytes, form: AudioFormat, path: str) -> bytes:
    if form.name == "pcm" and len(samples) % 2:
        raise invalid(f"'{path}' is not 16-bit PCM: it has an odd number of bytes.", path)
    if samples.startswith(b"RIFF") and samples[8:12] == b"WAVE":
        raise invalid(f"'{path}' holds a WAV file where raw {form.name.upper()} is expected.", path)
    return samples


def read_wav(data: bytes, path: str) -> tuple[memoryview, AudioFormat]:
    """Return a WAV file's samples, uncopied, and their format."""
    is_wav = data[:4] == b"RIFF" and data[8:12] == b"WAVE"
    offset, rate, bytes_per_s = 12, 0, 0
    while is_wav and offset + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, offset)
        body = memoryview(data)[offset + 8 : offset + 8 + size]
        if name == b"fmt " and len(body) >= 16:
            rate, bytes_per_s = struct.unpack_from("<II", body, 4)
        elif name == b"data" and bytes_per_s and len(body):
            return body, AudioFormat("wav", rate, bytes_per_s)
        offset += 8 + size + size % 2
    raise invalid(f"'{path}' is not a WAV file with audio in it.", path)


def spoken_s(text: str) -> float:
    return len(text.split()) * SPOKEN_WORD_S


def speech_base64(text: str) -> str:
    return _WORD_TONE_BASE64 * len(text.split())


def speech_wav_base64(text: str) -> str:
    return base64.b64encode(speech_wav(text)).decode()


def speech_wav(text: str) -> bytes:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, OUTPUT_RATE, 0, "NONE", ""))
        writer.writeframes(_WORD_TONE * len(text.split()))
    return file.getvalue()
