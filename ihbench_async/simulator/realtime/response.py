"""The events of one Realtime response."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..answers import PREAMBLE, Answer, Ending, pieces
from ..audio import speech_base64, spoken_s
from ..call_log import Protocol
from ..context import Turn
from ..exchange import new_id
from ..faults import Fault
from ..openai_errors import SERVER_ERROR
from ..provider import Provider, Timetable
from ..refusals import Json
from ..sockets import Hangup
from ..tools import ToolCall
from .items import Conversation, Item

Emit = Callable[..., Awaitable[None]]

_UPSTREAM_ERROR = {"code": "upstream_error", "message": "The model gave no answer."}
# The words before a call are closed only after this event of the call. xAI closes them first.
_CLOSES_WORDS = {
    Protocol.REALTIME: "response.function_call_arguments.delta",
    Protocol.AZURE: "response.function_call_arguments.delta",
    Protocol.HIGGS: "response.function_call_arguments.done",
}
_INCOMPLETE = {
    Ending.TOKEN_LIMIT: "max_output_tokens",
    Ending.BLOCKED: "content_filter",
    Ending.FILTERED: "content_filter",
}


@dataclass(frozen=True, slots=True)
class Message:
    """An assistant's message that has been opened, and where it stands."""

    item: Item
    text: str
    spoken: bool
    phase: Json
    after: str | None  # the id of the item before it
    in_response: Json
    place: Json


class Response:
    def __init__(
        self, emit: Emit, options: Json, history: Conversation | None, *, announced: bool
    ) -> None:
        """Output goes into `history`, if any; only `announced` output is said to go there."""
        self.id = new_id("resp")
        self._emit = emit
        self._history = history
        self._announced = announced
        self._output: list[Json] = []
        self._late: list[tuple[str, Json]] = []
        self._unclosed: dict[str, Json] = {}
        self._fixed = {
            "id": self.id,
            "object": "realtime.response",
            "conversation_id": history.id if history and announced else None,
            "output_modalities": options["output_modalities"],
            "max_output_tokens": options["max_output_tokens"],
            "metadata": options.get("metadata"),
        }

    async def begin(self) -> None:
        started: Json = {
            "status": "in_progress",
            "status_details": None,
            "output": [],
            "usage": None,
        }
        await self._emit("response.created", response=self._fixed | started)

    async def end(self, status: str, answer: Answer | None = None, **details: object) -> None:
        ended = {
            "status": status,
            "status_details": {"type": status, **details} if details else None,
            "output": self._output,
            "usage": _usage(answer),
        }
        await self._emit("response.done", response=self._fixed | ended)
        for kind, event in self._late:
            await self._emit(kind, **event)

    async def generate(self, provider: Provider, answer: Answer) -> None:
        """Send all of the output, but not the response's end."""
        with provider.generating(answer) as timetable:
            await timetable.reach(0)
            if answer.fault is Fault.PREAMBLE:
                await self._message(answer, PREAMBLE, None, {"phase": "commentary"})
            if answer.text:
                await self._message(answer, answer.text, timetable, _phase(answer))
            for call in answer.tool_calls:
                await self._tool_call(call, answer)
            if answer.fault is Fault.DROP_REPLY:
                raise Hangup(None)
            await timetable.reach(1)

    async def conclude(self, answer: Answer) -> None:
        if answer.fault is Fault.SERVER_ERROR:
            await self.end("failed", answer, error=SERVER_ERROR)
        elif answer.fault is Fault.UPSTREAM_ERROR:
            await self.end("failed", error=_UPSTREAM_ERROR)
        elif answer.fault is Fault.INTERRUPTED:
            await self.end("cancelled", answer, reason="turn_detected")
        elif answer.ending in _INCOMPLETE:
            await self.end("incomplete", answer, reason=_INCOMPLETE[answer.ending])
        else:
            await self.end("completed", answer)

    async def open_message(self, text: str, *, spoken: bool, phase: Json | None = None) -> Message:
        kind, key = ("audio", "transcript") if spoken else ("text", "text")
        item = Item(
            new_id("item"), Turn("assistant", text), [{"type": f"output_{kind}", key: text}]
        )
        previous = self._history.insert(item) if self._history else None
        in_response = {"response_id": self.id, "output_index": len(self._output)}
        place = {**in_response, "item_id": item.id, "content_index": 0}

        opened = item.shown("in_progress") | (phase or {})
        await self._emit("response.output_item.added", **in_response, item=opened)
        if self._announced:
            await self._emit("conversation.item.added", previous_item_id=previous, item=opened)
        await self._emit("response.content_part.added", **place, part={"type": kind, key: ""})
        return Message(item, text, spoken, phase or {}, previous, in_response, place)

    async def close_message(self, message: Message, *, is_whole: bool) -> None:
        await self._close_item(self._closing(message, is_whole), None)

    def _closing(self, message: Message, is_whole: bool) -> dict[str, Json]:
        closed = message.item.shown("completed" if is_whole else "incomplete") | message.phase
        self._output.append(closed)
        events = _part_endings(message.text, message.spoken, message.place)
        if self._announced:
            events["conversation.item.done"] = {"previous_item_id": message.after, "item": closed}
        events["response.output_item.done"] = {**message.in_response, "item": closed}
        return events

    async def _message(
        self, answer: Answer, text: str, timetable: Timetable | None, phase: Json
    ) -> None:
        message = await self.open_message(text, spoken=answer.spoken, phase=phase)
        message.item.spoken_s = spoken_s(text) if answer.spoken else 0.0
        await self._deltas(answer, text, timetable, message.place)
        closing = self._closing(message, answer.ending not in _INCOMPLETE)
        if timetable and answer.tool_calls and answer.call.protocol in _CLOSES_WORDS:
            self._unclosed = closing
        else:
            await self._close_item(closing, answer.fault)

    async def _tool_call(self, call: ToolCall, answer: Answer) -> None:
        item = Item(new_id("item"), Turn("assistant", tool_calls=(call,)), [])
        previous = self._history.insert(item) if self._history else None
        opened, closed = item.shown("in_progress"), item.shown()
        in_response = {"response_id": self.id, "output_index": len(self._output)}
        in_item = {**in_response, "item_id": item.id, "call_id": call.id}
        self._output.append(closed)
        arguments = closed["arguments"]
        events: dict[str, Json] = {
            "response.output_item.added": {**in_response, "item": opened},
            "conversation.item.added": {"previous_item_id": previous, "item": opened},
            "response.function_call_arguments.delta": {**in_item, "delta": arguments},
            "response.function_call_arguments.done": {
                **in_item,
                "name": call.name,
                "arguments": arguments,
            },
            "conversation.item.done": {"previous_item_id": previous, "item": closed},
            "response.output_item.done": {**in_response, "item": closed},
        }
        for kind, event in events.items():
            if self._announced or not kind.startswith("conversation."):
                await self._emit(kind, **event)
            if kind == _CLOSES_WORDS.get(answer.call.protocol):
                closing, self._unclosed = self._unclosed, {}
                await self._close_item(closing, answer.fault)

    async def _deltas(
        self, answer: Answer, text: str, timetable: Timetable | None, place: Json
    ) -> None:
        deltas = pieces(text)
        for index, delta in enumerate(deltas):
            if timetable:
                await timetable.reach(index / len(deltas))
            if answer.spoken:
                await self._emit("response.output_audio_transcript.delta", **place, delta=delta)
                await self._emit("response.output_audio.delta", **place, delta=speech_base64(delta))
            else:
                await self._emit("response.output_text.delta", **place, delta=delta)

    async def _close_item(self, events: dict[str, Json], fault: Fault | None) -> None:
        if fault is Fault.LATE_ITEM_DONE:
            self._late += events.items()
        elif fault is not Fault.DROP_REPLY:
            for kind, event in events.items():
                await self._emit(kind, **event)


def _phase(answer: Answer) -> Json:
    if answer.tool_calls and answer.call.protocol in (Protocol.REALTIME, Protocol.AZURE):
        return {"phase": "commentary"}
    return {"phase": "final_answer"} if answer.fault is Fault.PREAMBLE else {}


def _part_endings(text: str, spoken: bool, place: Json) -> dict[str, Json]:
    if spoken:
        return {
            "response.output_audio.done": place,
            "response.output_audio_transcript.done": {**place, "transcript": text},
            "response.content_part.done": {**place, "part": {"type": "audio", "transcript": text}},
        }
    return {
        "response.output_text.done": {**place, "text": text},
        "response.content_part.done": {**place, "part": {"type": "text", "text": text}},
    }


def _usage(answer: Answer | None) -> Json:
    tokens_in, tokens_out = (answer.call.input_tokens, answer.tokens) if answer else (0, 0)
    audio_in = answer.call.context.audio_tokens if answer else 0
    audio_out = answer.audio_tokens if answer else 0
    return {
        "total_tokens": tokens_in + tokens_out,
        "input_tokens": tokens_in,
        "output_tokens": tokens_out,
        "input_token_details": {
            "text_tokens": tokens_in - audio_in,
            "audio_tokens": audio_in,
            "cached_tokens": 0,
            "cached_tokens_details": {"text_tokens": 0, "audio_tokens": 0},
        },
        "output_token_details": {"text_tokens": tokens_out - audio_out, "audio_tokens": audio_out},
    }
