"""What the realtime backends share: a socket for each session."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio

from ihbench_async.audio.pacing import chunk_timer
from ihbench_async.backends.base import Backend, Capabilities, RunServices, Session
from ihbench_async.backends.realtime.protocol import WireProtocol
from ihbench_async.backends.realtime.session import LimitsListener, SocketSession
from ihbench_async.backends.realtime.socket_link import SocketLink
from ihbench_async.clients.http import request_headers

REALTIME = Capabilities(default_pace="turn", default_top_p=None, streams=True, options=("tools",))


class RealtimeBackend(Backend, ABC):
    _capabilities = REALTIME

    @abstractmethod
    def _url(self) -> str:
        """Its scheme may be http or https."""

    def _headers(self) -> dict[str, str]:
        return request_headers(self.config, self.base_url)

    @abstractmethod
    def wire_protocol(self, shared: bool) -> WireProtocol: ...

    @asynccontextmanager
    async def lifespan(self) -> AsyncIterator[None]:
        self._limits = LimitsListener((self._services or RunServices()).learn_limits)
        async with anyio.create_task_group() as self._readers:
            yield
            self._readers.cancel_scope.cancel()

    async def _open_session(self, instructions: str, shared: bool) -> Session:
        await chunk_timer().wait_for_gap(rank=anyio.current_time())
        await self.open_socket(link := SocketLink(self.config))
        protocol = self.wire_protocol(shared)
        session = SocketSession(link, protocol, self.config.timeout_s, self._limits)
        self._readers.start_soon(session.read)
        try:
            await session.start(instructions)
        except BaseException:
            await session.aclose()
            raise
        return session

    async def open_socket(self, link: SocketLink) -> None:
        await link.open(self._url(), self._headers(), self.base_url)
