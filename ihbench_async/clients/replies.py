"""What a model is given, and what counts as its reply."""

from __future__ import annotations

import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal, NamedTuple, get_args

from ihbench_async.audio.clip import Audio
from ihbench_async.clients.json_answers import escaped_in_json
from ihbench_async.config.settings import EndpointConfig
from ihbench_async.dataset.model import Role, ToolCall
from ihbench_async.errors import Rejected, Unusable
from ihbench_async.files.reading import plain_key, plain_word
from ihbench_async.files.sizes import LONGEST_REPLY_CHARACTERS
from ihbench_async.files.text import one_line, whole_characters
from ihbench_async.limits.quota import RateLimits
from ihbench_async.usage import Usage

Ending = Literal["completed", "silent", "refused", "blocked", "truncated"]
Modality = Literal["text", "audio"]
JsonSchema = Mapping[str, Any]

SIMULATOR_HEADER = "x-ihbench-simulated"
UNFINISHED_THINKING = "unfinished thinking"

_ENDINGS = get_args(Ending)
# The finish reasons that are the model's own doing. Any other, such as DeepSeek's
# `insufficient_system_resource`, is the provider giving up under status 200.
_OWN_ENDINGS: dict[Ending, str] = {
    "completed": r"stop(_sequence|ped)?|eos(_token)?|end(_turn|_of_turn)?|completed?|finished"
    r"|need_more_input|turn_complete_reason_unspecified",
    "truncated": r"(model_|max_)?length|max_(output_|completion_|new_)?tokens|token_limit",
    "refused": r"refusal",
    # Google keeps adding reasons, so they are told apart by their words.
    "blocked": r"content_filter(ed)?|guardrail_intervened|sensitive|language"
    r"|.*(safety|prohibited|blocklist|recitation|spii|model_armor).*",
}
_TOOL_ENDINGS = ("tool_calls", "tool_call", "function_call", "tool_use")
_LONGEST_NAME = 200
_MOST_TOKENS_OF_SILENCE = 8  # an empty reply is still billed for its end markers


class Markers(NamedTuple):
    opening: str
    closing: str


THINK_TAGS = Markers("<think>", "</think>")
# A server with no reasoning parser leaves these in the text.
THOUGHT_MARKERS = (
    THINK_TAGS,
    Markers("<thinking>", "</thinking>"),
    Markers("<thought>", "</thought>"),
    Markers("<reasoning>", "</reasoning>"),
    Markers("[THINK]", "[/THINK]"),
    Markers("◁think▷", "◁/think▷"),
    Markers("<|channel>", "<channel|>"),
    Markers("<|channel|>analysis", "<|channel|>final<|message|>"),
)


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One turn as the model may know it. A spoken turn has `audio` and no text."""

    role: Role
    text: str = ""
    audio: Audio | None = None
    tool_calls: tuple[ToolCall, ...] = ()  # an assistant's, made after its words
    _as_sent: Any = field(default=None, repr=False, compare=False)  # see `Reply`


@dataclass(frozen=True, kw_only=True)
class Request:
    """The system prompt, and the call up to and including the interruption."""

    instructions: str
    turns: tuple[Turn, ...]
    sample_id: str = ""  # both are empty outside a run, as in `ihbench check`
    conversation_id: str = ""


@dataclass(frozen=True)
class ReplyMessage:
    text: str
    modality: Modality = "text"
    phase: str | None = None


@dataclass(frozen=True)
class Reply:
    """The model's own doing, so it is scored. For anything else, raise a `ProviderError`."""

    text: str
    _: KW_ONLY
    ending: Ending = "completed"
    ending_detail: str | None = None  # the provider's own word
    usage: Usage | None = None
    messages: tuple[ReplyMessage, ...] = ()
    audio: Audio | None = None
    first_token_s: float | None = None  # from the request
    last_token_s: float | None = None  # if the call went on after it
    caller_transcript: str | None = None  # the interruption, as the backend's recogniser heard it
    limits: RateLimits | None = None
    simulated: bool = False
    answered_by: str | None = None  # the model, as the server names it
    stepped_down: tuple[str, ...] = ()  # how the request's form was changed for the server
    tool_calls: tuple[ToolCall, ...] = ()
    # The provider's own message. Thoughts and their signatures must go back with a tool's result.
    _as_sent: Any = field(default=None, repr=False, compare=False)
    _stage_s: Mapping[str, float | None] = field(default_factory=dict, repr=False, compare=False)

    def __post_init__(self) -> None:
        if self.ending not in _ENDINGS:
            raise ValueError(f"ending {self.ending!r} is not one of {', '.join(_ENDINGS)}")
        if not isinstance(self.text, str) or not isinstance(self.usage, Usage | None):
            raise TypeError("a reply's `text` must be a str, and its `usage` a Usage or None")
        if not all(isinstance(call, ToolCall) for call in self.tool_calls):
            raise TypeError("each of a reply's `tool_calls` must be a ToolCall")
        if len(self.text) > LONGEST_REPLY_CHARACTERS:
            limit = f"the limit of {LONGEST_REPLY_CHARACTERS:,} characters"
            raise Rejected(f"the reply is longer than {limit}", usage=self.usage)
        for name in ("text", "ending_detail", "caller_transcript"):
            if (text := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_characters(str(text)))
        named = self.answered_by if isinstance(self.answered_by, str) else ""
        object.__setattr__(
            self, "answered_by", one_line(whole_characters(named))[:_LONGEST_NAME] or None
        )
        for name in ("first_token_s", "last_token_s"):
            if (seconds := getattr(self, name)) is not None:
                object.__setattr__(self, name, float(seconds))  # it may be one of numpy's


def as_reply(answer: object) -> Reply:
    """What a user's own code gave back."""
    if not isinstance(answer, str | Reply):
        raise TypeError(f"the agent returned {type(answer).__name__}, not str or Reply")
    return Reply(answer) if isinstance(answer, str) else answer


@dataclass(frozen=True, kw_only=True)
class Answer:
    """What a provider sent back, before it is known to be the model's own reply."""

    messages: Sequence[ReplyMessage]  # as the provider stated them, empty ones included
    finish_reason: str | None
    usage: Usage | None
    spoken_messages: int = 0  # how many came as audio, each of which needs a transcript
    tool_calls: Sequence[ToolCall] = ()
    unread_output: str | None = None  # where the provider sent output that is not in `messages`
    answered_by: str | None = None
    is_json: bool = False  # JSON was asked for, so a marker inside it is a quotation


def own_reply(answer: Answer, config: EndpointConfig) -> Reply:
    """The one test of what is scored, for every provider. Anything else raises `Unusable`."""
    if answer.usage and not answer.usage.total_tokens:  # a server that doesn't count sends zeros
        answer = replace(answer, usage=None)
    quotable = [word for pair in THOUGHT_MARKERS for word in pair] if answer.is_json else []
    said = [
        (each, *without_thoughts(escaped_in_json(each.text, quotable), THOUGHT_MARKERS))
        for each in answer.messages
    ]
    messages = tuple(replace(each, text=whole_characters(text)) for each, text, _ in said)
    heard = [message.text for message in messages if message.text.strip()]
    results = {tool.name: tool.result for tool in getattr(config, "tools", None) or ()}
    if unknown := [call.name for call in answer.tool_calls if call.name not in results]:
        called = f"the model called a tool ({', '.join(unknown)})"
        raise Unusable(f"{called} that is not among its `tools`", usage=answer.usage)
    normal = [*config.normal_endings, *(_TOOL_ENDINGS if answer.tool_calls else ())]
    ending = _ending(answer.finish_reason, normal, has_words=bool(heard or answer.tool_calls))
    calls = [
        replace(call, result=results[call.name], id=call.id or f"call_{secrets.token_hex(8)}")
        for call in answer.tool_calls
        if ending == "completed"  # or the model never finished making them
    ]
    if fault := _fault(answer, ending, len(heard)):
        raise Unusable(fault, usage=answer.usage)
    assert ending is not None
    detail = None if plain_word(answer.finish_reason or "stop") == "stop" else answer.finish_reason
    if ending == "completed" and any(unfinished for *_, unfinished in said):
        ending, detail = "truncated", UNFINISHED_THINKING
    return Reply(
        "\n\n".join(heard),
        ending=ending,
        ending_detail=detail,
        usage=answer.usage,
        messages=messages,
        answered_by=answer.answered_by,
        tool_calls=tuple(calls),
    )


def _ending(reason: str | None, normal: Collection[str], *, has_words: bool) -> Ending | None:
    word = plain_key(reason or "")
    if word in ("", "finish_reason_unspecified"):
        return "completed" if has_words else None
    if word in map(plain_key, normal):
        return "completed"
    return next((end for end, pattern in _OWN_ENDINGS.items() if re.fullmatch(pattern, word)), None)


def _fault(answer: Answer, ending: Ending | None, heard: int) -> str | None:
    if ending is None:
        if not answer.finish_reason:
            return "the answer has neither words nor a finish reason"
        advice = "if that is a normal stop, add it to `normal_endings`"
        return f"generation ended with {answer.finish_reason!r}; {advice}"
    if answer.spoken_messages > heard and ending != "blocked":
        return "the model spoke, but no transcript came"
    if heard or answer.tool_calls or ending != "completed":
        return None
    if answer.unread_output:
        return f"the answer has no words, but there is output in {answer.unread_output}"
    usage = answer.usage or Usage()
    billed = usage.output_tokens - usage.reasoning_tokens
    if not answer.messages and billed > _MOST_TOKENS_OF_SILENCE:
        return f"the answer has no message, though {billed} output tokens were billed"
    return None


def without_thoughts(written: str, markers: Sequence[Markers]) -> tuple[str, bool]:
    """What was said aloud, and whether a thought was left unfinished."""
    said, unfinished = written, False
    for opening, closing in markers:
        *closed, rest = said.split(closing)
        # With no opening marker, it was the prompt that opened the thought.
        before = "".join(part.partition(opening)[0] for part in closed if opening in part)
        rest, opened, _ = rest.partition(opening)
        said, unfinished = before + rest, unfinished or bool(opened)
    return written if said == written else said.strip(), unfinished


def spoken_reply(
    written: str, markers: Markers | None, *, cut_short: bool, usage: Usage | None = None
) -> Reply:
    """Of a local model. `written` starts with the opening marker if the prompt left one open."""
    text, unfinished = without_thoughts(written, [markers] if markers else [])
    detail = UNFINISHED_THINKING if unfinished else "length" if cut_short else None
    return Reply(
        text.strip(),
        ending="truncated" if detail else "completed",
        ending_detail=detail,
        usage=usage,
        messages=(ReplyMessage(text.strip()),),
    )
