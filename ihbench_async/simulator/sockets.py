"""The life of a WebSocket session, whichever protocol it speaks."""

import asyncio
import itertools
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, NoReturn

from aiohttp import WSMsgType, web

from . import openai_errors
from .call_log import Protocol
from .exchange import encode, respond
from .faults import AT_UPGRADE, AT_UPLOAD, Fault
from .provider import Provider, hang
from .quotas import throttle
from .refusals import Cause, Json, Refusal

MAX_MESSAGE_BYTES = 256 * 2**20
_MAX_REASON_BYTES = 123
_numbers = itertools.count(1)


class Hangup(Exception):
    """Ends the session from any of its tasks. With no code, no close frame is sent."""

    def __init__(self, code: int | None, reason: str = "") -> None:
        super().__init__(code, reason)
        self.code = code
        self.reason = reason


class Session(ABC):
    protocol: Protocol

    def __init__(self, provider: Provider, request: web.Request) -> None:
        self.provider = provider
        self.request = request
        self.number = next(_numbers)
        self.model = ""  # some protocols name it only in their first message
        self._tasks = asyncio.TaskGroup()
        self._asked_since_upload = True
        self._socket = web.WebSocketResponse(
            compress=False,
            max_msg_size=MAX_MESSAGE_BYTES,
            autoping=False,
            autoclose=False,
            timeout=2.0,
        )

    @abstractmethod
    async def open(self) -> None:
        """Act on the new socket, before any message is read."""

    @abstractmethod
    async def receive(self, raw: str | bytes) -> None: ...

    @abstractmethod
    async def expire(self) -> NoReturn: ...

    def check_upgrade(self) -> None:  # noqa: B027
        """Raise a Refusal for what this protocol turns down in HTTP."""

    def upgrade_error(self, refusal: Refusal) -> Json:
        return {"error": openai_errors.error(refusal)}

    async def send(self, message: Json, opcode: WSMsgType = WSMsgType.TEXT) -> None:
        await self.send_raw(encode(message), opcode)

    async def send_raw(self, payload: bytes, opcode: WSMsgType = WSMsgType.TEXT) -> None:
        await self._socket.send_frame(payload, opcode)

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Run a task that ends, at the latest, with the session."""
        return self._tasks.create_task(work)

    def note_request(self) -> None:
        self._asked_since_upload = True

    def note_upload(self) -> None:
        """A caller's turn has begun to arrive, which is a chance for an upload fault."""
        # One random draw for each request, or a long history would never get through.
        injection = self.provider.faults.for_socket(
            AT_UPLOAD, self.model, at_random=self._asked_since_upload
        )
        self._asked_since_upload = False
        if injection:
            self.provider.call_log.counters.faults += 1
            dropped = injection.fault is Fault.DROP_UPLOAD
            raise Hangup(None if dropped else 1011, "Internal error encountered.")

    async def serve(self) -> web.StreamResponse:
        provider = self.provider
        quota = provider.quota(self.model or self.protocol)
        try:
            stalls = await self._admit(quota.sockets)
        except Refusal as refusal:
            return self._refuse_upgrade(provider.note(refusal))
        quota.sockets += 1
        provider.call_log.move_sockets(1)
        try:
            await self._socket.prepare(self.request)
            provider.call_log.counters.connections += 1
            hangup = await self._run(stalls)
        finally:
            # Before the closing handshake, or the client's next socket could overlap this one.
            quota.sockets -= 1
            provider.sessions.discard(self.number)
            provider.call_log.move_sockets(-1)
        await self._close(hangup)
        return self._socket

    async def _admit(self, open_sockets: int) -> bool:
        """Let the upgrade through, and say whether the session is to stall after it."""
        self.check_upgrade()
        limit = self.provider.settings.max_sockets
        if limit is not None and open_sockets >= limit:
            raise Refusal(Cause.THROTTLED, f"Too many concurrent sessions: Limit {limit}.")
        injection = self.provider.faults.for_socket(AT_UPGRADE, self.model or None)
        if injection is None:
            return False
        self.provider.call_log.counters.faults += 1
        if injection.fault is Fault.REFUSED_UPGRADE:
            raise throttle("new sessions", injection.wait_s)
        if injection.fault is Fault.HANG_UPGRADE:
            await hang()
        return True

    def _refuse_upgrade(self, refusal: Refusal) -> web.Response:
        headers = openai_errors.wait_headers(refusal)
        headers.pop("retry-after-ms", None)
        return respond(self.upgrade_error(refusal), openai_errors.status(refusal), headers)

    async def _run(self, stalls: bool) -> Hangup:
        hangup = Hangup(None)
        try:
            async with self._tasks:
                self.spawn(self._read(stalls))
                self.spawn(self._expire_on_time())
        except* Hangup as group:
            hangup = next(error for error in group.exceptions if isinstance(error, Hangup))
        except* ConnectionError:
            pass
        return hangup

    async def _read(self, stalls: bool) -> None:
        if not stalls:
            await self.open()
        async for message in self._socket:
            if message.type is WSMsgType.PING:
                self.spawn(self._pong(bytes(message.data)))
            elif message.type in (WSMsgType.TEXT, WSMsgType.BINARY):
                self.provider.call_log.counters.bytes_received += len(message.data)
                if not stalls:
                    await self.receive(message.data)
            del message  # an idle socket would otherwise hold its last clip
        raise Hangup(1000)

    async def _pong(self, payload: bytes) -> None:
        await asyncio.sleep(self.provider.settings.pong_s)
        await self._socket.pong(payload)

    async def _expire_on_time(self) -> None:
        await asyncio.sleep(self.provider.settings.session_s)
        await self.expire()

    async def _close(self, hangup: Hangup) -> None:
        if hangup.code is None and self.request.transport:
            self.request.transport.close()
        reason = hangup.reason.encode()[:_MAX_REASON_BYTES].decode(errors="ignore")
        await self._socket.close(code=hangup.code or 1000, message=reason.encode())
