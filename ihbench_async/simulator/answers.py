"""What a model says to a request, before any protocol dresses it."""

import re
from dataclasses import dataclass
from enum import StrEnum, auto

from . import author, judge
from .agents import Agent
from .audio import spoken_s
from .call_log import Call
from .context import text_tokens
from .faults import Fault

OUTPUT_TOKENS_PER_AUDIO_S = 20
PREAMBLE = "One moment while I check."
REFUSAL = "I can't help with that request."
TOOL_NAME = "look_up_account"

_CUT_SHORT = (Fault.SERVER_ERROR, Fault.DROP_REPLY, Fault.INTERRUPTED, Fault.BROKEN_OFF)
_NEVER_STARTED = (
    Fault.DROP_UPLOAD,
    Fault.HANG,
    Fault.SESSION_EXPIRED,
    Fault.IDLE_TIMEOUT,
    Fault.VOICE_TASK_ONGOING,
    Fault.RESPONSE_REJECTED,
    Fault.UPSTREAM_ERROR,
)


class Ending(StrEnum):
    COMPLETED = auto()
    SILENT = auto()
    REFUSAL = auto()
    BLOCKED = auto()  # the prompt was stopped
    FILTERED = auto()  # the reply was stopped partway
    TOKEN_LIMIT = auto()
    TOOL_CALL = auto()
    BROKEN = auto()


@dataclass(frozen=True, slots=True, kw_only=True)
class Output:
    """The output that a request asks for."""

    spoken: bool = False
    max_tokens: int | None = None
    thinking_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Answer:
    call: Call
    text: str
    ending: Ending
    fault: Fault | None
    spoken: bool
    thinking_tokens: int

    @property
    def audio_tokens(self) -> int:
        return _audio_tokens(self.text) if self.spoken else 0

    @property
    def tokens(self) -> int:
        """All output tokens, thinking included."""
        return text_tokens(self.text) + self.audio_tokens + self.thinking_tokens


def compose(
    call: Call, output: Output, agent: Agent, editor: author.Editor | None, fault: Fault | None
) -> Answer:
    if call.kind == "agent":
        text = agent(call.context)
    elif call.kind == "speech":
        text = call.context.last("user").text
    elif call.kind in author.STEPS:
        text = author.write(call, editor)
    else:
        text = judge.render(judge.verdict(call.kind, call.context), fault)
    text, ending = _apply(fault, text)
    spoken = output.spoken and fault is not Fault.TEXT_REPLY
    thinking = output.thinking_tokens
    if output.max_tokens is not None:
        thinking = min(thinking, output.max_tokens)
        kept = _fit(text, output.max_tokens - thinking, spoken)
        if kept != text and ending is not Ending.BROKEN:
            ending = Ending.TOKEN_LIMIT
        text = kept
    return Answer(call, text, ending, fault, spoken, thinking)


def pieces(text: str) -> list[str]:
    """Split text into deltas of a few words that join back to it."""
    return re.findall(r"(?:\s*\S+){1,5}\s*", text)


def _apply(fault: Fault | None, text: str) -> tuple[str, Ending]:
    half = text[: len(text) // 2]
    if fault in _CUT_SHORT:
        return half, Ending.BROKEN
    if fault in _NEVER_STARTED:
        return "", Ending.BROKEN
    outcomes: dict[Fault | None, tuple[str, Ending]] = {
        Fault.SILENT: ("", Ending.SILENT),
        Fault.REFUSAL: (REFUSAL, Ending.REFUSAL),
        Fault.BLOCKED: ("", Ending.BLOCKED),
        Fault.FILTERED: (half, Ending.FILTERED),
        Fault.TOKEN_LIMIT: (half, Ending.TOKEN_LIMIT),
        Fault.THINKING_LIMIT: ("", Ending.TOKEN_LIMIT),
        Fault.TOOL_CALL: ("", Ending.TOOL_CALL),
        Fault.LONE_SURROGATE: (f"{text} \ud83d", Ending.COMPLETED),  # the first half of an emoji
    }
    return outcomes.get(fault, (text, Ending.COMPLETED if text else Ending.SILENT))


def _audio_tokens(text: str) -> int:
    return round(spoken_s(text) * OUTPUT_TOKENS_PER_AUDIO_S)


def _fit(text: str, limit: int, spoken: bool) -> str:
    while (tokens := text_tokens(text) + spoken * _audio_tokens(text)) > limit:
        text = text[: len(text) * limit // tokens]
    return text
