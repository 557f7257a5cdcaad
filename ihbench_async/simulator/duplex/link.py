"""What a duplex agent needs of the protocol that carries it."""

from abc import ABC, abstractmethod

from ..audio import AudioFormat
from .listener import Utterance


class Link(ABC):
    """One task makes all of these calls, in order. A link overrides what it has a message for."""

    output: AudioFormat
    has_turns = False  # if so, it carries no audio between them
    interruptible = True

    @abstractmethod
    async def send_audio(self, audio: bytes, words: str) -> None: ...

    @abstractmethod
    async def flush(self, utterance: Utterance) -> None:
        """Have the client drop the audio that it has not played."""

    async def begin_turn(self, words: str, seconds: float) -> bool:
        """Say whether the agent may speak."""
        return True

    async def checkpoint(self, due_at: float) -> None:  # noqa: B027
        """The speech so far will have been played at this time."""

    async def turn_sent(self) -> None:  # noqa: B027
        """The whole turn has been sent, though not yet played."""

    async def end_turn(self, stopped: bool) -> None:  # noqa: B027
        """The turn has been played to its end, or stopped."""

    async def caller_started(self, utterance: Utterance) -> None:  # noqa: B027
        """The caller is speaking, and the agent is not."""

    async def caller_finished(self, utterance: Utterance) -> None:  # noqa: B027
        """The caller's turn is over."""
