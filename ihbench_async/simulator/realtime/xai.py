"""Where xAI departs from OpenAI's Realtime protocol, as recordings of its traffic show."""

import time
from typing import Any, ClassVar

from aiohttp import web

from ..answers import Answer
from ..call_log import Call, Protocol
from ..context import Turn
from ..provider import Provider
from ..refusals import Json, Refusal, expect, fields, one_of
from .items import Item, PartTypes
from .session import RealtimeSession

_DEFAULT_MODEL = "grok-voice-latest"
_AS_OPENAI = {"instructions", "max_output_tokens", "parallel_tool_calls", "tool_choice", "tools"}
_SESSION_FIELDS = _AS_OPENAI | {"audio", "reasoning", "resumption", "turn_detection", "voice"}


class XaiSession(RealtimeSession):
    """The session's settings are flat, items hold no audio, and every reply is spoken."""

    protocol = Protocol.XAI
    max_call_id_chars = None
    response_fields: ClassVar[set[str]] = {"instructions", "metadata"}
    part_types: ClassVar[PartTypes] = {
        "user": ("input_text",),
        "assistant": ("output_text",),
        "system": ("input_text",),
    }

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self.model = self.model or _DEFAULT_MODEL
        self.options |= {"model": self.model, "instructions": "", "truncation": "disabled"}
        self.renamed = {"conversation.item.done": None, "rate_limits.updated": None}
        self.apply({"audio": {"input": {"turn_detection": None}, "output": {"voice": "ara"}}})
        self._newest = Turn("user")

    async def emit(self, kind: str, /, **body: Any) -> None:
        if kind in ("response.created", "response.done"):
            body = self._response_event(body["response"])
        elif kind.startswith("response.output_item.") and body["item"]["type"] == "message":
            body["item"] = {key: value for key, value in body["item"].items() if key != "content"}
        elif kind == "response.content_part.done":
            del body["part"]
        await super().emit(kind, **{"previous_item_id": None, **body})

    def _response_event(self, response: Json) -> Json:
        shown = {key: response[key] for key in ("id", "object", "status")}
        shown |= {"metadata": response["metadata"]} if response["metadata"] else {}
        output = [_as_spoken(item) for item in response["output"]]
        event: Json = {
            "response": shown | {"output": output, "status_details": "unimplemented", "usage": {}}
        }
        if usage := response["usage"]:
            event |= {"response_id": response["id"], "usage": _of_one_turn(usage, self._newest)}
        return event

    def shown_session(self) -> Json:
        session = super().shown_session()
        audio = session["audio"]
        return {key: session[key] for key in ("id", "object", "model", "instructions")} | {
            "tools": [_nested(tool) for tool in session["tools"] or ()],
            "modalities": ["audio"],
            "voice": audio["output"]["voice"],
            "turn_detection": audio["input"]["turn_detection"] or {"type": None},
            "audio": {side: {"format": audio[side]["format"]} for side in audio},
        }

    async def greet(self) -> None:
        await super().greet()
        conversation = {"id": self._conversation.id, "object": "realtime.conversation"}
        await self.emit("conversation.created", conversation=conversation)
        await self.emit("ping", timestamp=round(time.time() * 1000))

    async def update(self, event: Json) -> None:
        update = fields(event.get("session"), _SESSION_FIELDS, "session")
        given = fields(update.get("audio", {}), {"input", "output"}, "session.audio")
        audio = {
            side: dict(fields(given.get(side, {}), known, f"session.audio.{side}"))
            for side, known in (("input", {"format", "transcription"}), ("output", {"format"}))
        }
        if "turn_detection" in update:
            detection = update["turn_detection"]
            audio["input"]["turn_detection"] = None if detection == {"type": None} else detection
        if "voice" in update:
            audio["output"]["voice"] = expect(update["voice"], str, "session.voice")
        reasoning = fields(update.get("reasoning", {}), {"effort"}, "session.reasoning")
        one_of(reasoning.get("effort", "high"), ("none", "high"), "session.reasoning.effort")
        self.apply({key: update[key] for key in _AS_OPENAI & update.keys()} | {"audio": audio})
        self.options |= {"reasoning": reasoning} if reasoning else {}
        await self.emit("session.updated", session=self.shown_session())

    async def confirm_commit(self, item: Item, previous: str | None) -> None:
        await self._announce(item, previous)
        await self.emit("input_audio_buffer.committed", item_id=item.id)

    def fails_response(self, refusal: Refusal, call: Call) -> bool:
        return False  # a response has no place for the reason

    async def before_response(self, answer: Answer) -> None:
        await super().before_response(answer)
        context = answer.call.context
        self._newest = Turn("user") if context.results else context.last("user")


def _nested(tool: Json) -> Json:
    """A function is declared flat, and echoed in chat's form."""
    function = {key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": function} if tool["type"] == "function" else tool


def _as_spoken(item: Json) -> Json:
    if "content" not in item:
        return item
    return item | {"content": [part | {"type": "audio"} for part in item["content"]]}


def _of_one_turn(usage: Json, turn: Turn) -> Json:
    """Neither the prompt nor the history nor a tool's result is counted as input."""
    details = {"text_tokens": turn.tokens - turn.audio_tokens, "audio_tokens": turn.audio_tokens}
    return usage | {
        "input_tokens": turn.tokens,
        "input_token_details": details,
        "total_tokens": turn.tokens + usage["output_tokens"],
    }
