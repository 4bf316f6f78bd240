"""What is on its way to one node."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from tardis.broadcast import Listener
from tardis.core.client import ClientId


class Parcel(NamedTuple):
    """Events leased together. Their records are fetched only when the peer is ready for them."""

    client: ClientId
    grant: str
    attempts: dict[int, int]


class Outbox:
    """An `Outlet`. The router only ever puts things here, so it never waits for a peer."""

    def __init__(self, client: ClientId, post: Callable[["Outbox", Parcel], None]) -> None:
        self.closed: str | None = None
        """Why the router ended the connection, if it did."""
        self.granted: list[Parcel] = []
        """Parcels that are not yet taken, those that wait for their sync included."""
        self.replies = 0
        """Frames that wait for the peer to read."""
        self._client = client
        self._post = post
        self._items: deque[Parcel | Listener | bytes] = deque()
        self._changed = asyncio.Event()
        self._closing = asyncio.Event()

    def send(self, grant: str, attempts: dict[int, int]) -> None:
        parcel = Parcel(self._client, grant, attempts)
        self.granted.append(parcel)
        self._post(self, parcel)
        self._changed.set()

    def drop(self, reason: str) -> None:
        self.closed = self.closed or reason
        self._changed.set()
        self._closing.set()

    async def wait_closed(self) -> None:
        await self._closing.wait()

    def put(self, item: Parcel | Listener | bytes) -> None:
        self._items.append(item)
        self.replies += isinstance(item, bytes)
        self._changed.set()

    async def wait_for_grant(self, timeout: float) -> None:
        if timeout > 0 and not self.granted and not self.closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._changed.wait()

    async def take(self) -> Parcel | Listener | bytes | None:
        """None once it is closed."""
        while not self._items and not self.closed:
            self._changed.clear()
            await self._changed.wait()
        if self.closed:
            return None
        item = self._items.popleft()
        if isinstance(item, Parcel):
            self.granted.remove(item)
        self.replies -= isinstance(item, bytes)
        return item
