"""One response of the OpenAI Realtime protocol, from its deltas to its outcome."""

from __future__ import annotations

import base64
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from ihbench_async.audio.clip import pcm_audio
from ihbench_async.clients.failures import failure
from ihbench_async.clients.replies import Ending, Modality, Reply, ReplyMessage, heard_text
from ihbench_async.errors import ProviderError, Transient
from ihbench_async.usage import Usage

RATE = 24_000

TEXT_DELTAS: dict[str, Modality] = {
    "response.output_text.delta": "text",
    "response.output_audio_transcript.delta": "audio",
}
AUDIO_DELTA = "response.output_audio.delta"
_INCOMPLETE: dict[Any, Ending] = {"max_output_tokens": "truncated", "content_filter": "blocked"}


@dataclass
class Response:
    tag: int
    keep_audio: bool
    id: str | None = None
    started: bool = False
    _texts: defaultdict[tuple[Any, Modality], list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _audio: bytearray = field(default_factory=bytearray)

    def add_delta(self, event: dict[str, Any]) -> None:
        if event["type"] in TEXT_DELTAS:
            self._texts[event.get("item_id"), TEXT_DELTAS[event["type"]]].append(event["delta"])
        elif self.keep_audio:
            self._audio += base64.b64decode(event["delta"])

    def outcome(self, done: dict[str, Any]) -> Reply | ProviderError:
        """Goes by the response's status: a failed response may hold a `completed` message."""
        status, details = done.get("status"), done.get("status_details") or {}
        reason, usage = details.get("reason"), _usage(done.get("usage"))
        if status == "failed":
            error = failure(details.get("error"))
            error.usage = usage
            return error
        if status != "completed" and not (status == "incomplete" and reason in _INCOMPLETE):
            return Transient(f"the response ended as {status} ({reason})", usage=usage)
        messages = _messages(done.get("output") or []) or self._messages_from_deltas()
        return Reply(
            heard_text(messages),
            ending="completed" if status == "completed" else _INCOMPLETE[reason],
            ending_detail=reason,
            usage=usage,
            messages=messages,
            audio=pcm_audio(bytes(self._audio), RATE) if self._audio else None,
        )

    def _messages_from_deltas(self) -> tuple[ReplyMessage, ...]:
        return tuple(
            ReplyMessage("".join(pieces), modality) for (_, modality), pieces in self._texts.items()
        )


def _messages(output: list[dict[str, Any]]) -> tuple[ReplyMessage, ...]:
    messages = []
    for item in output:
        parts = (item.get("content") or []) if item.get("type", "message") == "message" else []
        if text := "".join(part.get("text") or part.get("transcript") or "" for part in parts):
            spoken = any(part.get("transcript") for part in parts)
            messages.append(ReplyMessage(text, "audio" if spoken else "text", item.get("phase")))
    return tuple(messages)


def _usage(usage: dict[str, Any] | None) -> Usage | None:
    if not usage:
        return None
    taken = usage.get("input_token_details") or {}
    given = usage.get("output_token_details") or {}
    return Usage(
        input_tokens=usage.get("input_tokens") or 0,
        output_tokens=usage.get("output_tokens") or 0,
        input_audio_tokens=taken.get("audio_tokens") or 0,
        output_audio_tokens=given.get("audio_tokens") or 0,
        cached_tokens=taken.get("cached_tokens") or 0,
        cached_audio_tokens=(taken.get("cached_tokens_details") or {}).get("audio_tokens") or 0,
        reasoning_tokens=given.get("reasoning_tokens") or 0,
    )
