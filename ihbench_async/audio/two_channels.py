"""Reads a call that was recorded elsewhere, a block at a time, into a recording like our own."""

from __future__ import annotations

import re
import shutil
import tempfile
import wave
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
import soxr

from ihbench_async.audio.clip import BYTES_PER_SAMPLE, with_true_sizes
from ihbench_async.audio.loudness import FRAMES_PER_S, FULL_SCALE, Samples
from ihbench_async.errors import UsageError
from ihbench_async.files.sizes import LONGEST_RECORDING_S

SIDES = ("left", "right")

_RATES = (8000, 16_000, 24_000)  # speech needs no more
_BLOCK_S = 10
_HEADER_BYTES = 2**16
_UNKNOWN_LENGTH = 2**62
_SAME_SOUND = 0.95  # the correlation of two copies of one channel, even after lossy coding
_NEEDS_TWO = (
    "so the caller's voice can't be told from the agent's where they overlap; "
    "record the call with each on a channel of its own"
)


def check_recording(path: Path) -> None:
    """Raises `UsageError` for the faults that its header shows."""
    with _opened(path):
        pass


def copy_recording(path: Path, caller_channel: int, target: BinaryIO) -> Samples:
    """Writes a WAV file with the caller on the left. Returns each side's power in each 10 ms."""
    with _opened(path) as file, wave.open(target, "wb") as copy:
        rate = next((each for each in _RATES if each >= file.samplerate), _RATES[-1])
        copy.setparams((2, BYTES_PER_SAMPLE, rate, 0, "NONE", ""))
        hop, powers = rate // FRAMES_PER_S, []
        products, rest = np.zeros((2, 2)), np.zeros((0, 2), np.float32)
        for block in _blocks(path, file, rate):
            block = block[:, [caller_channel, 1 - caller_channel]] * FULL_SCALE
            block = np.rint(block).clip(-FULL_SCALE, FULL_SCALE - 1)
            copy.writeframesraw(block.astype("<i2").tobytes())
            block = np.concatenate([rest, block])
            block, rest = np.split(block, [len(block) // hop * hop])
            frames = block.T.reshape(2, -1, hop)
            frames = frames - frames.mean(axis=2, keepdims=True)
            powers.append((frames**2).mean(axis=2))
            products += frames.reshape(2, -1) @ frames.reshape(2, -1).T
    if products[0, 1] ** 2 > _SAME_SOUND**2 * products[0, 0] * products[1, 1]:
        raise UsageError(f"{path}: its two channels hold the same sound, {_NEEDS_TWO}")
    return np.concatenate(powers, axis=1)


def _blocks(path: Path, file: soundfile.SoundFile, rate: int) -> Iterator[Samples]:
    resampler = soxr.ResampleStream(file.samplerate, rate, 2) if rate != file.samplerate else None
    frames, is_last = 0, False
    while not is_last:
        block = file.read(_BLOCK_S * file.samplerate, "float32")
        if not np.isfinite(block).all():
            raise UsageError(f"{path}: holds samples that are not numbers")
        frames, is_last = frames + len(block), not len(block)
        yield resampler.resample_chunk(block, last=is_last) if resampler else block
    # An MP3's length may be an estimate.
    if file.frames - frames > (0.1 * file.frames if file.format == "MP3" else 0):
        raise UsageError(
            f"{path}: cut off or damaged: {frames} of {file.frames} samples can be read"
        )


@contextmanager
def _opened(path: Path) -> Iterator[soundfile.SoundFile]:
    with ExitStack() as held:
        if path.exists() and not path.is_file():
            raise UsageError(f"{path}: this is not a plain file")
        try:
            stream: BinaryIO = held.enter_context(path.open("rb"))
            head = stream.read(_HEADER_BYTES)
        except OSError as error:
            raise UsageError(f"{path}: {error.strerror}") from error
        if not head:
            raise UsageError(f"{path}: the file is empty")
        states_length = with_true_sizes(head) == head
        if not states_length and (at := head.find(b"data\0\0\0\0")) > 0:
            # libsndfile reads to the end if the stated length is too great, but not if it is 0.
            mended = held.enter_context(tempfile.TemporaryFile())
            mended.write(head[: at + 4] + b"\xff" * 4 + head[at + 8 :])
            shutil.copyfileobj(stream, mended)
            stream = mended
        stream.seek(0)
        try:
            with soundfile.SoundFile(stream) as file:
                if fault := _fault_in_header(file, states_length=states_length):
                    raise UsageError(f"{path}: {fault}")
                yield file
        except soundfile.LibsndfileError as error:
            raise UsageError(
                f"{path}: not readable as WAV, FLAC, Ogg or MP3: {error.error_string}"
            ) from error


def _fault_in_header(file: soundfile.SoundFile, *, states_length: bool) -> str | None:
    if file.channels == 1:
        return f"it is mono, {_NEEDS_TWO}"
    if file.channels > 2:
        return (
            f"it has {file.channels} channels; save the caller's and the agent's as a stereo file"
        )
    sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
    if states_length and sizes and int(sizes[2]) + 1 < int(sizes[1]):
        return f"cut off: {sizes[2]} of {sizes[1]} bytes of audio are there"
    if file.frames > _UNKNOWN_LENGTH or "lacks an end-of-stream" in file.extra_info:
        return "cut off, or saved with no length; encode it again"
    if not file.frames:
        return "holds no audio"
    if file.samplerate < _RATES[0]:
        return f"its rate is {file.samplerate} Hz, and speech needs at least {_RATES[0]}"
    if (seconds := file.frames / file.samplerate) > LONGEST_RECORDING_S:
        return f"{seconds / 3600:.1f} hours long, and the limit is {LONGEST_RECORDING_S // 3600}"
    return None
