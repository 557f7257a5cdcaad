"""Chat Completions through the openai SDK."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import openai
import orjson

from ihbench_async.backends.base import Reply
from ihbench_async.backends.chat_format import chat_reply
from ihbench_async.backends.openai_auth import OPENAI_URL, auth_headers
from ihbench_async.config.settings import EndpointConfig, is_loopback
from ihbench_async.errors import Transient, Unreachable, UsageError


def chat_url(config: EndpointConfig) -> str:
    if len(config.base_url) > 1:
        raise UsageError(f"{config.name}: a judge takes one base_url")
    return config.base_url[0] if config.base_url else OPENAI_URL


class ChatClient:
    def __init__(self, client: openai.AsyncOpenAI, headers: Mapping[str, Any]) -> None:
        self._client = client
        self._headers = headers

    async def complete(self, body: Mapping[str, Any]) -> Reply:
        # Not chat.completions.create: it walks and copies the whole body, on the event loop.
        try:
            response = await self._client.post(
                "/chat/completions",
                cast_to=httpx2.Response,
                content=orjson.dumps(body),
                options={"headers": self._headers},
            )
        except openai.APIStatusError as refusal:
            response = refusal.response
        except openai.APIConnectionError as error:
            cause = error.__cause__
            kind = Unreachable if isinstance(cause, httpx2.ConnectError) else Transient
            raise kind(f"no answer from {self._client.base_url}: {cause or error!r}") from error
        return chat_reply(response.status_code, response.content, response.headers)


def sdk_http_client(url: str) -> httpx2.AsyncClient:
    """Deadlines and the number of calls in flight are the engine's, so the client has neither."""
    return httpx2.AsyncClient(
        timeout=None,
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=None),
        trust_env=not is_loopback(url),  # or proxy variables would apply to loopback too
    )


@asynccontextmanager
async def open_chat_client(config: EndpointConfig) -> AsyncIterator[ChatClient]:
    url = chat_url(config)
    headers = {"Content-Type": "application/json", "Authorization": openai.omit}
    async with openai.AsyncOpenAI(
        api_key=config.key or "EMPTY",
        base_url=url,
        max_retries=0,
        timeout=None,
        http_client=sdk_http_client(url),
    ) as client:
        yield ChatClient(client, headers | auth_headers(config, url))
