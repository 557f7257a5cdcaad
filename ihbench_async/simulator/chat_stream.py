"""A chat completion as server-sent events."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from aiohttp import web

from .answers import Answer, pieces
from .audio import speech_base64
from .exchange import encode
from .faults import Fault
from .provider import Provider
from .refusals import Json

_ARGUMENT_CHARS = 6  # in one delta
_NEVER_FINISHED = (Fault.DROP_REPLY, Fault.SERVER_ERROR, Fault.SHORT_STREAM)


class ChatStream:
    def __init__(self, answer: Answer, completion: Json, headers: Mapping[str, str]) -> None:
        self._answer = answer
        self._completion = completion
        options = answer.call.settings.get("stream_options") or {}
        self._shows_usage = bool(options.get("include_usage"))
        self._response = web.StreamResponse(
            headers={**headers, "Content-Type": "text/event-stream; charset=utf-8"}
        )

    async def serve(
        self, provider: Provider, request: web.Request, server_error: Json
    ) -> web.StreamResponse:
        with suppress(ConnectionError):  # the client has left
            await self._stream(provider, request, server_error)
        return self._response

    async def _stream(self, provider: Provider, request: web.Request, server_error: Json) -> None:
        fault, (choice,) = self._answer.fault, self._completion["choices"]
        deltas = list(_deltas(choice["message"]))
        with provider.generating(self._answer) as timetable:
            await self._response.prepare(request)
            # At once and with no words, so a client that times it gets the first token wrong.
            content = None if choice["message"]["content"] is None else ""
            await self._delta({"role": "assistant", "content": content, "refusal": None})
            for index, delta in enumerate(deltas):
                await timetable.reach(index / len(deltas))
                await self._delta(delta)
            await timetable.reach(1)
        if fault not in _NEVER_FINISHED:
            await self._finish(choice["finish_reason"])
        elif fault is Fault.SERVER_ERROR:
            await self._send(encode({"error": server_error}))
        elif fault is Fault.DROP_REPLY and request.transport:
            request.transport.close()

    async def _finish(self, reason: str) -> None:
        # OpenAI ends a whole spoken reply with its audio's expiry, and gives no finish reason.
        if not (reason == "stop" and self._answer.spoken and self._answer.text):
            await self._delta({}, reason)
        if self._shows_usage:
            await self._chunk([], self._completion["usage"])
        await self._send(b"[DONE]")

    async def _delta(self, delta: Json, reason: str | None = None) -> None:
        await self._chunk([{"index": 0, "delta": delta, "logprobs": None, "finish_reason": reason}])

    async def _chunk(self, choices: list[Json], usage: Json | None = None) -> None:
        chunk = {key: self._completion[key] for key in ("id", "created", "model")}
        chunk |= {"object": "chat.completion.chunk", "choices": choices}
        await self._send(encode(chunk | ({"usage": usage} if self._shows_usage else {})))

    async def _send(self, data: bytes) -> None:
        await self._response.write(b"data: " + data + b"\n\n")


def _deltas(message: Json) -> Iterator[Json]:
    for key in ("reasoning_content", "content", "refusal"):
        yield from ({key: piece} for piece in pieces(message.get(key) or ""))
    if audio := message.get("audio"):
        for piece in pieces(audio["transcript"]):
            yield {"audio": {"id": audio["id"], "transcript": piece}}
            yield {"audio": {"id": audio["id"], "data": speech_base64(piece)}}
        yield {"audio": {"expires_at": audio["expires_at"]}}
    for index, call in enumerate(message.get("tool_calls", ())):
        function, arguments = call["function"], call["function"]["arguments"]
        yield {"tool_calls": [call | {"index": index, "function": function | {"arguments": ""}}]}
        for start in range(0, len(arguments), _ARGUMENT_CHARS):
            piece = arguments[start : start + _ARGUMENT_CHARS]
            yield {"tool_calls": [{"index": index, "function": {"arguments": piece}}]}
