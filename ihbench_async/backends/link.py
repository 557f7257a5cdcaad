"""A duplex link: audio both ways, and timestamped events. It assumes no format or transport."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import ClassVar

from ihbench_async.clients.replies import Turn
from ihbench_async.config.live import CallConfig
from ihbench_async.errors import Unusable
from ihbench_async.limits.quota import RateLimits
from ihbench_async.usage import Usage


def _now() -> float:
    return asyncio.get_running_loop().time()


@dataclass(frozen=True, slots=True)
class LinkEvent:
    """`at` is when it arrived, on the event loop's clock. By default that is when it is made."""

    _: KW_ONLY
    at: float = field(default_factory=_now)


@dataclass(frozen=True, slots=True)
class AgentAudio(LinkEvent):
    """Mono 16-bit samples at the link's `agent_rate`. `item` names the turn, if the agent does."""

    pcm: bytes = field(repr=False)
    item: str | None = None


@dataclass(frozen=True, slots=True)
class AgentText(LinkEvent):
    """A piece of the agent's own transcript. `is_last`: the whole item has been sent."""

    text: str
    item: str
    is_last: bool = False


@dataclass(frozen=True, slots=True)
class Flush(LinkEvent):
    """The agent wants the audio that has not been played yet to be dropped."""


@dataclass(frozen=True, slots=True)
class Mark(LinkEvent):
    """The agent wants to be told when the audio that it has sent so far has been played."""

    name: str


@dataclass(frozen=True, kw_only=True)
class CallSetup:
    """`history` and `asks_for_greeting` are only for a link that `takes_history`."""

    instructions: str = ""
    history: tuple[Turn, ...] = ()
    asks_for_greeting: bool = False
    conversation_id: str = ""


class AgentFault(Unusable):
    """The agent broke the call, as by hanging up. It gets one more try, and no score."""


class Link:
    """One call's connection. Subclass this and write `connect`, `receive` and `send_audio`.

    The methods that aren't async are called on the audio clock, so they must not block.
    """

    caller_rate = 16_000  # each rate must be a multiple of 50
    agent_rate = 16_000
    takes_history: ClassVar[bool] = False

    usage: Usage | None = None  # the tokens billed so far, if the service says
    simulated = False
    answered_by: str | None = None
    _limits: RateLimits | None = None

    def __init__(self, config: CallConfig) -> None:
        self.config = config

    async def connect(self, setup: CallSetup) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define connect()")

    async def receive(self) -> Sequence[LinkEvent]:
        """Wait for the next events. Raise `EOFError` when the agent has hung up."""
        raise NotImplementedError(f"{type(self).__name__} must define receive()")

    def send_audio(self, pcm: bytes) -> bool | None:
        """Send 20 ms of the caller. Return False if it can't be taken yet, to be asked again."""
        raise NotImplementedError(f"{type(self).__name__} must define send_audio()")

    def mark_reached(self, name: str) -> None:
        """The audio before this mark has been played, or dropped."""

    def truncate(self, item: str, played_s: float) -> None:
        """After a flush: only so much of this item was heard."""

    async def aclose(self) -> None:
        """Hang up. It is called even if `connect` failed."""


def stated_limits(link: Link) -> RateLimits | None:
    return link._limits
