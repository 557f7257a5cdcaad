"""A duplex agent behind the Realtime protocol, for a model that names one."""

import pybase64
from aiohttp import web

from ..answers import Answer
from ..audio import OUTPUT_RATE, AudioFormat, pcm_at
from ..context import Turn
from ..exchange import new_id
from ..live_calls import Truncation
from ..provider import Provider
from ..realtime.dialects import AzureSession
from ..realtime.items import Item
from ..realtime.response import Message, Response
from ..realtime.session import RealtimeSession
from ..realtime.xai import XaiSession
from ..refusals import Json, Refusal, fields, invalid
from .listener import Utterance
from .session import DuplexSession

_LEAD_IN_MS = 300  # that `audio_start_ms` includes


class DuplexRealtime(RealtimeSession, DuplexSession):
    output = pcm_at(OUTPUT_RATE)
    has_turns = True

    def __init__(self, provider: Provider, request: web.Request) -> None:
        super().__init__(provider, request)
        self._asked: Json = {}
        self._speaking: tuple[Response, Answer, Message] | None = None
        self._spoken_items: list[str] = []
        self._caller_item: str | None = None  # once the start of its speech has been announced

    @property
    def _is_duplex(self) -> bool:
        return self.names_duplex_agent and self._turn_detection is not None

    def apply(self, update: Json) -> None:
        super().apply(update)
        self.interruptible = (self._turn_detection or {}).get("interrupt_response", True)

    async def take_audio(self, samples: bytes, form: AudioFormat) -> None:
        if self._is_duplex:
            self.running_agent().hear(samples, form)
        else:
            await super().take_audio(samples, form)

    async def _create_response(self, event: Json) -> None:
        if self._is_duplex:
            asked = fields(event.get("response", {}), self.response_fields, "response")
            self._call(asked)  # refuses a bad request now, under its own event id
            self._asked = asked
            self.running_agent().speak_in(0)
        else:
            await super()._create_response(event)

    def _in_band_response(self) -> str | None:
        return self._speaking[0].id if self._speaking else super()._in_band_response()

    async def _cancel_response(self, event: Json) -> None:
        if self._is_duplex and self._speaking:
            self.running_agent().cancel()
            await self._end_response("cancelled", reason="client_cancelled")
        elif self._is_duplex:
            self.running_agent().call.cancelled = True
            raise invalid("There is no response to cancel.", code="response_cancel_not_active")
        else:
            await super()._cancel_response(event)

    async def _truncate_item(self, event: Json) -> None:
        await super()._truncate_item(event)
        if event["item_id"] in self._spoken_items:
            turn = self._spoken_items.index(event["item_id"])
            self.running_agent().call.truncations.append(Truncation(turn, event["audio_end_ms"]))

    async def begin_turn(self, words: str, seconds: float) -> bool:
        asked, self._asked = self._asked, {}
        try:
            call = self._call(asked)
        except Refusal as refusal:
            await self.refuse(self.provider.note(refusal), None)
            return False
        response = Response(self.emit, call.settings, self._conversation, announced=True)
        try:
            answer = self.provider.spoken_turn(call, words, seconds)
        except Refusal as refusal:
            if self.fails_response(self.provider.note(refusal), call):
                await response.begin()
                await response.end("failed", error=self.error(refusal))
            else:
                await self.refuse(refusal, None)
            return False
        await self.before_response(answer)
        await response.begin()
        message = await response.open_message(words, spoken=True)
        self._speaking = response, answer, message
        self._spoken_items.append(message.item.id)
        return True

    async def send_audio(self, audio: bytes, words: str) -> None:
        if self._speaking:
            message = self._speaking[2]
            message.item.spoken_s += len(audio) / self.output.bytes_per_s
            if words:
                await self.emit(
                    "response.output_audio_transcript.delta", **message.place, delta=words
                )
            delta = pybase64.b64encode_as_string(audio)
            await self.emit("response.output_audio.delta", **message.place, delta=delta)

    async def turn_sent(self) -> None:
        await self._end_response("completed")

    async def flush(self, utterance: Utterance) -> None:
        await self.caller_started(utterance)

    async def end_turn(self, stopped: bool) -> None:
        await self._end_response("cancelled", reason="turn_detected")

    async def _end_response(self, status: str, **details: str) -> None:
        """A response ends once. One that was sent in a burst is over long before it is played."""
        if self._speaking:
            (response, answer, message), self._speaking = self._speaking, None
            answer.call.outcome = status
            await response.close_message(message, is_whole=status == "completed")
            await response.end(status, answer, **details)
            await self._state_limits()

    async def caller_started(self, utterance: Utterance) -> None:
        self._caller_item = new_id("item")
        start_ms = max(0, round(utterance.start_s * 1000) - _LEAD_IN_MS)
        await self.emit(
            "input_audio_buffer.speech_started", item_id=self._caller_item, audio_start_ms=start_ms
        )

    async def caller_finished(self, utterance: Utterance) -> None:
        await super().caller_finished(utterance)
        if self._caller_item is None:  # it talked through the start
            await self.caller_started(utterance)
        item_id, self._caller_item = str(self._caller_item), None
        end_ms = round(utterance.end_s * 1000)
        await self.emit("input_audio_buffer.speech_stopped", item_id=item_id, audio_end_ms=end_ms)
        turn = Turn("user", audio_s=utterance.end_s - utterance.start_s)
        item = Item(item_id, turn, [{"type": "input_audio", "transcript": None}])
        await self.confirm_commit(item, self._conversation.insert(item))


class DuplexAzure(DuplexRealtime, AzureSession):
    pass


class DuplexXai(DuplexRealtime, XaiSession):
    pass
