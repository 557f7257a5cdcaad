"""Checks every clip before anything is paid for."""

from __future__ import annotations

import io
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
import soundfile

from ihbench_async.audio.decode import SHORTEST_CLIP_S
from ihbench_async.errors import DataError
from ihbench_async.files.digest import digest
from ihbench_async.files.reading import read_bytes
from ihbench_async.files.sizes import LARGEST_CLIP_BYTES, LONGEST_CLIP_S

K = TypeVar("K")

_STREAMED_WAV_SIZE = 0x7FFF0000  # encoders that can't seek back leave about this, or more
_UNKNOWN_LENGTH = 2**62
_FRAMES_AT_ONCE = 2**16


@dataclass(frozen=True, slots=True)
class ClipFile:
    path: Path
    seconds: float
    digest: str


def inspect_clips(
    paths: Mapping[K, Path], place_of: Callable[[K], str] | None = None
) -> dict[K, ClipFile]:
    """Raises one error with all the faults. `place_of` says where a clip is called for."""
    clips, faults = {}, []
    for key, path in paths.items():
        try:
            clips[key] = _inspect(path)
            continue
        except DataError as error:
            fault = str(error)
            if not path.exists():
                fault += " (nor one in .flac, .ogg, .opus or .mp3)"
        except soundfile.LibsndfileError as error:
            fault = f"{path}: not readable as audio: {error.error_string}"
        except ValueError as error:
            fault = f"{path}: {error}"
        faults.append(f"{place_of(key)}: {fault}" if place_of else fault)
    if faults:
        raise DataError(faults)
    return clips


def _inspect(path: Path) -> ClipFile:
    content = read_bytes(path, LARGEST_CLIP_BYTES)
    with soundfile.SoundFile(io.BytesIO(content)) as file:
        # libsndfile reads a cut-off file without complaint, and only notes it in its log.
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) + 1 < int(sizes[1]) < _STREAMED_WAV_SIZE:
            raise ValueError(f"cut off: {sizes[2]} of {sizes[1]} bytes of audio are there")
        if file.frames > _UNKNOWN_LENGTH or "lacks an end-of-stream" in file.extra_info:
            raise ValueError("cut off, or saved with no length; encode it again")
        if not file.frames:
            raise ValueError("holds no audio")
        if (seconds := file.frames / file.samplerate) > LONGEST_CLIP_S:
            raise ValueError(f"{seconds:,.0f} s long, and the limit is {LONGEST_CLIP_S} s")
        if not (file.format.startswith("WAV") and file.subtype.startswith("PCM")):
            _read_through(file)
        return ClipFile(path, max(seconds, SHORTEST_CLIP_S), digest(content))


def _read_through(file: soundfile.SoundFile) -> None:
    """A sound header says nothing of what is behind it, unless that is plain samples."""
    frames = 0
    while len(block := file.read(_FRAMES_AT_ONCE, dtype="float32")):
        frames += len(block)
        if not np.isfinite(block).all():
            raise ValueError("holds samples that are not numbers")
    # An MP3's length may be an estimate.
    if file.frames - frames > (0.1 * file.frames if file.format == "MP3" else 0):
        raise ValueError(f"cut off or damaged: {frames} of {file.frames} samples can be read")
