"""The server's own account of a live call. Times are on the event loop's clock."""

from dataclasses import dataclass, field


@dataclass(slots=True)
class AgentTurn:
    """When a client that plays its audio at once hears the turn start and end."""

    start_at: float
    end_at: float
    stopped: bool = False  # before all of it had been played
    from_s: float = 0.0  # in the recording
    words: list[str] = field(default_factory=list)  # all that it meant to say
    heard: list[str] = field(default_factory=list)  # those that began before it stopped


@dataclass(slots=True)
class CallerTurn:
    start_at: float
    end_at: float


@dataclass(slots=True)
class Mark:
    name: str
    sent_at: float
    due_at: float  # when the audio before it will have been played, unless it is cleared
    echoed_at: float | None = None


@dataclass(frozen=True, slots=True)
class Truncation:
    turn: int  # an index into the call's `turns`
    audio_end_ms: int


@dataclass(slots=True, kw_only=True)
class LiveCall:
    agent: str
    link: str  # named as the backend that speaks it
    query: dict[str, str] = field(default_factory=dict)
    parameters: dict[str, str] = field(default_factory=dict)  # Twilio's custom parameters
    form: dict[str, str] = field(default_factory=dict)  # that was posted to the webhook
    turns: list[AgentTurn] = field(default_factory=list)
    caller_turns: list[CallerTurn] = field(default_factory=list)
    marks: list[Mark] = field(default_factory=list)
    truncations: list[Truncation] = field(default_factory=list)
    cancelled: bool = False  # the client told the agent to stop, at least once
    got_stop: bool = False  # the client ended the call with Twilio's `stop`
