"""One connection's socket, with a way to end it that does not lose the last answer."""

import asyncio
from typing import Any

LINGER = 5.0
MAX_IGNORED = 256 * 1024 * 1024


class Wire:
    """Stands in for the transport that uvicorn writes to and closes.

    Closing a socket that has unread bytes resets it, and a peer that was still sending never sees why it was
    refused. So while `peer_may_send` is set, `close` only stops writing, and gives the peer a while to finish.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self.peer_may_send = False
        self._transport = transport
        self._lingering: asyncio.TimerHandle | None = None
        self._ignored = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def is_closing(self) -> bool:
        return self._lingering is not None or self._transport.is_closing()

    def write(self, data: bytes) -> None:
        if not self.is_closing():
            self._transport.write(data)

    def pause_reading(self) -> None:
        if not self.is_closing():
            self._transport.pause_reading()

    def resume_reading(self) -> None:
        if not self.is_closing():
            self._transport.resume_reading()

    def ignore(self, data: bytes) -> None:
        self._ignored += len(data)
        if self._ignored > MAX_IGNORED:
            self._transport.abort()

    def close(self) -> None:
        if self.is_closing():
            return
        if not self.peer_may_send:
            self._transport.close()
            return
        self._transport.resume_reading()
        self._lingering = asyncio.get_running_loop().call_later(LINGER, self._transport.close)
        if self._transport.can_write_eof():
            self._transport.write_eof()

    def lost(self) -> None:
        if self._lingering:
            self._lingering.cancel()
