"""Chat Completions, in OpenAI's form and in vLLM's."""

import time

from aiohttp import web

from . import chat_quirks, openai_errors
from .answers import Answer, Ending, Output
from .audio import speech_base64, speech_wav_base64
from .call_log import Call, Protocol
from .chat_request import parse_chat
from .chat_stream import ChatStream
from .exchange import bearer, generate, new_id, read_json, respond
from .faults import Fault
from .provider import Provider
from .refusals import Cause, Json, Refusal
from .tools import compact

_FINISH_REASONS = {
    Ending.TOKEN_LIMIT: "length",
    Ending.BLOCKED: "content_filter",
    Ending.FILTERED: "content_filter",
    Ending.TOOL_CALL: "tool_calls",
    Ending.BROKEN: "insufficient_system_resource",  # DeepSeek's word
}
_VLLM_TYPES = {
    400: "BadRequestError",
    401: "AuthenticationError",
    404: "NotFoundError",
    429: "RateLimitError",
    500: "InternalServerError",
    503: "ServiceUnavailableError",
}


class Chat:
    protocol = Protocol.CHAT

    def __init__(self, provider: Provider, request: web.Request) -> None:
        self.provider = provider
        self.request = request
        self.model = ""

    async def serve(self) -> web.StreamResponse:
        try:
            answer = self.provider.answer(*await self._read())
        except Refusal as refusal:
            return self.refusal(self.provider.note(refusal))
        headers = self.limit_headers()
        if answer.call.settings.get("stream") and answer.fault is not Fault.DROP_UPLOAD:
            stream = ChatStream(answer, self.completion(answer), headers)
            return await stream.serve(self.provider, self.request, openai_errors.SERVER_ERROR)
        await generate(self.provider, self.request, answer)
        if answer.ending is Ending.BROKEN and answer.fault is not Fault.BROKEN_OFF:
            return self.server_error()
        return respond(self.completion(answer), headers=headers)

    def completion(self, answer: Answer) -> Json:
        completion = _completion(answer, self.provider.answers_as(self.model))
        return chat_quirks.alter(completion, answer, self.provider.settings.quirks)

    async def _read(self) -> tuple[Call, Output]:
        body = await self.read_body()
        self.check_key()
        call, output = parse_chat(body, self.protocol, self.provider.settings.max_audio_clips)
        self.provider.check_model(call.model)
        self.model = call.model
        self.check_history(call)
        return call, chat_quirks.admit(call, output, self.provider.settings.quirks)

    async def read_body(self) -> Json:
        return await read_json(self.provider, self.request)

    def check_key(self) -> None:
        self.provider.check_key(bearer(self.request))

    def check_history(self, call: Call) -> None:
        """Raise a Refusal for what only this server asks of the messages."""

    def limit_headers(self) -> dict[str, str]:
        states = self.provider.visible_limits(self.model) if self.model else []
        return openai_errors.limit_headers(states)

    def refusal(self, refusal: Refusal) -> web.Response:
        headers = self.limit_headers() | openai_errors.wait_headers(refusal)
        body = {"error": openai_errors.error(refusal)}
        return respond(body, openai_errors.status(refusal), headers)

    def server_error(self) -> web.Response:
        return respond({"error": openai_errors.SERVER_ERROR}, 500)


class VllmChat(Chat):
    protocol = Protocol.VLLM

    def check_key(self) -> None:
        if self.provider.settings.api_key is not None:
            super().check_key()

    def limit_headers(self) -> dict[str, str]:
        return {}

    def refusal(self, refusal: Refusal) -> web.Response:
        status = openai_errors.status(refusal)
        kind = "insufficient_quota" if refusal.cause is Cause.NO_CREDIT else _VLLM_TYPES[status]
        headers = openai_errors.wait_headers(refusal)
        headers.pop("retry-after-ms", None)
        return respond(_flat_error(refusal.message, kind, status), status, headers)

    def server_error(self) -> web.Response:
        return respond(_flat_error("The engine had an error.", _VLLM_TYPES[500], 500), 500)


def _flat_error(message: str, kind: str, status: int) -> Json:
    return {"object": "error", "message": message, "type": kind, "param": None, "code": status}


def _completion(answer: Answer, model: str) -> Json:
    call = answer.call
    choice = {
        "index": 0,
        "message": _message(answer),
        "finish_reason": _FINISH_REASONS.get(answer.ending, "stop"),
        "logprobs": None,
    }
    return {
        "id": new_id("chatcmpl"),
        "object": "chat.completion",
        "created": int(time.time()),
        "model": model,
        "choices": [choice],
        "usage": {
            "prompt_tokens": call.input_tokens,
            "completion_tokens": answer.tokens,
            "total_tokens": call.input_tokens + answer.tokens,
            "prompt_tokens_details": {
                "audio_tokens": call.context.audio_tokens,
                "cached_tokens": 0,
            },
            "completion_tokens_details": {
                "audio_tokens": answer.audio_tokens,
                "reasoning_tokens": answer.thinking_tokens,
            },
        },
    }


def _message(answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": None, "refusal": None}
    if answer.ending is Ending.REFUSAL and answer.call.protocol is Protocol.CHAT:
        message["refusal"] = answer.text
    elif answer.spoken and answer.text:
        as_wav = answer.call.settings["audio"]["format"] == "wav"
        message["audio"] = {
            "id": new_id("audio"),
            "data": (speech_wav_base64 if as_wav else speech_base64)(answer.text),
            "expires_at": int(time.time()) + 3600,
            "transcript": answer.text,
        }
    elif answer.fault not in (Fault.BLOCKED, Fault.THINKING_LIMIT):
        message["content"] = (answer.text or None) if answer.tool_calls else answer.text
    if answer.tool_calls:
        message["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": compact(call.arguments)},
            }
            for call in answer.tool_calls
        ]
    return message
