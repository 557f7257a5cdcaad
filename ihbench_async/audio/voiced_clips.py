"""The clips that `ihbench voice` made, told apart from a user's own recordings.

Each carries a label in its WAV comment. A list kept beside the clips could fall out of step with
them, through a kill, a copy or a merge, and then a recording would be overwritten.
"""

from __future__ import annotations

import io
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from ihbench_async.audio.clip import AudioFormat, convert
from ihbench_async.errors import Unusable
from ihbench_async.files.digest import digest, json_digest

_COMMENT = re.compile(r"ihbench voice (\w+) (\w+) (\w+)( simulated)?")


@dataclass(frozen=True)
class Label:
    """Digests of the words, and of the model and voice that said them."""

    text: str
    voice: str
    simulated: bool = False


def words_digest(text: str) -> str:
    return json_digest(text)


def labelled_clip(speech: bytes, label: Label, rate: int | None) -> bytes:
    try:
        clip = convert(speech, AudioFormat("pcm16", rate))
    except soundfile.LibsndfileError as error:
        raise Unusable(f"the speech is not readable as audio: {error.error_string}") from None
    content, sound = io.BytesIO(), clip.data
    with soundfile.SoundFile(content, "w", clip.rate, 1, "PCM_16", format="WAV") as file:
        simulated = " simulated" * label.simulated
        file.comment = f"ihbench voice {label.text} {label.voice} {digest(sound)}{simulated}"
        file.write(np.frombuffer(sound, "<i2"))
    return content.getvalue()


def read_label(path: Path) -> Label | None:
    """None for a user's file. An editor keeps the comment, so the sound must match it too."""
    if path.is_symlink() or not path.is_file():
        return None
    try:
        with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
            found = _COMMENT.fullmatch(file.comment)
            if found and digest(file.read(dtype="int16").astype("<i2").tobytes()) == found[3]:
                return Label(found[1], found[2], bool(found[4]))
    except (OSError, soundfile.LibsndfileError):
        pass
    return None
