"""Chat Completions, which OpenAI, vLLM and the judges share."""

from __future__ import annotations

import base64
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import httpx2
import openai
import orjson
from pydantic import BaseModel, ValidationError

from ihbench_async.audio.clip import pcm_audio
from ihbench_async.audio.pacing import chunk_timer
from ihbench_async.clients.failures import failure, http_failure, limits_in_headers
from ihbench_async.clients.http import OPENAI_URL, auth_headers, read_within_limit
from ihbench_async.clients.replies import (
    SIMULATOR_HEADER,
    Ending,
    JsonSchema,
    Reply,
    ReplyMessage,
    Request,
    Turn,
)
from ihbench_async.config.settings import EndpointConfig, is_loopback
from ihbench_async.errors import Rejected, Transient, Unreachable, UsageError
from ihbench_async.usage import Usage

_SPOKEN_REPLY_RATE = 24_000
_CLIP_GOES_HERE = b"\0"  # JSON escapes it everywhere else
_ENDINGS: dict[Any, Ending] = {"length": "truncated", "content_filter": "blocked"}
_BROKEN_OFF = ("abort", "error")  # vLLM and gateways say these under status 200

_UNLIMITED = 0
_KEEPALIVE_S = 4  # uvicorn, which serves vLLM, hangs up after 5

M = TypeVar("M", bound=BaseModel)

_FENCED = re.compile(r"```(?:json)?\s*(.*?)\s*```", re.DOTALL | re.IGNORECASE)


@dataclass(frozen=True)
class Body:
    """JSON in pieces. A history is megabytes of base64, which joining would only copy."""

    pieces: list[bytes]

    @property
    def headers(self) -> dict[str, str]:
        size = sum(map(len, self.pieces))
        return {"Content-Type": "application/json", "Content-Length": str(size)}

    @property
    def content(self) -> bytes | AsyncIterator[bytes]:
        return self.pieces[0] if len(self.pieces) == 1 else self._streamed()

    async def _streamed(self) -> AsyncIterator[bytes]:
        for piece in self.pieces:
            yield piece
            chunk_timer().catch_up()


def chat_body(settings: Mapping[str, Any], request: Request) -> Body:
    system = {"role": "system", "content": request.instructions}
    turns = [{"role": turn.role, "content": _content(turn)} for turn in request.turns]
    first, *rest = orjson.dumps({**settings, "messages": [system, *turns]}).split(_CLIP_GOES_HERE)
    clips = [turn.audio.base64 for turn in request.turns if turn.audio]
    return Body([first, *(piece for pair in zip(clips, rest, strict=True) for piece in pair)])


def response_format(name: str, schema: JsonSchema) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}


def _content(turn: Turn) -> Any:
    if turn.audio is None:
        return turn.text
    data = orjson.Fragment(b'"%b"' % _CLIP_GOES_HERE)
    return [{"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}]


def chat_reply(status: int, body: bytes, headers: Mapping[str, str]) -> Reply:
    """The reply in an HTTP response; or raises the failure that the response stands for."""
    simulated = SIMULATOR_HEADER in headers
    if status == 400 and b'"content_filter"' in body:  # Azure blocks a prompt this way
        return Reply("", ending="blocked", ending_detail="content_filter", simulated=simulated)
    if status != 200:
        raise http_failure(status, body, headers)
    try:
        completion = orjson.loads(body)
        if completion.get("error"):
            raise failure(completion)
        choice, usage = completion["choices"][0], _usage(completion.get("usage"))
        message, finish = choice["message"], choice.get("finish_reason")
        spoken = message.get("audio") or {}
        text = _text(message.get("content")) or spoken.get("transcript") or ""
        refusal, pcm = message.get("refusal"), base64.b64decode(spoken.get("data") or "")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise Transient(f"the response is not a chat completion: {error!r}") from error
    if finish in _BROKEN_OFF:
        raise Transient(f"generation ended with {finish!r}", usage=usage)
    text = text or refusal or ""
    return Reply(
        text,
        ending="refused" if refusal else _ENDINGS.get(finish, "completed"),
        ending_detail=None if finish == "stop" else finish,
        usage=usage,
        messages=(ReplyMessage(text, "audio" if spoken else "text"),),
        audio=pcm_audio(pcm, _SPOKEN_REPLY_RATE) if pcm else None,
        limits=limits_in_headers(headers),
        simulated=simulated,
    )


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "".join(part["text"] for part in content if part["type"] == "text")


def _usage(usage: dict[str, Any] | None) -> Usage | None:
    if not usage:
        return None
    taken = usage.get("prompt_tokens_details") or {}
    given = usage.get("completion_tokens_details") or {}
    prompt, completion = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    return Usage(
        input_tokens=prompt,
        # Gemini's endpoint counts thinking, which is billed, in the total alone.
        output_tokens=max(completion, (usage.get("total_tokens") or 0) - prompt),
        input_audio_tokens=taken.get("audio_tokens") or 0,
        output_audio_tokens=given.get("audio_tokens") or 0,
        cached_tokens=taken.get("cached_tokens") or 0,
        reasoning_tokens=given.get("reasoning_tokens") or 0,
    )


def chat_url(config: EndpointConfig) -> str:
    if len(config.base_url) > 1:
        raise UsageError(f"{config.name}: a judge takes one base_url")
    return config.base_url[0] if config.base_url else OPENAI_URL


class ChatClient:
    def __init__(self, client: openai.AsyncOpenAI, headers: Mapping[str, Any]) -> None:
        self._client = client
        self._headers = headers
        self._url = f"{client.base_url}chat/completions"

    async def complete(self, body: Mapping[str, Any] | Body) -> Reply:
        await chunk_timer().wait_for_gap()
        if not isinstance(body, Body):
            body = Body([orjson.dumps(body)])
        try:
            # Not chat.completions.create: it walks and copies the whole body, on the event loop.
            response = await self._client.post(
                self._url,
                cast_to=httpx2.Response,
                content=body.content,
                options={"headers": {**self._headers, **body.headers}},
            )
        except openai.APIStatusError as refusal:
            response = refusal.response
        except (openai.APIConnectionError, aiohttp.ClientError) as error:
            if isinstance(error.__cause__, Rejected):
                raise error.__cause__ from None
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientError):
                cause = cause.__cause__
            kind = Unreachable if isinstance(cause, aiohttp.ClientConnectorError) else Transient
            raise kind(f"no answer from {self._url}: {cause}") from error
        return chat_reply(response.status_code, response.content, response.headers)


@asynccontextmanager
async def open_chat_client(config: EndpointConfig) -> AsyncIterator[ChatClient]:
    """Retries, deadlines and the number of calls in flight are the engine's, not the SDK's."""
    url = chat_url(config)
    headers = {"Authorization": openai.omit}
    # The SDK's default transport takes twice the CPU, and more with every open connection.
    http = openai.DefaultAioHttpClient(
        timeout=None,
        event_hooks={"response": [read_within_limit]},
        limits=httpx2.Limits(max_connections=_UNLIMITED, keepalive_expiry=_KEEPALIVE_S),
        trust_env=not is_loopback(url),  # or proxy variables would apply to loopback too
    )
    async with openai.AsyncOpenAI(
        api_key=config.key or "EMPTY",
        base_url=url,
        max_retries=0,
        timeout=None,
        http_client=http,
    ) as client:
        yield ChatClient(client, headers | auth_headers(config, url))


def parse_answer(shape: type[M], answer: str) -> M:
    """Raises `ValueError`, with the first fault."""
    answer = answer.strip()
    if not answer.startswith("{") and (fenced := _FENCED.search(answer)):
        answer = fenced[1]
    try:
        return shape.model_validate_json(answer)
    except ValidationError as error:
        fault = error.errors()[0]
        raise ValueError(" ".join([*map(str, fault["loc"]), fault["msg"]])) from None
