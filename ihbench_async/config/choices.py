"""Values that flags and settings share. It stays clear of pydantic, so that `--help` is quick."""

from typing import Literal

Pace = Literal["none", "turn", "conversation"]
SessionMode = Literal["sample", "conversation"]
RunProtocol = Literal["default", "paper"]

DEFAULT_AUDIO_CACHE = ".ihbench_audio_cache"
