"""Limits on connections themselves, which uvicorn leaves open: their number, their headers, and stalling."""

import asyncio
from collections.abc import Iterable
from typing import Any, ClassVar

import orjson
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from tardis.errors import Refusal
from tardis_client.protocol import show_size

MAX_HEAD = 32 * 1024
HEAD_WITHIN = 10.0
SWEEP_EVERY = 1.0


class LimitedHttp(HttpToolsProtocol):
    """Every connection starts as one of these, WebSockets too."""

    max_connections: ClassVar[int]

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.awaiting_head_since: float | None = self.loop.time()
        self._in_head = True
        self._head_size = 0
        self._refused = False
        self._one_too_many = len(self.connections) > self.max_connections

    def data_received(self, data: bytes) -> None:
        if self._refused:
            return
        if self._one_too_many:
            message = f"the router has {self.max_connections:,} connections, the limit (limits.connections)"
            self._refuse(Refusal("limit_reached", message))
            return
        while self._in_head and data and not self.transport.is_closing():
            if self._head_size >= MAX_HEAD:
                self._refuse(Refusal("too_large", f"the request's headers exceed {show_size(MAX_HEAD)}"))
                return
            room = MAX_HEAD - self._head_size
            self._head_size += min(len(data), room)
            super().data_received(data[:room])
            data = data[room:]
        if data and not self.transport.is_closing():
            super().data_received(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.awaiting_head_since = self.awaiting_head_since or self.loop.time()

    def on_headers_complete(self) -> None:
        self._in_head, self.awaiting_head_since = False, None
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._in_head, self._head_size = True, 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        # From here, whatever still arrives, such as a body that was refused, has only so long to do it.
        self.awaiting_head_since = None if self.pipeline else self.loop.time()
        super().on_response_complete()

    def send_400_response(self, msg: str) -> None:
        self._refuse(Refusal("invalid", "this is not a valid HTTP request"))

    def _refuse(self, refusal: Refusal) -> None:
        """The socket stays open a moment: closing it on unread bytes would reset it, and lose the answer."""
        body = orjson.dumps(refusal.body())
        head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
        self._refused = True
        self.transport.write(STATUS_LINE[refusal.status] + head + body)
        self.loop.call_later(0.1, self.transport.close)


async def sweep(connections: Iterable[Any], stalled_after: float, max_unsent: int) -> None:
    """Abort connections that never finish their headers or never read. Closing would wait on them for ever."""
    loop = asyncio.get_running_loop()
    stuck: dict[Any, tuple[int, float]] = {}
    while True:
        await asyncio.sleep(SWEEP_EVERY)
        now, before, stuck = loop.time(), stuck, {}
        for connection in list(connections):
            if unsent := connection.transport.get_write_buffer_size():
                size, since = before.get(connection, (0, now))
                stuck[connection] = (unsent, since if unsent == size else now)
                overdue = now - stuck[connection][1] > stalled_after or unsent > max_unsent
            else:
                overdue = now - (getattr(connection, "awaiting_head_since", None) or now) > HEAD_WITHIN
            if overdue:
                connection.transport.abort()
