"""What every socket with a duplex agent on it does, whichever protocol it speaks."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from aiohttp import web

from ..live_calls import LiveCall
from ..provider import Provider
from ..refusals import Cause, Refusal, invalid
from ..settings import Settings
from ..sockets import Hangup, Session
from .agent import DUPLEX_AGENTS, DuplexAgent
from .link import Link
from .listener import Utterance

GREETING_S = 0.3  # after the call is connected

_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_OVERRIDES: dict[str, Callable[[str], Any]] = {
    "stop_s": float,
    "response_gap_s": float,
    "turn_s": float,
    "agent_noise_snr_db": float,
    "delivery": str,
    "greets": lambda text: _FLAGS[text.lower()],
}


def overridden(settings: Settings, given: Mapping[str, str]) -> Settings:
    """The settings for one call. Names that aren't a duplex agent's settings are passed over."""
    changes = {}
    for name in _OVERRIDES.keys() & given.keys():
        try:
            changes[name] = _OVERRIDES[name](given[name])
        except (ValueError, KeyError):
            wanted = "true or false" if name == "greets" else "a number"
            raise invalid(f"{name} must be {wanted}, not {given[name]!r}.", name) from None
    try:
        return replace(settings, **changes)
    except ValueError as error:
        raise invalid(f"{error}.") from error


def check_agent(name: str) -> None:
    if name not in DUPLEX_AGENTS:
        message = f"There is no agent {name!r}. Choose from {', '.join(DUPLEX_AGENTS)}."
        raise Refusal(Cause.UNKNOWN_MODEL, message)


class DuplexSession(Session, Link):
    agent: DuplexAgent | None = None

    @property
    def names_duplex_agent(self) -> bool:
        return self.model.startswith("sim-") and self.model.removeprefix("sim-") in DUPLEX_AGENTS

    def running_agent(self) -> DuplexAgent:
        if self.agent is None:
            self.agent = self.start_agent(overridden(self.provider.settings, self.request.query))
        return self.agent

    def start_agent(self, settings: Settings) -> DuplexAgent:
        name, query = self.model.removeprefix("sim-"), dict(self.request.query)
        agent = DuplexAgent(LiveCall(agent=name, link=self.protocol, query=query), self, settings)
        self.provider.call_log.add_live_call(agent.call)
        self.spawn(agent.run())
        if settings.greets and not self.has_turns:
            agent.speak_in(GREETING_S)
        return agent

    async def caller_finished(self, utterance: Utterance) -> None:
        self.note_upload()
        self.note_request()


class BotSession(DuplexSession):
    """A deployed bot, which is named in the path and needs no key."""

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self.model = f"sim-{request.match_info['agent']}"

    def check_upgrade(self) -> None:
        check_agent(self.request.match_info["agent"])
        overridden(self.provider.settings, self.request.query)

    async def expire(self) -> NoReturn:
        raise Hangup(1001, "The call has reached its maximum duration.")

    def turn_away(self, refusal: Refusal) -> NoReturn:
        raise Hangup(1008, self.provider.note(refusal).message) from refusal
