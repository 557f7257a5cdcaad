"""What a model is given, and what counts as its reply."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, get_args

from ihbench_async.audio.clip import Audio
from ihbench_async.dataset.model import Role
from ihbench_async.errors import Rejected
from ihbench_async.files.sizes import LONGEST_REPLY_CHARACTERS
from ihbench_async.limits.quota import RateLimits
from ihbench_async.usage import Usage

Ending = Literal["completed", "silent", "refused", "blocked", "truncated"]
Modality = Literal["text", "audio"]
JsonSchema = Mapping[str, Any]

SIMULATOR_HEADER = "x-ihbench-simulated"
_ENDINGS = get_args(Ending)


@dataclass(frozen=True, kw_only=True)
class Turn:
    """One turn as the model may know it. A spoken turn has `audio` and no text."""

    role: Role
    text: str = ""
    audio: Audio | None = None


@dataclass(frozen=True, kw_only=True)
class Request:
    """The system prompt, and the call up to and including the interruption."""

    instructions: str
    turns: tuple[Turn, ...]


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

    def __post_init__(self) -> None:
        if self.ending not in _ENDINGS:
            raise ValueError(f"ending {self.ending!r} is not one of {', '.join(_ENDINGS)}")
        if len(self.text) > LONGEST_REPLY_CHARACTERS:
            limit = f"the limit of {LONGEST_REPLY_CHARACTERS:,} characters"
            raise Rejected(f"the reply is longer than {limit}", usage=self.usage)


def as_reply(answer: object) -> Reply:
    """What a user's own code gave back."""
    if not isinstance(answer, str | Reply):
        raise TypeError(f"the agent returned {type(answer).__name__}, not str or Reply")
    return Reply(answer) if isinstance(answer, str) else answer


def heard_text(messages: Sequence[ReplyMessage]) -> str:
    """All that the caller would have heard, in order."""
    return "\n\n".join(message.text for message in messages if message.text)


class Markers(NamedTuple):
    opening: str
    closing: str


THINK_TAGS = Markers("<think>", "</think>")


def spoken_reply(
    written: str, markers: Markers | None, *, cut_short: bool, usage: Usage | None = None
) -> Reply:
    """`written` starts with the opening marker if the prompt left a thought open."""
    detail = "length" if cut_short else None
    if markers:
        written, opened, _ = written.rpartition(markers.closing)[2].partition(markers.opening)
        detail = "unfinished thinking" if opened else detail
    text = written.strip()
    return Reply(
        text,
        ending="truncated" if detail else "completed",
        ending_detail=detail,
        usage=usage,
        messages=(ReplyMessage(text),),
    )
