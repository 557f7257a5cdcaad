"""What a simulated model sees, whichever protocol carried it."""

import math
import zlib
from dataclasses import dataclass, field, replace

from .audio import AudioFormat
from .tools import Tool, ToolCall

CHARS_PER_TOKEN = 4
INPUT_TOKENS_PER_AUDIO_S = 10


def text_tokens(text: str) -> int:
    return math.ceil(len(text) / CHARS_PER_TOKEN)


@dataclass(frozen=True, slots=True)
class Turn:
    """One message. Its audio has a length and a CRC-32, and samples only if they are kept."""

    role: str  # user, assistant, system, or tool for a tool's result
    text: str = ""
    audio_s: float = 0.0
    audio_digest: int = 0
    tool_calls: tuple[ToolCall, ...] = ()  # made after the words
    call_id: str = field(default="", compare=False)  # of the call that a result answers
    audio_format: str = field(default="", compare=False)
    audio_rate: int = field(default=0, compare=False)
    audio: bytes = field(default=b"", compare=False, repr=False)

    def with_text(self, text: str) -> "Turn":
        return replace(self, text=self.text + text)

    def with_audio(self, samples: bytes | memoryview, form: AudioFormat) -> "Turn":
        return replace(
            self,
            audio_s=self.audio_s + len(samples) / form.bytes_per_s,
            audio_digest=zlib.crc32(samples, self.audio_digest),
            audio_format=form.name,
            audio_rate=form.rate,
            audio=self.audio + samples,
        )

    def without_samples(self) -> "Turn":
        return replace(self, audio=b"") if self.audio else self

    @property
    def written(self) -> str:
        """All that the model reads: the words, then the calls."""
        return self.text + "".join(call.text for call in self.tool_calls)

    @property
    def audio_tokens(self) -> int:
        return math.ceil(round(self.audio_s * INPUT_TOKENS_PER_AUDIO_S, 6))

    @property
    def tokens(self) -> int:
        return text_tokens(self.written) + self.audio_tokens


@dataclass(frozen=True, slots=True)
class Context:
    instructions: str
    turns: tuple[Turn, ...]
    tools: tuple[Tool, ...] = ()

    @property
    def audio_tokens(self) -> int:
        return sum(turn.audio_tokens for turn in self.turns)

    @property
    def tokens(self) -> int:
        prompt = self.instructions + "".join(tool.text for tool in self.tools)
        return text_tokens(prompt) + sum(turn.tokens for turn in self.turns)

    @property
    def results(self) -> list[str]:
        """What tools have returned since the caller last spoke."""
        start = max((n for n, turn in enumerate(self.turns) if turn.role == "user"), default=0)
        return [turn.text for turn in self.turns[start:] if turn.role == "tool"]

    def last(self, role: str) -> Turn:
        return next((turn for turn in reversed(self.turns) if turn.role == role), Turn(role))

    def digest(self) -> int:
        # Audio counts by its length, not its samples: replies then survive another resampler.
        lines = [f"{turn.role} {turn.audio_s:.1f} {turn.written}" for turn in self.turns]
        return zlib.crc32("\n".join([self.instructions, *lines]).encode(errors="replace"))

    def without_history_audio(self) -> "Context":
        history = [Turn(turn.role, turn.text) if turn.audio_s else turn for turn in self.turns[:-1]]
        return replace(self, turns=(*history, *self.turns[-1:]))

    def truncated(self, limit: int) -> "Context":
        """Drop the oldest turns until the rest fits; the newest always stays."""
        excess, start = self.tokens - limit, 0
        while excess > 0 and start < len(self.turns) - 1:
            excess -= self.turns[start].tokens
            start += 1
        return replace(self, turns=self.turns[start:])
