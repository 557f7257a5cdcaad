"""Messages between a supervisor and a worker. Each names a method of the other side."""

from __future__ import annotations

import asyncio
import pickle
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

_SIZE_BYTES = 4


class Channel:
    """Over a socket pair that only the two of them hold, so pickles are safe."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer

    def send(self, method: str, *arguments: object) -> None:
        """Never waits. Once the other side has gone, it does nothing."""
        if not self._writer.is_closing():
            message = pickle.dumps((method, arguments))
            self._writer.write(len(message).to_bytes(_SIZE_BYTES) + message)

    async def receive(self) -> tuple[str, tuple[Any, ...]] | None:
        try:
            size = int.from_bytes(await self._reader.readexactly(_SIZE_BYTES))
            content = await self._reader.readexactly(size)
        except (EOFError, ConnectionError):
            return None
        method, arguments = pickle.loads(content)
        return method, arguments

    async def deliver_to(self, receiver: object) -> None:
        """Returns when either side has closed."""
        while message := await self.receive():
            getattr(receiver, message[0])(*message[1])

    def close(self) -> None:
        self._writer.close()


@asynccontextmanager
async def open_channel(end: socket.socket) -> AsyncIterator[Channel]:
    channel = Channel(*await asyncio.open_connection(sock=end))
    try:
        yield channel
    finally:
        channel.close()
