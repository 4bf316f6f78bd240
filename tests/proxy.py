"""A TCP proxy to a port on loopback, which a test can stall or cut."""

import asyncio
import socket
from contextlib import suppress

UP, DOWN = "to the router", "to the client"


class Proxy:
    """Use it as `async with Proxy(router.port) as proxy`, and point clients at `proxy.url`."""

    def __init__(self, target_port):
        self.accepted = 0
        self.refusing = False
        """While true, each new connection is dropped at once."""
        self._target_port = target_port
        self._open = {UP: asyncio.Event(), DOWN: asyncio.Event()}
        self._transports = set()
        self._tasks = set()
        self.resume()

    async def __aenter__(self):
        listener = socket.create_server(("127.0.0.1", 0))
        # Small, so that a stall soon reaches the sender.
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 * 1024)
        self._server = await asyncio.start_server(self._serve, sock=listener)
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        self.cut()
        self.resume()
        await asyncio.gather(*self._tasks)

    def stall(self, *directions):
        """Pass nothing on, not even a close, in these directions or in both. New connections stall too."""
        for direction in directions or (UP, DOWN):
            self._open[direction].clear()

    def resume(self):
        """Pass on what was held up, and all that follows."""
        for gate in self._open.values():
            gate.set()

    def cut(self):
        """Break every connection, and lose what was held up."""
        for transport in self._transports:
            transport.abort()

    async def _serve(self, client_reader, client_writer):
        self.accepted += 1
        self._tasks.add(asyncio.current_task())
        ends = {client_writer.transport}
        self._transports |= ends
        try:
            if not self.refusing:
                with suppress(OSError):
                    router_reader, router_writer = await asyncio.open_connection("127.0.0.1", self._target_port)
                    ends.add(router_writer.transport)
                    self._transports |= ends
                    await asyncio.gather(
                        self._pass_on(client_reader, router_writer, self._open[UP]),
                        self._pass_on(router_reader, client_writer, self._open[DOWN]),
                    )
        finally:
            for transport in ends:
                transport.close()
            self._transports -= ends
            self._tasks.discard(asyncio.current_task())

    async def _pass_on(self, reader, writer, gate):
        with suppress(OSError):
            while data := await reader.read(64 * 1024):
                await gate.wait()
                if writer.is_closing():
                    break
                writer.write(data)
                await writer.drain()
        await gate.wait()
        writer.close()
