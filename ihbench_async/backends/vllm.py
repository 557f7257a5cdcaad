"""vLLM, SGLang or any other self-hosted Chat Completions server, with one replica or several."""

from __future__ import annotations

import math
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

import anyio
import httpx2

from ihbench_async.backends.base import Backend, Capabilities
from ihbench_async.clients.chat import chat_body, chat_options, chat_reply
from ihbench_async.clients.http import endpoint_url, open_http, post, request_headers
from ihbench_async.clients.replies import JsonSchema, Reply, Request
from ihbench_async.clients.request_form import JsonShape, RequestForm, Settings
from ihbench_async.clients.tools import with_tools
from ihbench_async.errors import Rejected, Transient

_REST_AFTER_FAILURE_S = 30
_TOO_MANY_CLIPS = re.compile(r"at most \d+ audio", re.IGNORECASE)


@dataclass
class _Replica:
    url: str
    http: httpx2.AsyncClient
    in_flight: int = 0
    used_at: float = -math.inf
    rests_until: float = -math.inf


class SelfHosted(Backend):
    default_base_url = "http://localhost:8000/v1"
    audio_tokens_per_second = 25
    _capabilities = Capabilities(
        takes_several_urls=True, options=("tools", "stream"), reads_client_kwargs=True
    )

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._form = RequestForm(self.config)
        async with AsyncExitStack() as clients:
            self._replicas = [
                _Replica(url, await clients.enter_async_context(open_http(url)))
                for url in self.config.base_url or [self.base_url]
            ]
            yield

    async def reply(self, request: Request) -> Reply:
        return await with_tools(partial(self._ask_a_replica, shape=None), request)

    async def _reply_as_json(self, request: Request, schema: JsonSchema) -> Reply:
        return await self._ask_a_replica(request, JsonShape(schema["title"], schema))

    async def _ask_a_replica(self, request: Request, shape: JsonShape | None) -> Reply:
        now = anyio.current_time()
        # A dead replica has nothing in flight, so without a rest it would attract every request.
        replica = min(
            self._replicas, key=lambda r: (max(r.rests_until, now), r.in_flight, r.used_at)
        )
        replica.in_flight += 1
        replica.used_at = now
        try:
            return await self._ask(replica, request, shape)
        except (Transient, anyio.get_cancelled_exc_class()):
            replica.rests_until = anyio.current_time() + _REST_AFTER_FAILURE_S
            raise
        finally:
            replica.in_flight -= 1

    async def _ask(self, replica: _Replica, request: Request, shape: JsonShape | None) -> Reply:
        settings = {
            "model": self.config.served_model,
            "temperature": self.config.temperature,
            "top_p": self.config.top_p,
            "max_tokens": self.config.max_new_tokens,
            **({} if shape else chat_options(self.config)),
            **self.config.client_kwargs,
        }
        send = partial(self._post, replica, bool(shape))
        return await self._form.send(send, settings, request, shape)

    async def _post(
        self, replica: _Replica, as_json: bool, settings: Settings, request: Request
    ) -> Reply:
        body = chat_body(settings, request)
        headers = request_headers(self.config, replica.url) | body.headers
        try:
            response = await post(
                replica.http,
                endpoint_url(replica.url, "chat/completions"),
                content=body.content,
                headers=headers,
            )
            return chat_reply(response, self.config, as_json=as_json)
        except Rejected as error:
            if _TOO_MANY_CLIPS.search(str(error)):
                advice = "start the server with a higher --limit-mm-per-prompt for audio"
                raise Rejected(f"{error} ({advice})", usage=error.usage) from error
            raise


BACKEND = SelfHosted
