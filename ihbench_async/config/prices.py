"""What a provider charges."""

from __future__ import annotations

from pydantic import ConfigDict, NonNegativeFloat

from ihbench_async.files.schema import Schema
from ihbench_async.usage import Usage


class Prices(Schema):
    """Dollars per million tokens. Cached tokens with no price of their own cost the full price."""

    model_config = ConfigDict(extra="forbid")

    input: NonNegativeFloat | None = None
    output: NonNegativeFloat | None = None
    audio_input: NonNegativeFloat | None = None
    audio_output: NonNegativeFloat | None = None
    cached_input: NonNegativeFloat | None = None
    cached_audio_input: NonNegativeFloat | None = None

    def cost(self, usage: Usage) -> float | None:
        """Dollars; or None if some of the tokens have no price."""
        cached_text = usage.cached_tokens - usage.cached_audio_tokens
        billed = [
            (usage.input_tokens - usage.input_audio_tokens - cached_text, self.input),
            (usage.input_audio_tokens - usage.cached_audio_tokens, self.audio_input),
            (cached_text, _either(self.cached_input, self.input)),
            (usage.cached_audio_tokens, _either(self.cached_audio_input, self.audio_input)),
            (usage.output_tokens - usage.output_audio_tokens, self.output),
            (usage.output_audio_tokens, self.audio_output),
        ]
        if any(tokens and price is None for tokens, price in billed):
            return None
        return sum(tokens * (price or 0) for tokens, price in billed) / 1e6


def _either(price: float | None, fallback: float | None) -> float | None:
    return fallback if price is None else price
