"""Everything that can be configured about the simulated provider."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from .agents import AGENTS, Agent
from .author import Editor
from .faults import RECOVERABLE, Fault
from .quirks import Quirk

OutOfBand = Literal["honoured", "kept", "kept-quietly"]
Delivery = Literal["burst", "realtime", "realtime-no-flush"]

LONGEST_TURN_S = 600

_POSITIVE = (
    "context_tokens",
    "session_s",
    "requests_per_minute",
    "tokens_per_minute",
    "requests_per_day",
    "max_sockets",
    "window_s",
)
_NOT_NEGATIVE = (
    "first_token_s",
    "reply_s",
    "verdict_s",
    "turn_complete_s",
    "pong_s",
    "max_audio_clips",
    "stop_s",
    "response_gap_s",
)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The defaults give a healthy provider that answers at once and has no quota."""

    agent: str | Agent = "mixed"
    editor: Editor | None = None  # may change what the simulated author writes
    record: bool = True  # keep every request and streamed turn
    keep_audio: bool = False  # and the samples of each turn, in Turn.audio

    first_token_s: float = 0.0
    reply_s: float = 0.0  # from the request to the reply's end
    verdict_s: float = 0.0
    turn_complete_s: float = 0.0  # Gemini Live's lag after generationComplete
    pong_s: float = 0.0

    # Duplex agents. The times are those of the audio as the client plays it.
    stop_s: float = 0.4  # from the caller's first voiced frame
    response_gap_s: float = 1.2  # from its last; a shorter pause doesn't end the caller's turn
    turn_s: float = 6.0
    delivery: Delivery = "burst"
    agent_noise_snr_db: float | None = None
    greets: bool = True  # on Twilio and the PCM socket
    transcripts: bool = True  # on the vendors' routes
    llm_url: str | None = None  # the base URL to which they send their chat history
    backchannels: Collection[Path] | None = None  # that `yields` knows; None for the sample's

    api_key: str | None = None  # None accepts any key
    models: Collection[str] | None = None  # None accepts any model
    context_tokens: int = 128_000
    session_s: float = 3600.0
    max_audio_clips: int | None = None  # in one vLLM prompt

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    requests_per_day: int | None = None
    max_sockets: int | None = None
    window_s: float = 60.0  # a shorter window allows a smaller burst at the same rate
    sliding_window: bool = False
    show_limits: bool = True
    wait_hints: bool = True

    fault_rate: float = 0.0
    faults: Collection[Fault] = RECOVERABLE
    seed: int = 0

    quirks: Collection[Quirk] = ()
    out_of_band: OutOfBand = "honoured"
    drops_history_audio: bool = False
    forces_turn_detection: bool = False  # the same as the quirk keeps-turn-detection

    def __post_init__(self) -> None:
        if isinstance(self.agent, str) and self.agent not in AGENTS:
            raise ValueError(f"unknown agent {self.agent!r}; choose from {', '.join(AGENTS)}")
        if unknown := [name for name in self.quirks if name not in list(Quirk)]:
            raise ValueError(f"unknown quirk {unknown[0]!r}; choose from {', '.join(Quirk)}")
        if self.out_of_band not in ("honoured", "kept", "kept-quietly"):
            raise ValueError("out_of_band must be honoured, kept or kept-quietly")
        if self.delivery not in get_args(Delivery):
            raise ValueError("delivery must be burst, realtime or realtime-no-flush")
        if not 0 < self.turn_s <= LONGEST_TURN_S:
            raise ValueError(f"turn_s must be positive, and at most {LONGEST_TURN_S}")
        if not -100 <= (self.agent_noise_snr_db or 0) <= 100:
            raise ValueError("agent_noise_snr_db must be between -100 and 100")
        if missing := [path for path in self.backchannels or () if not path.is_file()]:
            raise ValueError(f"the backchannel {missing[0]} is not a file")
        if not math.isfinite(self.stop_s + self.response_gap_s):
            raise ValueError("stop_s and response_gap_s must be finite")
        if not 0 <= self.fault_rate <= 1:
            raise ValueError("fault_rate must be between 0 and 1")
        for name in _POSITIVE:
            if (value := getattr(self, name)) is not None and not value > 0:
                raise ValueError(f"{name} must be positive")
        for name in _NOT_NEGATIVE:
            if (value := getattr(self, name)) is not None and not value >= 0:
                raise ValueError(f"{name} must not be negative")
