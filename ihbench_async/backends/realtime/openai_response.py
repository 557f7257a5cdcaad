"""One response of the OpenAI Realtime protocol, from its deltas to its outcome."""

from __future__ import annotations

import base64
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

from ihbench_async.audio.clip import pcm_audio
from ihbench_async.clients.failures import failure
from ihbench_async.clients.replies import Answer, Modality, Reply, ReplyMessage, own_reply
from ihbench_async.clients.tools import ToolRounds, tool_call
from ihbench_async.config.settings import ModelConfig
from ihbench_async.errors import ProviderError, Unusable
from ihbench_async.usage import Usage, readable_usage

RATE = 24_000

# Many servers still use the beta's names.
TEXT_DELTAS: dict[str, Modality] = {
    "response.output_text.delta": "text",
    "response.text.delta": "text",
    "response.output_audio_transcript.delta": "audio",
    "response.audio_transcript.delta": "audio",
}
AUDIO_DELTAS = ("response.output_audio.delta", "response.audio.delta")
_NO_SPEECH = re.compile("reasoning|thinking|call|viseme|animation|timestamp")


@dataclass
class Response:
    tag: int
    config: ModelConfig
    rounds: ToolRounds = field(default_factory=ToolRounds)
    id: str | None = None
    started: bool = False
    _texts: defaultdict[tuple[Any, Modality], list[str]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _audio: bytearray = field(default_factory=bytearray)
    _spoken_items: set[Any] = field(default_factory=set)
    _done_items: list[dict[str, Any]] = field(default_factory=list)
    _unread_event: str | None = None
    _unread_delta: str | None = None

    def add(self, event: dict[str, Any]) -> bool:
        """Says whether the event is a piece of the reply."""
        kind = event["type"]
        if kind in TEXT_DELTAS:
            self._texts[event.get("item_id"), TEXT_DELTAS[kind]].append(event["delta"])
        elif kind in AUDIO_DELTAS and event["delta"]:
            self._spoken_items.add(event.get("item_id"))
            if self.config.save_audio:
                self._audio += base64.b64decode(event["delta"])
        else:
            if kind == "response.output_item.done":
                self._done_items.append(event["item"])
            elif any(map(event.get, ("delta", "text", "transcript"))):
                self._unread_event = f"a `{kind}` event"
                if event.get("delta") and not _NO_SPEECH.search(kind):
                    self._unread_delta = kind
            return False
        return True

    def outcome(self, done: dict[str, Any]) -> Reply | ProviderError:
        """Goes by the response's status: a failed response may hold a `completed` message."""
        status, details = done.get("status"), done.get("status_details")
        details = details if isinstance(details, dict) else {}  # xAI's is a word
        reason, usage = details.get("reason"), readable_usage(realtime_usage, done.get("usage"))
        if status == "failed":
            error = failure(details.get("error"))
            error.usage = usage or error.usage
            return error
        if status not in (None, "completed") and not (status == "incomplete" and reason):
            return Unusable(f"the response ended as {status} ({reason})", usage=usage)
        items = done.get("output") or self._done_items
        stated = [item for item in items if item.get("type", "message") == "message"]
        messages = [message for item in stated if (message := _message(item))]
        streamed = [ReplyMessage("".join(text), kind) for (_, kind), text in self._texts.items()]
        if _with_words(streamed) > _with_words(messages) and _with_words(messages) < max(
            len(stated), 1
        ):
            messages = streamed
            if self._unread_delta:
                return Unusable(f"part of the reply came as `{self._unread_delta}`", usage=usage)
        # With no list of output, an empty reply has not been stated.
        stop = "stop" if status and isinstance(done.get("output"), list) else None
        answer = Answer(
            messages=messages,
            finish_reason=reason if status == "incomplete" else stop,
            usage=usage,
            spoken_messages=max(len(self._spoken_items), sum(map(_lacks_transcript, stated))),
            tool_calls=[
                tool_call(each.get("name"), each.get("arguments"), each.get("call_id"))
                for each in items
                if "call" in each.get("type", "")
            ],
            unread_output=self._unread_event,
        )
        try:
            reply = own_reply(answer, self.config)
        except ProviderError as fault:
            return fault
        return replace(reply, audio=pcm_audio(bytes(self._audio), RATE) if self._audio else None)


def _message(item: dict[str, Any]) -> ReplyMessage | None:
    parts = item.get("content") or []
    text = "".join(part.get("text") or part.get("transcript") or "" for part in parts)
    spoken = any(part.get("transcript") for part in parts)
    return ReplyMessage(text, "audio" if spoken else "text", item.get("phase")) if parts else None


def _with_words(messages: list[ReplyMessage]) -> int:
    return sum(bool(message.text.strip()) for message in messages)


def _lacks_transcript(item: dict[str, Any]) -> bool:
    parts = item.get("content") or []
    return any("audio" in each.get("type", "") and each.get("transcript") is None for each in parts)


def realtime_usage(usage: dict[str, Any]) -> Usage:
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
