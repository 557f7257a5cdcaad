"""The server's own account of what it was asked and what it did."""

import time
from dataclasses import asdict, dataclass, field
from enum import StrEnum

from .context import Context, Turn
from .live_calls import LiveCall
from .refusals import Json
from .streams import AudioBuffer, StreamedTurn, StreamTotals
from .tools import Tool, ToolCall

VERDICTS = ("tf", "rq", "type")  # the kinds of call that go to the judge


class Protocol(StrEnum):
    """Named as the backends that speak them."""

    REALTIME = "openai-realtime"
    AZURE = "azure-realtime"
    HIGGS = "higgs-realtime"
    XAI = "xai-realtime"
    CHAT = "openai"
    VLLM = "vllm"
    GEMINI = "gemini"
    LIVE = "gemini-live"
    TWILIO = "twilio"
    PCM = "pcm-socket"


@dataclass(slots=True, kw_only=True)
class Call:
    """One well-formed request to a model."""

    protocol: Protocol
    model: str
    kind: str = "agent"  # agent, a verdict, speech, transcription, or a step of authoring
    context: Context
    settings: Json  # generation settings, under the protocol's own names
    schema: Json = field(default_factory=dict)  # of the answer, from the request or its prompt
    socket: int | None = None  # sockets are numbered from 1
    out_of_band: bool = False
    at: float = field(default_factory=time.monotonic)
    outcome: str = "unfinished"
    fault: str | None = None
    reply: str = ""
    tool_calls: tuple[ToolCall, ...] = ()  # that the model made in its reply
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def instructions(self) -> str:
        return self.context.instructions

    @property
    def turns(self) -> tuple[Turn, ...]:
        return self.context.turns

    @property
    def tools(self) -> tuple[Tool, ...]:
        return self.context.tools


@dataclass(slots=True)
class Counters:
    connections: int = 0  # sockets accepted
    open_sockets: int = 0
    peak_sockets: int = 0
    replies_in_flight: int = 0
    peak_replies: int = 0
    verdicts_in_flight: int = 0
    peak_verdicts: int = 0
    live_calls: int = 0
    requests: int = 0
    replies: int = 0
    verdicts: int = 0
    refusals: int = 0
    throttled: int = 0  # the refusals that were for a per-minute quota or the socket cap
    faults: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    bytes_received: int = 0


class CallLog:
    def __init__(self, *, record: bool) -> None:
        self._record = record
        self.counters = Counters()
        self.reset()

    def reset(self) -> None:
        """Forget the past. What is still open stays counted."""
        now = self.counters
        self.counters = Counters(
            open_sockets=now.open_sockets,
            peak_sockets=now.open_sockets,
            replies_in_flight=now.replies_in_flight,
            peak_replies=now.replies_in_flight,
            verdicts_in_flight=now.verdicts_in_flight,
            peak_verdicts=now.verdicts_in_flight,
        )
        self.calls: list[Call] = []
        self.live_calls: list[LiveCall] = []
        self.streams: list[StreamedTurn] = []
        self.refusals: list[str] = []
        self._stream_totals = StreamTotals()

    def add_call(self, call: Call) -> None:
        self.counters.requests += 1
        if self._record:
            self.calls.append(call)

    def add_live_call(self, call: LiveCall) -> None:
        self.counters.live_calls += 1
        if self._record:
            self.live_calls.append(call)

    def add_refusal(self, message: str, *, throttled: bool) -> None:
        self.counters.refusals += 1
        self.counters.throttled += throttled
        if self._record:
            self.refusals.append(message)

    def add_stream(self, buffer: AudioBuffer) -> None:
        if timing := buffer.timing():
            self._stream_totals.add(timing)
            if self._record:
                self.streams.append(timing)

    def move_sockets(self, change: int) -> None:
        counters = self.counters
        counters.open_sockets += change
        counters.peak_sockets = max(counters.peak_sockets, counters.open_sockets)

    def move_in_flight(self, call: Call, change: int) -> None:
        counters = self.counters
        if call.kind == "agent":
            counters.replies_in_flight += change
            counters.peak_replies = max(counters.peak_replies, counters.replies_in_flight)
        elif call.kind in VERDICTS:
            counters.verdicts_in_flight += change
            counters.peak_verdicts = max(counters.peak_verdicts, counters.verdicts_in_flight)

    def stats(self) -> Json:
        return {**asdict(self.counters), "streams": self._stream_totals.summary()}
