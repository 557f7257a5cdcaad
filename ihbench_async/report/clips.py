"""The interruptions' audio, small enough to live inside a page.

The benchmark has about 80 minutes of it. Opus would be smallest, but libsndfile encodes it seven
times slower than Vorbis; ADPCM is quicker still, but twice the size, and browsers don't play it.
"""

from __future__ import annotations

import base64
import io
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from ihbench_async.audio.clip import AudioFormat
from ihbench_async.audio.decode import decode

_WIDEBAND_RATE, _TELEPHONE_RATE = 16_000, 8_000
_MOST_WIDEBAND_CLIPS = 100
_BATCH = 64  # clips encoded between looks at the room that is left
_BLOCK = 2**16  # frames; libsndfile's Vorbis writer puts a whole write on the stack


def embedded_clips(paths: Mapping[str, Path], room: int) -> dict[str, str]:
    """Ogg files in base64, as far as `room` bytes go and the clips can be read."""
    rate = _WIDEBAND_RATE if len(paths) <= _MOST_WIDEBAND_CLIPS else _TELEPHONE_RATE
    keys = list(paths)
    clips: dict[str, str] = {}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for start in range(0, len(keys), _BATCH):
            batch = keys[start : start + _BATCH]
            encoded = pool.map(partial(_as_ogg, rate=rate), (paths[key] for key in batch))
            for key, content in zip(batch, encoded, strict=True):
                text = base64.b64encode(content).decode()
                if (room := room - len(text)) < 0:
                    return clips
                if text:
                    clips[key] = text
    return clips


def _as_ogg(path: Path, rate: int) -> bytes:
    try:
        if rate == _WIDEBAND_RATE and soundfile.info(path).format == "OGG":
            return path.read_bytes()
        samples = np.frombuffer(decode(path, AudioFormat("pcm16", rate)).data, "<i2")
    except (OSError, soundfile.LibsndfileError):
        return b""
    content = io.BytesIO()
    with soundfile.SoundFile(
        content, "w", rate, 1, format="OGG", subtype="VORBIS", compression_level=0.95
    ) as file:
        for start in range(0, len(samples), _BLOCK):
            file.write(samples[start : start + _BLOCK])
    return content.getvalue()
