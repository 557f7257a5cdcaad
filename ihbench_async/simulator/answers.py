"""What a model says to a request, before any protocol dresses it."""

import itertools
import re
from dataclasses import dataclass, replace
from enum import StrEnum, auto

from . import author, judge, sorter
from .agents import Agent
from .audio import spoken_s
from .call_log import Call
from .context import text_tokens
from .faults import Fault
from .tools import ToolCall

OUTPUT_TOKENS_PER_AUDIO_S = 20
PREAMBLE = "One moment while I check."
REFUSAL = "I can't help with that request."
TOOL_NAME = "look_up_account"

_call_numbers = itertools.count(1)
_CUT_SHORT = (
    Fault.SERVER_ERROR,
    Fault.DROP_REPLY,
    Fault.INTERRUPTED,
    Fault.BROKEN_OFF,
    Fault.SHORT_STREAM,
)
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
    max_tool_calls: int | None = None


@dataclass(frozen=True, slots=True)
class Answer:
    call: Call
    text: str
    ending: Ending
    fault: Fault | None
    spoken: bool
    thinking_tokens: int
    tool_calls: tuple[ToolCall, ...] = ()
    audio_s: float | None = None  # of a duplex agent's speech, which is not the tone

    @property
    def audio_tokens(self) -> int:
        if self.audio_s is not None:
            return round(self.audio_s * OUTPUT_TOKENS_PER_AUDIO_S)
        return _audio_tokens(self.text) if self.spoken else 0

    @property
    def tokens(self) -> int:
        """All output tokens, thinking included."""
        calls = () if self.fault is Fault.TOOL_CALL else self.tool_calls  # the fault's is free
        written = self.text + "".join(call.text for call in calls)
        return text_tokens(written) + self.audio_tokens + self.thinking_tokens


def compose(
    call: Call, output: Output, agent: Agent, editor: author.Editor | None, fault: Fault | None
) -> Answer:
    calls: tuple[ToolCall, ...] = ()
    if call.kind == "agent":
        text, calls = _act(agent, call, output.max_tool_calls)
    elif call.kind in ("speech", "transcription"):
        text = call.context.last("user").text
    elif call.kind in author.STEPS:
        text = author.write(call, editor)
    elif call.kind == "type":
        text = judge.render(sorter.verdict(call.context), fault)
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
    answer = Answer(call, text, ending, fault, spoken, thinking)
    if fault is Fault.TOOL_CALL:
        return _with_calls(answer, (ToolCall(TOOL_NAME),), output)
    if calls and ending in (Ending.COMPLETED, Ending.SILENT) and fault is not Fault.SILENT:
        return _with_calls(answer, calls, output)
    return answer


def pieces(text: str) -> list[str]:
    """Split text into deltas of a few words that join back to it."""
    return re.findall(r"(?:\s*\S+){1,5}\s*", text)


def _act(agent: Agent, call: Call, most: int | None) -> tuple[str, tuple[ToolCall, ...]]:
    reply = agent(replace(call.context, tools=()) if most == 0 else call.context)
    return (reply, ()) if isinstance(reply, str) else (reply.text, reply.calls[:most])


def _with_calls(answer: Answer, calls: tuple[ToolCall, ...], output: Output) -> Answer:
    calls = tuple(replace(call, id=f"call_sim{next(_call_numbers):012d}") for call in calls)
    whole = replace(answer, ending=Ending.TOOL_CALL, tool_calls=calls)
    if output.max_tokens is not None and whole.tokens > output.max_tokens:
        return replace(answer, ending=Ending.TOKEN_LIMIT)
    return whole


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
