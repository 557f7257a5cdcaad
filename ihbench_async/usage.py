"""Token counts, in one shape for every provider."""

from __future__ import annotations

from collections.abc import Callable, Mapping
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

    def __post_init__(self) -> None:
        # Counts come from servers and users' code, as floats, strings or numpy's numbers too.
        for name, count in vars(self).items():
            if type(count) is not int:
                object.__setattr__(self, name, count := round(float(count or 0)))
            if not 0 <= count < 2**53:
                raise ValueError(f"{name} must be a count of tokens, and is {count}")

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: Usage) -> Usage:
        return Usage(**{name: count + getattr(other, name) for name, count in vars(self).items()})


def usage_to_json(usage: Usage | None) -> dict[str, int] | None:
    return None if usage is None else dict(vars(usage))


def readable_usage(read: Callable[[Any], Usage], reported: Any) -> Usage | None:
    """A reply is paid for, so it is kept even if its counts make no sense."""
    try:
        return read(reported) if reported else None
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
        return None


def usage_from_json(stored: Any) -> Usage | None:
    def read(counts: Mapping[str, Any]) -> Usage:
        return Usage(**{name: counts.get(name, 0) for name in Usage.__dataclass_fields__})

    return readable_usage(read, stored)
