"""Live calls to the realtime APIs, with the server's own turn detection on.

A call is set up as a replay session is. From then on the server decides when to speak and when to
stop, and we never send it a cancel.
"""

from __future__ import annotations

import base64
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import anyio
import orjson
import pybase64

from ihbench_async.audio.g711 import to_mu_law
from ihbench_async.backends.link import (
    AgentAudio,
    AgentFault,
    AgentText,
    CallSetup,
    Flush,
    LinkEvent,
)
from ihbench_async.backends.realtime.backend import RealtimeBackend
from ihbench_async.backends.realtime.gemini_protocol import GeminiProtocol
from ihbench_async.backends.realtime.openai_protocol import OpenAIProtocol, limits_in, tool_result
from ihbench_async.backends.realtime.openai_response import (
    AUDIO_DELTAS,
    TEXT_DELTAS,
    realtime_usage,
)
from ihbench_async.backends.realtime.session import LimitsListener, SocketSession
from ihbench_async.backends.realtime.socket_link import SocketLink
from ihbench_async.clients import gemini as gemini_format
from ihbench_async.clients.failures import failure
from ihbench_async.clients.replies import Answer, own_reply
from ihbench_async.clients.tools import MOST_TOOL_ROUNDS, too_many_rounds, tool_call
from ihbench_async.config.live import CallConfig
from ihbench_async.dataset.model import ToolCall
from ihbench_async.errors import ProviderError, Rejected, Unusable
from ihbench_async.files.text import parse_json
from ihbench_async.usage import Usage, readable_usage

_ASKING_FOR_A_GREETING = "(A caller has just been put through to you. Greet them.)"


class RealtimeLink(SocketLink, ABC):
    agent_rate = 24_000
    takes_history = True

    def __init__(self, backend: RealtimeBackend, config: CallConfig) -> None:
        super().__init__(config)
        self.config = config
        self.caller_rate = backend.audio_format.rate or self.agent_rate
        self._backend = backend
        self._protocol = backend.wire_protocol(shared=False)
        self._protocol.turn_detection = config.turn_detection
        self._is_live = False
        self._tool_rounds = 0  # since the agent last spoke

    async def connect(self, setup: CallSetup) -> None:
        await self._backend.open_socket(self)
        listener = LimitsListener(lambda limits: None)
        session = SocketSession(self, self._protocol, self.config.timeout_s, listener)
        failed: ProviderError | None = None
        async with anyio.create_task_group() as reading:
            reading.start_soon(session.read)
            try:
                await session.start(setup.instructions)
                await session.add(setup.history)
            except ProviderError as error:
                failed = error  # a task group would wrap it
            reading.cancel_scope.cancel()
        if failed:
            raise failed
        self._is_live = True
        await self.send(self._opening(setup))

    @abstractmethod
    def _opening(self, setup: CallSetup) -> list[bytes]: ...

    @abstractmethod
    def _read(self, message: dict[str, Any]) -> list[LinkEvent]: ...

    def _events_in(self, frame: bytes, *, is_text: bool) -> Sequence[LinkEvent]:
        if not self._is_live:
            return super()._events_in(frame, is_text=is_text)
        try:
            events = self._read(parse_json(frame)) if frame.strip() else []
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Unusable(f"the server sent a frame that can't be read: {error!r}") from error
        if events and isinstance(events[0], AgentAudio):
            self._tool_rounds = 0
        return events

    def send_audio(self, pcm: bytes) -> bool:
        if self.is_behind:
            return False
        sound = to_mu_law(pcm) if self._backend.audio_format.encoding == "pcmu" else pcm
        self.send_now(self._protocol.speech(sound), is_traced=False)
        return True

    def _bill(self, usage: Usage | None) -> None:
        if usage:
            self.usage = usage + (self.usage or Usage())

    def _answered(self, calls: list[ToolCall]) -> Sequence[ToolCall]:
        """With their canned results."""
        self._tool_rounds += 1
        if self._tool_rounds > MOST_TOOL_ROUNDS:
            raise AgentFault(too_many_rounds(calls[0]))
        answer = Answer(messages=[], finish_reason="stop", usage=None, tool_calls=calls)
        return own_reply(answer, self.config).tool_calls


class OpenAILink(RealtimeLink):
    """xAI's dialect too."""

    _protocol: OpenAIProtocol
    _truncations_awaited = 0

    def _opening(self, setup: CallSetup) -> list[bytes]:
        self.answered_by = self._protocol.answered_by
        return [b'{"type":"response.create"}'] if setup.asks_for_greeting else []

    def _read(self, message: dict[str, Any]) -> list[LinkEvent]:
        kind = message.get("type") or ("error" if message.get("error") else "")
        if kind in AUDIO_DELTAS:
            return [AgentAudio(pybase64.b64decode(message["delta"]), message.get("item_id"))]
        if TEXT_DELTAS.get(kind) == "audio" and message.get("item_id"):
            return [AgentText(str(message["delta"]), message["item_id"])]
        if kind == "input_audio_buffer.speech_started":
            return [Flush()] if self._protocol.speech_interrupts else []
        if kind == "response.done":
            self._on_response_done(done := message["response"], message.get("usage"))
            items = (done.get("output") or ()) if done.get("status") == "completed" else ()
            return [AgentText("", each["id"], is_last=True) for each in items if each.get("id")]
        if kind == "rate_limits.updated":
            self._limits = limits_in(message)
        elif kind == "conversation.item.truncated":
            self._truncations_awaited = max(0, self._truncations_awaited - 1)
        elif kind == "error":
            self._on_error(message.get("error") or message)
        return []

    def _on_response_done(self, done: dict[str, Any], usage_beside_it: Any) -> None:
        self._bill(readable_usage(realtime_usage, done.get("usage") or usage_beside_it))
        if done.get("status") == "failed":
            details = done.get("status_details")
            raise failure(details.get("error") if isinstance(details, dict) else details)
        calls = [
            tool_call(each.get("name"), each.get("arguments"), each.get("call_id"))
            for each in done.get("output") or ()
            if each.get("type") == "function_call"
        ]
        if calls and done.get("status") != "cancelled":
            for call in self._answered(calls):
                item = {"type": "conversation.item.create", "item": tool_result(call)}
                self.send_now(orjson.dumps(item))
            self.send_now(b'{"type":"response.create"}')

    def _on_error(self, details: dict[str, Any]) -> None:
        error = failure(details)
        if details.get("code") == "conversation_already_has_active_response":
            return  # the server began a reply of its own just as a tool's result went out
        # Some servers take no truncation, and don't all say which event they refuse.
        if self._truncations_awaited and (
            isinstance(error, Rejected) or "truncat" in str(details).lower()
        ):
            self._truncations_awaited -= 1
            return
        raise error

    def truncate(self, item: str, played_s: float) -> None:
        self._truncations_awaited += 1
        place = {"item_id": item, "content_index": 0, "audio_end_ms": int(played_s * 1000)}
        event = {"type": "conversation.item.truncate", "event_id": f"truncate_{item}", **place}
        self.send_now(orjson.dumps(event))


class GeminiLink(RealtimeLink):
    _protocol: GeminiProtocol
    _turn = 0

    def _opening(self, setup: CallSetup) -> list[bytes]:
        history = self._protocol.take_turns()
        if not setup.asks_for_greeting:
            return [history]
        turn = {"role": "user", "parts": [{"text": _ASKING_FOR_A_GREETING}]}
        return [history, orjson.dumps({"clientContent": {"turns": [turn], "turnComplete": True}})]

    def _read(self, message: dict[str, Any]) -> list[LinkEvent]:
        if "error" in message:
            raise failure(message)
        if usage := message.get("usageMetadata"):
            self._bill(gemini_format.gemini_usage(usage))
        if calls := (message.get("toolCall") or {}).get("functionCalls"):
            made = [tool_call(each.get("name"), each.get("args"), each.get("id")) for each in calls]
            results = [
                gemini_format.function_response(c, with_id=True) for c in self._answered(made)
            ]
            self.send_now(orjson.dumps({"toolResponse": {"functionResponses": results}}))
        content, item = message.get("serverContent") or {}, f"turn_{self._turn}"
        events: list[LinkEvent] = [
            AgentAudio(base64.urlsafe_b64decode(part["inlineData"]["data"]), item)
            for part in (content.get("modelTurn") or {}).get("parts") or ()
            if "inlineData" in part
        ]
        if words := (content.get("outputTranscription") or {}).get("text"):
            events.append(AgentText(str(words), item))
        if content.get("generationComplete"):
            events.append(AgentText("", item, is_last=True))
        if content.get("interrupted"):
            events.append(Flush())
        self._turn += bool(content.get("turnComplete"))
        return events
