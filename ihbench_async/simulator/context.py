"""What a simulated model sees, whichever protocol carried it."""

import math
import zlib
from dataclasses import dataclass, replace

CHARS_PER_TOKEN = 4
INPUT_TOKENS_PER_AUDIO_S = 10


def text_tokens(text: str) -> int:
    return math.ceil(len(text) / CHARS_PER_TOKEN)


@dataclass(frozen=True, slots=True)
class Turn:
    """One message. Of its audio only the length and the CRC-32 of the samples are kept."""

    role: str  # user, assistant or system
    text: str = ""
    audio_s: float = 0.0
    audio_digest: int = 0

    def with_text(self, text: str) -> "Turn":
        return replace(self, text=self.text + text)

    def with_audio(self, samples: bytes | memoryview, bytes_per_s: int) -> "Turn":
        return replace(
            self,
            audio_s=self.audio_s + len(samples) / bytes_per_s,
            audio_digest=zlib.crc32(samples, self.audio_digest),
        )

    @property
    def audio_tokens(self) -> int:
        return math.ceil(round(self.audio_s * INPUT_TOKENS_PER_AUDIO_S, 6))

    @property
    def tokens(self) -> int:
        return text_tokens(self.text) + self.audio_tokens


@dataclass(frozen=True, slots=True)
class Context:
    instructions: str
    turns: tuple[Turn, ...]

    @property
    def audio_tokens(self) -> int:
        return sum(turn.audio_tokens for turn in self.turns)

    @property
    def tokens(self) -> int:
        return text_tokens(self.instructions) + sum(turn.tokens for turn in self.turns)

    def last(self, role: str) -> Turn:
        return next((turn for turn in reversed(self.turns) if turn.role == role), Turn(role))

    def digest(self) -> int:
        # Audio counts by its length, not its samples: replies then survive another resampler.
        lines = [f"{turn.role} {turn.audio_s:.1f} {turn.text}" for turn in self.turns]
        return zlib.crc32("\n".join([self.instructions, *lines]).encode(errors="replace"))

    def without_history_audio(self) -> "Context":
        history = [Turn(turn.role, turn.text) for turn in self.turns[:-1]]
        return replace(self, turns=(*history, *self.turns[-1:]))

    def truncated(self, limit: int) -> "Context":
        """Drop the oldest turns until the rest fits; the newest always stays."""
        excess, start = self.tokens - limit, 0
        while excess > 0 and start < len(self.turns) - 1:
            excess -= self.turns[start].tokens
            start += 1
        return replace(self, turns=self.turns[start:])
