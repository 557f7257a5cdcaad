"""Opens WebSockets for the realtime backends."""

from __future__ import annotations

import logging
import re
import ssl
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cached_property
from typing import ClassVar

import anyio
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import InvalidStatus, WebSocketException

from ihbench_async.audio.pacing import chunk_timer
from ihbench_async.backends.base import Backend, Session
from ihbench_async.backends.realtime.protocol import WireProtocol
from ihbench_async.backends.realtime.session import CLOSE_TIMEOUT_S, SocketSession
from ihbench_async.clients.failures import http_failure
from ihbench_async.concurrency import deadline
from ihbench_async.config.choices import Pace
from ihbench_async.config.settings import is_loopback
from ihbench_async.errors import Fatal, Rejected, Unreachable
from ihbench_async.files.sizes import LARGEST_REPLY_BYTES

_CONNECT_TIMEOUT_S = 30

# At debug level the library logs request headers, and so the key.
_socket_log = logging.getLogger(f"{__name__}.socket")
_socket_log.setLevel(logging.CRITICAL)


class RealtimeBackend(Backend, ABC):
    _default_pace: ClassVar[Pace] = "turn"
    _default_top_p = None

    @abstractmethod
    def _url(self) -> str:
        """Its scheme may be http or https."""

    @abstractmethod
    def _headers(self) -> dict[str, str]: ...

    @abstractmethod
    def _protocol(self, shared: bool) -> WireProtocol: ...

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        async with anyio.create_task_group() as self._readers:
            yield
            self._readers.cancel_scope.cancel()

    async def _connect(self, instructions: str, *, shared: bool = False) -> Session:
        await chunk_timer().wait_for_gap(rank=anyio.current_time())
        session = SocketSession(
            await self._open_socket(), self._protocol(shared), self.config.timeout_s
        )
        self._readers.start_soon(session.read)
        try:
            await session.start(instructions)
        except BaseException:
            await session.aclose()
            raise
        return session

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        """Made once: loading the trust store takes long enough to make chunks late."""
        return ssl.create_default_context()

    async def _open_socket(self) -> ClientConnection:
        base_url, url = self.base_url, re.sub("^http", "ws", self._url())
        timeout_s = min(_CONNECT_TIMEOUT_S, self.config.timeout_s)
        try:
            with deadline(timeout_s, f"connecting to {base_url}", Unreachable):
                return await connect(
                    url,
                    additional_headers=self._headers(),
                    ssl=self._tls if url.startswith("wss") else None,
                    proxy=None if is_loopback(url) else True,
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
        except (OSError, EOFError, WebSocketException) as error:
            raise Unreachable(f"could not connect to {base_url}: {error}") from error
