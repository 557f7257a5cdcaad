"""The OpenAI Realtime protocol (GA), without I/O."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import orjson
import pybase64

from ihbench_async.backends.base import RepliesKept
from ihbench_async.backends.realtime.openai_response import (
    RATE,
    Response,
)
from ihbench_async.backends.realtime.protocol import (
    Ended,
    Event,
    Frames,
    LimitsStated,
    Output,
    ToolsAnswered,
    WireProtocol,
)
from ihbench_async.clients.failures import failure
from ihbench_async.clients.http import with_extra_body
from ihbench_async.clients.replies import Reply, Turn
from ihbench_async.clients.tools import declarations, json_text
from ihbench_async.config.settings import ModelConfig
from ihbench_async.dataset.model import ToolCall
from ihbench_async.errors import (
    Fatal,
    KeyRefused,
    ProviderError,
    Rejected,
    Throttled,
    Transient,
    Unusable,
)
from ihbench_async.limits.quota import RateLimits
from ihbench_async.usage import Usage

_LARGEST_NUMERIC_CAP = 4096
_EXPIRY_MARGIN_S = 300
_NO_OUT_OF_BAND = {
    "conversation_already_has_active_response",
    "response.conversation",
    "response.metadata",
}
_AUDIO_ITEM = (
    b'{"type":"conversation.item.create","item":{"type":"message","role":"user",'
    b'"content":[{"type":"input_audio","audio":"%b"}]}}'
)
_APPEND = b'{"type":"input_audio_buffer.append","audio":"%b"}'
_COMMIT = b'{"type":"input_audio_buffer.commit"}'


class HistoryWatch:
    def __init__(self) -> None:
        self.replies_kept = False
        self.reply_items: set[Any] = set()
        self._first_tag: int | None = None
        self._input_tokens: int | None = None  # the fewest that a reply to this turn was billed

    def turn_added(self) -> None:
        self._input_tokens = None

    def requested(self, tag: int) -> None:
        if self._first_tag is None:
            self._first_tag = tag

    def response_created(self, response: dict[str, Any]) -> None:
        if response.get("conversation_id") or not response.get("metadata"):
            self.replies_kept = True

    def item_added(self, event: dict[str, Any]) -> None:
        if {event["item"].get("id"), event.get("previous_item_id")} & self.reply_items:
            self.replies_kept = True

    def response_done(self, usage: Usage | None) -> None:
        if usage and usage.input_tokens:
            self._input_tokens = min(usage.input_tokens, self._input_tokens or usage.input_tokens)
            # The same context was asked about twice, and has grown in between.
            self.replies_kept |= usage.input_tokens > self._input_tokens

    def tainted(self, tag: int) -> bool:
        """A session's first reply had no other to see."""
        return self.replies_kept and tag != self._first_tag


class OpenAIProtocol(WireProtocol):
    # What dialects change.
    greets = True
    states_limits = True
    configured_event = "session.updated"
    item_events = frozenset({"conversation.item.done", "conversation.item.created"})
    assistant_part = "output_text"
    audio_in_items = True
    largest_append = 14 * 2**20  # base64 characters

    def __init__(self, config: ModelConfig, *, out_of_band: bool = False) -> None:
        self._config = config
        self._out_of_band = out_of_band
        self._awaited: str | None = "session.created" if self.greets else None
        self._sent_settings = False
        self._configured = False
        self._items_awaited = 0
        self._commits_awaited = 0
        self._detected_speech = False
        self._known_items: set[Any] = set()
        self._responses: list[Response] = []
        self._response_ids: set[Any] = set()  # of all that the server has created
        self._watch = HistoryWatch()
        self.answered_by: str | None = None
        self._expires_at: float | None = None
        self.speech_interrupts = True  # whether the caller's speech ends a response

    @property
    def settled(self) -> bool:
        return not (self._awaited or self._items_awaited or self._commits_awaited)

    @property
    def expiring(self) -> bool:
        return self._expires_at is not None and time.time() > self._expires_at

    def configure(self, instructions: str) -> Frames:
        self._awaited = self.configured_event
        self._sent_settings = True
        session = with_extra_body(self._session(instructions), self._config.extra_body)
        return [orjson.dumps({"type": "session.update", "session": session})]

    def _session(self, instructions: str) -> dict[str, Any]:
        config = self._config
        session: dict[str, Any] = {
            "type": "realtime",
            "instructions": instructions,
            "output_modalities": [config.reply_modality],
            "audio": {"input": {"format": self._input_format, "turn_detection": self._detection}},
            "truncation": "disabled",  # or the oldest turns would be dropped without a word
            **self._tuning(),
        }
        if config.voice:
            session["audio"]["output"] = {"voice": config.voice}
        return session

    @property
    def _detection(self) -> dict[str, Any] | None:
        tuning = self.turn_detection
        return None if tuning is None else {"type": "server_vad", **tuning}

    @property
    def _input_format(self) -> dict[str, Any]:
        return (
            {"type": "audio/pcmu"} if self._config.channel else {"type": "audio/pcm", "rate": RATE}
        )

    def _tools(self) -> dict[str, Any]:
        tools = [{"type": "function", **each} for each in declarations(self._config)]
        return {"tools": tools} if tools else {}

    def _tuning(self) -> dict[str, Any]:
        config, tuning = self._config, self._tools()
        if config.max_new_tokens < _LARGEST_NUMERIC_CAP:
            tuning["max_output_tokens"] = config.max_new_tokens
        if config.reasoning_effort:
            tuning["reasoning"] = {"effort": config.reasoning_effort}
        return tuning

    def add(self, turn: Turn) -> Frames:
        self._watch.turn_added()
        if turn.audio is None:
            part = "input_text" if turn.role == "user" else self.assistant_part
            content = [{"type": part, "text": turn.text}]
            said = {"type": "message", "role": turn.role, "content": content}
            items = [said] if turn.text or not turn.tool_calls else []
            return self._create(
                *items, *map(_call, turn.tool_calls), *map(tool_result, turn.tool_calls)
            )
        encoded, step = turn.audio.base64, self.largest_append
        if self.audio_in_items and len(encoded) <= step:
            self._items_awaited += 1
            return [_AUDIO_ITEM % encoded]
        appends = [_APPEND % encoded[at : at + step] for at in range(0, len(encoded), step)]
        return appends + self.end_speech()

    def _create(self, *items: dict[str, Any]) -> Frames:
        self._items_awaited += len(items)
        return [orjson.dumps({"type": "conversation.item.create", "item": item}) for item in items]

    def speech(self, pcm: bytes) -> bytes:
        return _APPEND % pybase64.b64encode(pcm)

    def end_speech(self) -> Frames:
        self._watch.turn_added()
        self._commits_awaited += 1
        return [_COMMIT]

    def check_unsettled_turn(self) -> None:
        if self._commits_awaited and self._detected_speech:
            raise self._turn_detection_on("the server waits for silence to end the caller's turn")

    def _turn_detection_on(self, sign: str) -> Fatal:
        way_out = "`pace: none`, which sends whole turns" if self.audio_in_items else "`text_only`"
        return Fatal(f"{sign}, so it has left turn detection on; it can be tested with {way_out}")

    def request(self, tag: int) -> Frames:
        if self._out_of_band and self._watch.replies_kept:
            raise _replies_kept()
        self._watch.requested(tag)
        self._responses.append(Response(tag, self._config))
        event: dict[str, Any] = {"type": "response.create", "event_id": _label(tag)}
        if self._out_of_band:
            event["response"] = {"conversation": "none", "metadata": {"request": _label(tag)}}
        return [orjson.dumps(event)]

    def receive(self, message: dict[str, Any]) -> list[Event]:
        kind = message.get("type") or ("error" if message.get("error") else "")
        if not kind and self._responses and message.keys() & {"delta", "text", "transcript"}:
            raise Unusable("words came during the reply, in an event with no type")
        if kind == "response.done":
            return self._on_response_done(message["response"])
        if kind == "error":
            return self._on_error(message.get("error") or message)
        if kind == "response.created":
            self._on_response_created(message["response"])
        elif kind == "response.output_item.added":
            self._note_reply_items([message["item"]])
        elif kind.startswith("response."):
            return self._on_output(message)
        elif kind.startswith("conversation.item.") and "item" in message:
            self._on_item(kind, message)
        elif kind == "input_audio_buffer.committed":
            self._known_items.add(message.get("item_id") or object())
            self._commits_awaited = max(0, self._commits_awaited - 1)
            self._check_history({**message, "item": {}})
        elif kind == "input_audio_buffer.speech_started":
            self._detected_speech = True
        elif kind == "rate_limits.updated":
            return [LimitsStated(limits_in(message))]
        elif kind in ("session.created", "session.updated"):
            self._on_session(kind, message.get("session") or {})
        if not self._sent_settings:
            self._awaited = None  # any first event will do as a greeting
        return []

    def _on_session(self, kind: str, session: dict[str, Any]) -> None:
        self.answered_by = session.get("model") or self.answered_by
        if expires_at := session.get("expires_at"):
            self._expires_at = expires_at - _EXPIRY_MARGIN_S
        if kind == self._awaited == self.configured_event:
            self._awaited, self._configured = None, True
            self._check_turn_detection(session)

    def _check_turn_detection(self, session: dict[str, Any]) -> None:
        """It acts only on audio that is streamed in."""
        config, listening = self._config, (session.get("audio") or {}).get("input") or {}
        detection = listening.get("turn_detection", session.get("turn_detection")) or {}
        if self.turn_detection is not None:
            interrupts = {**self.turn_detection, **detection}.get("interrupt_response")
            self.speech_interrupts = interrupts is not False
            return
        streams = not config.text_only and (config.pace != "none" or not self.audio_in_items)
        if streams and detection and detection.get("type", "server_vad"):
            raise self._turn_detection_on("the server says that it will cut the caller's turns")

    def _on_item(self, kind: str, event: dict[str, Any]) -> None:
        item = event["item"]
        unknown = item.get("id") not in self._known_items
        if unknown and item.get("role") == "assistant" and not self._items_awaited:
            self._note_reply_items([item])
        if kind != "conversation.item.done":
            self._check_history(event)
        ours = unknown and item.get("id") not in self._reply_items
        if kind in self.item_events and ours and self._items_awaited:
            self._items_awaited -= 1
            self._known_items.add(item.get("id") or object())

    @property
    def _reply_items(self) -> set[Any]:
        return self._watch.reply_items

    def _note_reply_items(self, items: list[dict[str, Any]]) -> None:
        self._reply_items.update(item["id"] for item in items if item.get("id"))

    def _check_history(self, event: dict[str, Any]) -> None:
        self._watch.item_added(event)
        if self._out_of_band and self._watch.replies_kept and not self._responses:
            raise _replies_kept()

    def _on_response_created(self, created: dict[str, Any]) -> None:
        label = (created.get("metadata") or {}).get("request")
        self._response_ids.add(created.get("id"))
        waiting = [each for each in self._responses if not each.started]
        response = next((each for each in waiting if label in (None, _label(each.tag))), None)
        if response is None and label:
            return  # ours, but an error that named no request has been charged to it
        if response is None:
            raise self._turn_detection_on("the server replied without being asked")
        response.id, response.started = created.get("id"), True
        self._watch.response_created(created)

    def _find(self, response_id: str | None) -> Response | None:
        unlabelled = not self._out_of_band or response_id is None
        if len(self._responses) == 1 and unlabelled:
            return self._responses[0]
        return next((each for each in self._responses if each.id == response_id), None)

    def _on_output(self, event: dict[str, Any]) -> list[Event]:
        response = self._find(named := event.get("response_id"))
        if (
            not response
            and self._responses
            and "delta" in event
            and named not in self._response_ids
        ):
            raise Unusable("a piece of a reply came that belongs to no known response")
        return [Output(response.tag)] if response and response.add(event) else []

    def _on_response_done(self, done: dict[str, Any]) -> list[Event]:
        label = (done.get("metadata") or {}).get("request")
        response = self._labelled(label) if label else self._find(done.get("id"))
        self._note_reply_items(done.get("output") or [])
        if response is None:
            return []
        outcome = response.outcome(done)
        if isinstance(outcome, Reply):
            self._watch.response_done(outcome.usage)
            outcome = replace(outcome, answered_by=done.get("model") or self.answered_by)
            if self._out_of_band and self._watch.tainted(response.tag):
                usage, outcome = outcome.usage, _replies_kept()
                outcome.usage = usage
        return self._end(response, outcome)

    def _labelled(self, label: str | None) -> Response | None:
        return next((each for each in self._responses if _label(each.tag) == label), None)

    def _end(self, response: Response, outcome: Reply | ProviderError) -> list[Event]:
        self._responses.remove(response)
        if whole := response.rounds.add(outcome):
            return [Ended(response.tag, whole)]
        assert isinstance(outcome, Reply)
        frames = self._create(*map(tool_result, outcome.tool_calls)) + self.request(response.tag)
        self._responses[-1].rounds = response.rounds
        return [ToolsAnswered(response.tag, frames)]

    def _on_error(self, details: dict[str, Any]) -> list[Event]:
        error = failure(details)
        about_the_sample = details.get("param") == "session.instructions"
        if not self._configured and isinstance(error, Rejected) and not about_the_sample:
            raise Fatal(f"the server refused the session's settings ({error})")
        if details.get("code") == "input_audio_buffer_commit_empty":
            error = Transient(f"the server lost the caller's turn ({error})")
        if self._out_of_band and {details.get("code"), details.get("param")} & _NO_OUT_OF_BAND:
            self._watch.replies_kept, error = True, _replies_kept()
        response = self._labelled(details.get("event_id"))
        if response is None and isinstance(error, Throttled | RepliesKept):
            response = next((each for each in self._responses if not each.started), None)
            if response is None and len(self._responses) > 1:
                return []  # the one that it concerns will say so in its status
        if response is None:
            raise error  # text from a session that reported an error is never scored
        return self._end(response, error)

    def closed(self, code: int, reason: str) -> ProviderError:
        error = failure({"code": reason, "message": f"the socket was closed with code {code}"})
        if isinstance(error, Fatal | Throttled):
            return error
        if code == 3000:
            return KeyRefused(f"the API key was refused ({error})")
        if code == 4000:
            return Fatal(f"the provider refuses this model or its settings ({error})")
        return Throttled(str(error)) if code in (1013, 4429) else super().closed(code, reason)


def limits_in(message: dict[str, Any]) -> RateLimits:
    limits = {each.get("name"): each.get("limit") for each in message["rate_limits"]}
    return RateLimits(limits.get("requests"), limits.get("tokens"))


def _call(call: ToolCall) -> dict[str, Any]:
    made = {"name": call.name, "arguments": json_text(call.arguments)}
    return {"type": "function_call", "call_id": call.id, **made}


def tool_result(call: ToolCall) -> dict[str, Any]:
    return {"type": "function_call_output", "call_id": call.id, "output": json_text(call.result)}


def _label(tag: int) -> str:
    return f"reply_{tag}"


def _replies_kept() -> RepliesKept:
    return RepliesKept("the server keeps out-of-band replies in its history")
