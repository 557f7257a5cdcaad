"""A run's clips: all are checked before a paid call, and each is decoded once."""

from __future__ import annotations

import io
import logging
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import anyio
import anyio.to_thread
import numpy as np
import soundfile

from ihbench_async.audio.clip import SHORTEST_CLIP_S, with_true_sizes
from ihbench_async.audio.voiced_clips import Label, read_label
from ihbench_async.errors import DataError, Rejected
from ihbench_async.files.digest import digest
from ihbench_async.files.reading import read_bytes
from ihbench_async.files.sizes import LARGEST_CLIP_BYTES, LONGEST_CLIP_S

K = TypeVar("K")
T = TypeVar("T")

_UNKNOWN_LENGTH = 2**62
_FRAMES_AT_ONCE = 2**12
_LOUDEST_SILENCE = 0.002  # of full scale: -54 dB
_LISTED_CLIPS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class ClipFile:
    path: Path
    seconds: float
    digest: str
    is_silent: bool = False
    label: Label | None = None  # if `ihbench voice` made it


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
    if silent := [str(clip.path) for clip in clips.values() if clip.is_silent]:
        more = len(silent) - _LISTED_CLIPS
        log.warning(
            "A model will hear nothing in %s: the sound is silent once it is mixed down to mono. "
            "In stereo, one channel may be the other's inverse.",
            ", ".join(silent[:_LISTED_CLIPS]) + f" and {more} more" * (more > 0),
        )
    return clips


def _inspect(path: Path) -> ClipFile:
    content = read_bytes(path, LARGEST_CLIP_BYTES)
    with soundfile.SoundFile(io.BytesIO(with_true_sizes(content))) as file:
        # libsndfile reads a cut-off file without complaint, and only notes it in its log.
        sizes = re.search(r"^data : (\d+) \(should be (\d+)\)", file.extra_info, re.MULTILINE)
        if sizes and int(sizes[2]) + 1 < int(sizes[1]):
            raise ValueError(f"cut off: {sizes[2]} of {sizes[1]} bytes of audio are there")
        if file.frames > _UNKNOWN_LENGTH or "lacks an end-of-stream" in file.extra_info:
            raise ValueError("cut off, or saved with no length; encode it again")
        if not file.frames:
            raise ValueError("holds no audio")
        if (seconds := file.frames / file.samplerate) > LONGEST_CLIP_S:
            raise ValueError(f"{seconds:,.0f} s long, and the limit is {LONGEST_CLIP_S} s")
        label = read_label(path) if file.comment else None
        seconds = max(seconds, SHORTEST_CLIP_S)
        return ClipFile(path, seconds, digest(content), not _listen(file), label)


def _listen(file: soundfile.SoundFile) -> bool:
    """Whether there is any sound. Raises `ValueError` for damage that the header doesn't show."""
    frames, has_sound = 0, False
    is_plain = file.format.startswith("WAV") and file.subtype.startswith("PCM")
    while len(block := file.read(_FRAMES_AT_ONCE, dtype="float32", always_2d=True)):
        frames += len(block)
        if not np.isfinite(block).all():
            raise ValueError("holds samples that are not numbers")
        has_sound = has_sound or bool(np.abs(block.mean(axis=1)).max() > _LOUDEST_SILENCE)
        if has_sound and is_plain:
            return True
    # An MP3's length may be an estimate.
    if file.frames - frames > (0.1 * file.frames if file.format == "MP3" else 0):
        raise ValueError(f"cut off or damaged: {frames} of {file.frames} samples can be read")
    return has_sound


@dataclass
class _Entry(Generic[T]):
    lock: anyio.Lock = field(default_factory=lambda: anyio.Lock(fast_acquire=True))
    audio: T | None = None


class ClipCache(Generic[T]):
    """Decodes each clip once, off the event loop, however many replies need it."""

    def __init__(
        self, files: Mapping[tuple[str, int], ClipFile], decode: Callable[[bytes], T]
    ) -> None:
        self._files = files
        self._decode = decode
        self._entries: defaultdict[str, defaultdict[int, _Entry[T]]] = defaultdict(
            lambda: defaultdict(_Entry)
        )
        # More threads would only compete with the event loop for the interpreter.
        self._threads = anyio.CapacityLimiter(1)

    async def get(self, conversation_id: str, message_index: int) -> T:
        entry = self._entries[conversation_id][message_index]
        async with entry.lock:
            if entry.audio is None:
                clip = self._files[conversation_id, message_index]
                entry.audio = await anyio.to_thread.run_sync(
                    _decode_unchanged, clip, self._decode, limiter=self._threads
                )
            return entry.audio

    def release(self, conversation_id: str) -> None:
        self._entries.pop(conversation_id, None)


def _decode_unchanged(clip: ClipFile, decode: Callable[[bytes], T]) -> T:
    """The manifest has the digest that the clip had at the start, so no other audio may be sent."""
    content = read_bytes(clip.path, LARGEST_CLIP_BYTES)
    if digest(content) != clip.digest:
        raise Rejected(f"{clip.path} has changed since the run began")
    return decode(content)
