"""Token counts, in one shape for every provider."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

# For estimates only.
CHARACTERS_PER_TOKEN = 4
TYPICAL_THINKING_TOKENS = 1000


@dataclass(frozen=True, kw_only=True)
class Usage:
    """Tokens billed for a call. Audio, cached and reasoning counts are parts of the totals."""

    input_tokens: int = 0
    output_tokens: int = 0
    input_audio_tokens: int = 0
    output_audio_tokens: int = 0
    cached_tokens: int = 0
    cached_audio_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})


def usage_to_json(usage: Usage | None) -> dict[str, int] | None:
    return None if usage is None else dict(vars(usage))


def usage_from_json(stored: Mapping[str, Any] | None) -> Usage | None:
    if stored is None:
        return None
    return Usage(**{name: stored.get(name, 0) for name in Usage.__dataclass_fields__})
