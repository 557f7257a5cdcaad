"""Chat Completions through the openai SDK."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import httpx2
import openai
import orjson

from ihbench_async.audio.metronome import metronome
from ihbench_async.backends.base import Reply
from ihbench_async.backends.chat_format import Body, chat_reply
from ihbench_async.backends.openai_auth import OPENAI_URL, auth_headers
from ihbench_async.backends.reply_size import read_within_limit
from ihbench_async.config.settings import EndpointConfig, is_loopback
from ihbench_async.errors import Rejected, Transient, Unreachable, UsageError

_UNLIMITED = 0
_KEEPALIVE_S = 4  # uvicorn, which serves vLLM, hangs up after 5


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
        await metronome().lull()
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
