"""Opens WebSockets for the realtime backends."""

from __future__ import annotations

import logging
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ihbench_async.audio.pacing import chunk_timer
from ihbench_async.backends.base import Backend, Capabilities, RunServices, Session
from ihbench_async.backends.realtime.protocol import WireProtocol
from ihbench_async.backends.realtime.session import CLOSE_TIMEOUT_S, LimitsListener, SocketSession
from ihbench_async.clients.failures import http_failure
from ihbench_async.clients.http import (
    check_redirect,
    proxy_for,
    request_headers,
    tls_context,
    untrusted,
)
from ihbench_async.concurrency import deadline
from ihbench_async.errors import Fatal, Rejected, Unreachable
from ihbench_async.files.sizes import LARGEST_REPLY_BYTES

_CONNECT_TIMEOUT_S = 30

# At debug level the library logs request headers, and so the key.
_socket_log = logging.getLogger(f"{__name__}.socket")
_socket_log.setLevel(logging.CRITICAL)


REALTIME = Capabilities(default_pace="turn", default_top_p=None, streams=True, options=("tools",))


class _Connect(connect):
    def process_redirect(self, exc: Exception) -> Exception | str:
        location = super().process_redirect(exc)
        if isinstance(location, str):  # the library would drop only the best-known key headers
            check_redirect(self.uri, location)
        return location


class RealtimeBackend(Backend, ABC):
    _capabilities = REALTIME

    @abstractmethod
    def _url(self) -> str:
        """Its scheme may be http or https."""

    def _headers(self) -> dict[str, str]:
        return request_headers(self.config, self.base_url)

    @abstractmethod
    def _protocol(self, shared: bool) -> WireProtocol: ...

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._limits = LimitsListener((self._services or RunServices()).learn_limits)
        async with anyio.create_task_group() as self._readers:
            yield
            self._readers.cancel_scope.cancel()

    async def _open_session(self, instructions: str, shared: bool) -> Session:
        await chunk_timer().wait_for_gap(rank=anyio.current_time())
        session = SocketSession(
            await self._open_socket(), self._protocol(shared), self.config.timeout_s, self._limits
        )
        self._readers.start_soon(session.read)
        try:
            await session.start(instructions)
        except BaseException:
            await session.aclose()
            raise
        return session

    async def _open_socket(self) -> ClientConnection:
        base_url, url = self.base_url, re.sub("^http", "ws", self._url())
        timeout_s = min(_CONNECT_TIMEOUT_S, self.config.timeout_s)
        try:
            with deadline(timeout_s, f"connecting to {base_url}", Unreachable):
                return await _Connect(
                    url,
                    additional_headers=self._headers(),
                    ssl=tls_context() if url.startswith("wss") else None,
                    proxy=proxy_for(url),
                    compression=None,  # it saves little on audio and costs much CPU
                    max_size=LARGEST_REPLY_BYTES,
                    open_timeout=None,
                    ping_timeout=None,  # healthy servers have taken 30 s to answer a ping
                    close_timeout=CLOSE_TIMEOUT_S,
                    logger=_socket_log,
                )
        except InvalidStatus as refusal:
            response = refusal.response
            headers = {name.lower(): value for name, value in response.headers.raw_items()}
            error = http_failure(response.status_code, bytes(response.body), headers)
            # No sample has been sent yet, so it is not a sample that was refused.
            raise (Fatal(str(error)) if isinstance(error, Rejected) else error) from refusal
        except ssl.SSLCertVerificationError as error:
            raise untrusted(base_url, error) from error
        except (OSError, EOFError, WebSocketException) as error:
            raise Unreachable(f"could not connect to {base_url}: {error}") from error
