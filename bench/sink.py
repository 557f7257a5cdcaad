"""python -m bench.sink [PEM]: a WebSocket server that only reads, and so costs little."""

import asyncio
import ssl
import sys

from websockets.server import ServerProtocol


class Sink(asyncio.BufferedProtocol):
    buffer = bytearray(2**18)

    def connection_made(self, transport) -> None:
        self.transport, self.is_new = transport, True

    def get_buffer(self, _: int) -> bytearray:
        return self.buffer

    def buffer_updated(self, size: int) -> None:
        if self.is_new and self.buffer.startswith(b"GET"):
            handshake = ServerProtocol()
            handshake.receive_data(bytes(self.buffer[:size]))
            handshake.send_response(handshake.accept(handshake.events_received()[0]))
            self.transport.writelines(handshake.data_to_send())
        self.is_new = False


async def serve(pem: str | None = None) -> None:
    if tls := pem and ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER):
        tls.load_cert_chain(pem)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Sink, "127.0.0.1", 0, ssl=tls, backlog=2000)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(serve(*sys.argv[1:]))
