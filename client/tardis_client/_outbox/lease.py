"""Letting one relay at a time send."""

import asyncio
import os
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from tardis_client._outbox.table import LeaseTable

LASTS = 5.0
RENEW_AFTER = 1.0


class RelayLease:
    """A relay's right to send, which it takes only while there are rows.

    The holder writes a new name at each renewal. Another relay takes over once it has seen one name stand for `LASTS`.
    Each measures that on its own steady clock, so their dates need not agree, and it works through a connection pooler.
    """

    def __init__(self, table: LeaseTable) -> None:
        self.term = 0
        """It rises whenever this relay takes the lease anew. What it read before that may be out of date."""
        self._table = table
        self._own: str | None = None
        self._renewed = -LASTS
        self._seen, self._seen_since = "", 0.0

    def time_left(self) -> float:
        """For how many seconds no other relay will send."""
        return self._renewed + LASTS - time.monotonic() if self._own else 0

    async def hold(self) -> bool:
        """Take or renew the lease if that is possible. Returns whether this relay has it, for most of `LASTS`."""
        if self.time_left() > LASTS - RENEW_AFTER:
            return True
        holder = await self._table.holder()
        if holder != self._seen:
            self._seen, self._seen_since = holder, time.monotonic()
        if holder and holder != self._own and time.monotonic() - self._seen_since < LASTS:
            return False
        name, began = f"{socket.gethostname()[:64]}-{os.getpid()}-{secrets.token_hex(6)}", time.monotonic()
        self.term += holder != self._own
        await self._table.replace(holder, name)
        self._own, self._renewed = name if await self._table.holder() == name else None, began
        return self.time_left() > 0

    @asynccontextmanager
    async def renewing(self) -> AsyncIterator[None]:
        """Keep the lease during a block that may take long."""
        ended = asyncio.Event()

        async def renew() -> None:
            while not ended.is_set():
                with suppress(TimeoutError):
                    await asyncio.wait_for(ended.wait(), RENEW_AFTER / 2)
                await self.hold()

        task = asyncio.create_task(renew())
        try:
            yield
        finally:
            ended.set()
            await task

    async def release(self) -> None:
        if own := self._own:
            self._own = None
            await self._table.replace(own, "")
