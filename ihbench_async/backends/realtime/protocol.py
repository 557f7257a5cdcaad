"""What the socket driver needs from a provider's protocol."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ihbench_async.clients.replies import Reply, Turn
from ihbench_async.errors import ProviderError, Rejected, Transient
from ihbench_async.limits.quota import RateLimits

Frames = list[bytes]

_MESSAGE_TOO_BIG = 1009


@dataclass(frozen=True)
class Output:
    """Some of a reply has arrived."""

    tag: int


@dataclass(frozen=True)
class Generated:
    """The model is done, but more about the reply may come for up to `linger_s`."""

    tag: int
    linger_s: float


@dataclass(frozen=True)
class ToolsAnswered:
    """The reply goes on once these are sent."""

    tag: int
    frames: Frames


@dataclass(frozen=True)
class Ended:
    tag: int
    outcome: Reply | ProviderError


@dataclass(frozen=True)
class LimitsStated:
    limits: RateLimits


Event = Output | Generated | ToolsAnswered | Ended | LimitsStated


class WireProtocol(ABC):
    """Turns actions into frames and messages into events.

    `receive` raises a `ProviderError` when the whole session has failed.
    """

    states_limits = False  # whether a reply may be followed by the account's rate limits
    lockstep = False  # whether each turn must be acknowledged before the next is sent
    # For a live call: the server takes the turns, with these changes to its defaults.
    turn_detection: Mapping[str, Any] | None = None

    @property
    def expiring(self) -> bool:
        """Whether the server is about to end the session."""
        return False

    @property
    @abstractmethod
    def settled(self) -> bool:
        """Whether the server has acknowledged all that it should."""

    @abstractmethod
    def configure(self, instructions: str) -> Frames: ...

    @abstractmethod
    def add(self, turn: Turn) -> Frames: ...

    def say(self, turn: Turn) -> Frames:
        """The caller's latest turn, whole."""
        return self.add(turn)

    def begin_speech(self) -> Frames:
        return []

    @abstractmethod
    def speech(self, pcm: bytes) -> bytes: ...

    @abstractmethod
    def end_speech(self) -> Frames: ...

    def check_unsettled_turn(self) -> None:  # noqa: B027
        """Raises if the caller's turn is still not acknowledged, and never will be."""

    @abstractmethod
    def request(self, tag: int) -> Frames:
        """Ask for a reply. Its events carry the tag."""

    @abstractmethod
    def receive(self, message: dict[str, Any]) -> list[Event]: ...

    def stop_lingering(self) -> list[Event]:
        """The time that `Generated` asked for has passed."""
        return []

    def closed(self, code: int, reason: str) -> ProviderError:
        """Why the server closed the socket."""
        message = f"the server closed the socket with code {code} {reason}".rstrip()
        return Rejected(message) if code == _MESSAGE_TOO_BIG else Transient(message)
