"""An OpenAI Realtime session: one handler for each client event."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import ClassVar, NoReturn

from aiohttp import web

from .. import openai_errors
from ..answers import Answer, Output
from ..audio import AudioFormat, check_raw, decode_base64
from ..call_log import Call, Protocol
from ..context import Context, Turn
from ..exchange import bearer, new_id
from ..faults import Fault
from ..provider import Provider
from ..quirks import Quirk
from ..refusals import Cause, Json, Refusal, expect, fields, integer, invalid, one_of, parse_object
from ..sockets import Hangup, Session
from ..streams import AudioBuffer
from ..tools import most_calls
from . import options
from .items import Conversation, Item, ItemRules, PartTypes, parse_item
from .response import Response

MIN_COMMIT_S = 0.1
_CLOSE_CODES = {Cause.BAD_KEY: 3000, Cause.NO_CREDIT: 1013}
_FAILS_THE_RESPONSE = (Cause.THROTTLED, Cause.DAILY_CAP, Cause.UNAVAILABLE)
_BETA_NAMES = {
    "conversation.item.added": "conversation.item.created",
    "conversation.item.done": None,
} | {
    f"response.output_{part}.{stage}": f"response.{part}.{stage}"
    for part in ("text", "audio", "audio_transcript")
    for stage in ("delta", "done")
}


class RealtimeSession(Session):
    protocol = Protocol.REALTIME
    max_append_chars = 15 * 2**20
    max_call_id_chars: int | None = 32
    response_fields: ClassVar[set[str]] = options.RESPONSE_FIELDS
    part_types: ClassVar[PartTypes] = {
        "user": ("input_text", "input_audio", "input_image"),
        "assistant": ("output_text",),
        "system": ("input_text",),
    }

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self.model = request.query.get("model", "")
        self.options: Json = options.default_session(self.model) | {
            "id": new_id("sess"),
            "expires_at": int(time.time() + provider.settings.session_s),
        }
        # Events that go by another name, or are never sent.
        self.renamed: Mapping[str, str | None] = (
            _BETA_NAMES if provider.has(Quirk.BETA_EVENTS) else {}
        )
        self._conversation = Conversation()
        self._buffer = self._new_buffer()
        self._running: dict[str, tuple[Response, Answer, asyncio.Task[None]]] = {}
        self._handlers: dict[str, tuple[Callable[[Json], Awaitable[None]], set[str]]] = {
            "session.update": (self.update, {"session"}),
            "conversation.item.create": (self._create_item, {"item", "previous_item_id"}),
            "conversation.item.delete": (self._delete_item, {"item_id"}),
            "conversation.item.retrieve": (self._retrieve_item, {"item_id"}),
            "conversation.item.truncate": (
                self._truncate_item,
                {"item_id", "content_index", "audio_end_ms"},
            ),
            "input_audio_buffer.append": (self._append, {"audio"}),
            "input_audio_buffer.commit": (self._commit, set()),
            "input_audio_buffer.clear": (self._clear, set()),
            "response.create": (self._create_response, {"response"}),
            "response.cancel": (self._cancel_response, {"response_id"}),
        }

    async def emit(self, kind: str, /, **body: object) -> None:
        if name := self.renamed.get(kind, kind):
            await self.send({"type": name, "event_id": new_id("event"), **body})

    async def open(self) -> None:
        try:
            self.check_access()
        except Refusal as refusal:
            await self.turn_away(self.provider.note(refusal))
        await self._take_slot()
        await self.greet()

    async def _take_slot(self) -> None:
        if self.provider.sessions and self.provider.has(Quirk.ONE_SESSION):
            refusal = self.provider.note(Refusal(Cause.THROTTLED, "The only session is taken."))
            error = {"type": "session_limit_reached", "message": refusal.message}
            await self.emit("error", error=error)
            raise Hangup(1008, refusal.message)
        self.provider.sessions.add(self.number)

    def check_access(self) -> None:
        if "OpenAI-Beta" in self.request.headers:
            raise invalid("The beta API has been retired.", code="beta_api_shape_disabled")
        self.provider.check_key(bearer(self.request))
        self.provider.check_model(self.model)
        self.provider.check_account(self.model)

    async def greet(self) -> None:
        if not self.provider.has(Quirk.NO_GREETING):
            await self.emit("session.created", session=self.shown_session())

    def shown_session(self) -> Json:
        return self.options | {"model": self.provider.answers_as(self.model)}

    async def receive(self, raw: str | bytes) -> None:
        event: Json = {}
        try:
            if not isinstance(raw, str):
                raise invalid("Events must be sent in text frames.", code="invalid_event")
            event = parse_object(raw)
            await self.handle(event)
        except Refusal as refusal:
            await self.refuse(self.provider.note(refusal), event.get("event_id"))

    async def handle(self, event: Json) -> None:
        kind = one_of(event.get("type"), tuple(self._handlers), "type")
        handler, known = self._handlers[kind]
        await handler(fields(event, known | {"type", "event_id"}, ""))

    def error(self, refusal: Refusal) -> Json:
        if refusal.cause is Cause.UNKNOWN_MODEL:
            refusal.code = "invalid_model"
        return openai_errors.error(refusal)

    async def refuse(self, refusal: Refusal, event_id: object) -> None:
        if refusal.cause in _CLOSE_CODES:
            await self.turn_away(refusal)
        await self.emit("error", error=self.error(refusal) | {"event_id": event_id})

    async def turn_away(self, refusal: Refusal) -> NoReturn:
        error = self.error(refusal)
        await self.emit("error", error=error | {"event_id": None})
        raise Hangup(_CLOSE_CODES.get(refusal.cause, 4000), f"{error['type']}.{error['code']}")

    async def expire(self) -> NoReturn:
        message = "The session has reached its maximum duration."
        await self.emit("error", error=self.error(invalid(message, code="session_expired")))
        raise Hangup(1001, message)

    async def update(self, event: Json) -> None:
        update = fields(event.get("session"), options.SESSION_FIELDS, "session")
        one_of(expect(update.get("type"), str, "session.type"), ("realtime",), "session.type")
        self.apply(update)
        await self.emit("session.updated", session=self.shown_session())

    def apply(self, update: Json) -> None:
        self.options = options.updated(self.options, update)
        provider = self.provider
        if provider.has(Quirk.KEEPS_TURN_DETECTION) or provider.settings.forces_turn_detection:
            self.options["audio"]["input"]["turn_detection"] = options.SERVER_VAD

    @property
    def _turn_detection(self) -> Json | None:
        detection: Json | None = self.options["audio"]["input"]["turn_detection"]
        return detection

    @property
    def _audio_format(self) -> AudioFormat:
        return options.INPUT_FORMATS[self.options["audio"]["input"]["format"]["type"]]

    @property
    def _item_rules(self) -> ItemRules:
        return ItemRules(self.part_types, self._audio_format, self.max_call_id_chars)

    def _new_buffer(self) -> AudioBuffer:
        return AudioBuffer(keep=self.provider.settings.keep_audio)

    async def _create_item(self, event: Json) -> None:
        item = parse_item(event.get("item"), self._item_rules, "item")
        item.turn = self.provider.held(item.turn)
        if item.turn.role == "user":
            self.note_upload()
        await self._announce(item, self._conversation.insert(item, event.get("previous_item_id")))

    async def _announce(self, item: Item, previous: str | None) -> None:
        for kind in ("conversation.item.added", "conversation.item.done"):
            await self.emit(kind, previous_item_id=previous, item=item.shown())

    async def _delete_item(self, event: Json) -> None:
        item = self._conversation.find(event.get("item_id"), "item_id")
        self._conversation.items.remove(item)
        await self.emit("conversation.item.deleted", item_id=item.id)

    async def _retrieve_item(self, event: Json) -> None:
        item = self._conversation.find(event.get("item_id"), "item_id")
        await self.emit("conversation.item.retrieved", item=item.shown())

    async def _truncate_item(self, event: Json) -> None:
        item = self._conversation.find(event.get("item_id"), "item_id")
        if not item.spoken_s:
            raise invalid("Only the assistant's audio can be truncated.", "item_id")
        one_of(event.get("content_index"), (0,), "content_index")
        end_ms = integer(event.get("audio_end_ms"), 0, round(item.spoken_s * 1000), "audio_end_ms")
        item.turn, item.spoken_s = Turn("assistant"), end_ms / 1000
        item.content = [{"type": "output_audio"}]
        await self.emit(
            "conversation.item.truncated", item_id=item.id, content_index=0, audio_end_ms=end_ms
        )

    async def _append(self, event: Json) -> None:
        encoded = expect(event.get("audio"), str, "audio")
        if len(encoded) > self.max_append_chars:
            message = f"'audio' is too long: it may have {self.max_append_chars} characters."
            raise invalid(message, "audio", "string_above_max_length")
        form = self._audio_format
        await self.take_audio(check_raw(decode_base64(encoded, "audio"), form, "audio"), form)

    async def take_audio(self, samples: bytes, form: AudioFormat) -> None:
        if not self._buffer.seconds:
            self.note_upload()
        self._buffer.append(samples, form)
        if self._turn_detection and self._buffer.speech_ended(samples, form):
            await self._detect_turn(self._turn_detection)

    async def _commit(self, event: Json) -> None:
        if self._turn_detection and self._buffer.seconds >= MIN_COMMIT_S:
            # The detector wins the race, and leaves nothing for the client's own commit.
            await self._detect_turn(self._turn_detection)
        if self._buffer.seconds < MIN_COMMIT_S:
            held_ms = self._buffer.seconds * 1000
            message = f"A commit needs 100ms of audio, but the buffer holds {held_ms:.2f}ms."
            raise invalid(message, code="input_audio_buffer_commit_empty")
        await self._commit_buffer(new_id("item"))

    async def _detect_turn(self, detection: Json) -> None:
        item_id, end_ms = new_id("item"), round(self._buffer.seconds * 1000)
        await self.emit("input_audio_buffer.speech_started", item_id=item_id, audio_start_ms=0)
        await self.emit("input_audio_buffer.speech_stopped", item_id=item_id, audio_end_ms=end_ms)
        await self._commit_buffer(item_id)
        if detection.get("create_response", True) and not self._in_band_response():
            await self._create_response({})

    async def _commit_buffer(self, item_id: str) -> None:
        buffer, self._buffer = self._buffer, self._new_buffer()
        self.provider.call_log.add_stream(buffer)
        item = Item(item_id, buffer.turn(), [{"type": "input_audio", "transcript": None}])
        await self.confirm_commit(item, self._conversation.insert(item))

    async def confirm_commit(self, item: Item, previous: str | None) -> None:
        await self.emit("input_audio_buffer.committed", previous_item_id=previous, item_id=item.id)
        await self._announce(item, previous)

    async def _clear(self, event: Json) -> None:
        self._buffer = self._new_buffer()
        await self.emit("input_audio_buffer.cleared")

    async def _create_response(self, event: Json) -> None:
        asked = fields(event.get("response", {}), self.response_fields, "response")
        call = self._call(asked)
        cap = call.settings["max_output_tokens"]
        mode = self.provider.settings.out_of_band if call.out_of_band else "kept"
        history = None if mode == "honoured" else self._conversation
        response = Response(self.emit, call.settings, history, announced=mode == "kept")
        output = Output(
            spoken=call.settings["output_modalities"] == ["audio"],
            max_tokens=None if cap == "inf" else cap,
            max_tool_calls=most_calls(call.settings),
        )
        self.note_request()
        try:
            answer = self.provider.answer(call, output)
        except Refusal as refusal:
            if not self.fails_response(refusal, call):
                raise
            await response.begin()
            await response.end("failed", error=self.error(self.provider.note(refusal)))
            await self._state_limits()
        else:
            await self.before_response(answer)
            await response.begin()
            task = self.spawn(self._respond(response, answer))
            self._running[response.id] = response, answer, task

    def fails_response(self, refusal: Refusal, call: Call) -> bool:
        """Whether a refusal comes as a failed response and not as an `error` event."""
        return refusal.cause in _FAILS_THE_RESPONSE and call.fault != Fault.THROTTLE_EVENT

    async def before_response(self, answer: Answer) -> None:
        if answer.fault is Fault.SESSION_EXPIRED:
            await self.expire()

    def _call(self, asked: Json) -> Call:
        options.check_generation(asked, self.model, "response")
        options.check_metadata(asked.get("metadata"))
        target = one_of(
            asked.get("conversation", "auto"), ("auto", "none"), "response.conversation"
        )
        if target == "auto" and (active := self._in_band_response()):
            message = f"The conversation already has an active response: {active}."
            raise invalid(message, code="conversation_already_has_active_response")
        settings = options.for_response(self.options, asked)
        turns = self._conversation.turns(settings.pop("input", None), self._item_rules)
        context = Context(settings.pop("instructions"), turns, options.tools_in_effect(settings))
        if settings["truncation"] != "disabled":
            context = context.truncated(self.provider.settings.context_tokens)
        return Call(
            protocol=self.protocol,
            model=self.model,
            context=context,
            settings=settings,
            socket=self.number,
            out_of_band=target == "none",
        )

    def _in_band_response(self) -> str | None:
        running = self._running.items()
        return next((key for key, (_, answer, _) in running if not answer.call.out_of_band), None)

    async def _state_limits(self) -> None:
        """After a response, as in recorded traffic. The SDK's docs put it before."""
        if states := self.provider.visible_limits(self.model):
            limits = [
                {
                    "name": state.unit,
                    "limit": state.limit,
                    "remaining": state.remaining,
                    "reset_seconds": round(state.reset_s, 3),
                }
                for state in states
            ]
            await self.emit("rate_limits.updated", rate_limits=limits)

    async def _respond(self, response: Response, answer: Answer) -> None:
        await response.generate(self.provider, answer)
        del self._running[response.id]
        await response.conclude(answer)
        await self._state_limits()

    async def _cancel_response(self, event: Json) -> None:
        wanted = str(event.get("response_id") or self._in_band_response())
        if wanted not in self._running:
            raise invalid("There is no response to cancel.", code="response_cancel_not_active")
        response, answer, task = self._running.pop(wanted)
        task.cancel()
        answer.call.outcome = "cancelled"
        await response.end("cancelled", reason="client_cancelled")
        await self._state_limits()
