"""Choosing the router for each read of state."""

import asyncio
from collections.abc import Callable

from tardis_client.errors import TardisError
from tardis_client.lane import Lane
from tardis_client.protocol import Frame
from tardis_client.states import Reader, reading


class Readers:
    """A key's state is at the router that its events are published to."""

    def __init__(
        self, work: asyncio.Event, trouble: Callable[[], str | None], lane_of: Callable[[str], Lane | None]
    ) -> None:
        self._work = work
        self._trouble = trouble
        self._lane_of = lane_of
        self._readers: dict[Lane, Reader] = {}
        self._changed = asyncio.Event()
        self._failure: TardisError | None = None

    def add(self, lane: Lane, trouble: Callable[[], str | None]) -> Reader:
        self._readers[lane] = Reader(self._work, trouble)
        return self._readers[lane]

    async def ask(self, request: Frame, position: int | None) -> Frame:
        """Ask the router at this position in the list, or with None the shard of the request's key."""
        async with reading(self._trouble):
            while (reader := self._choose(request, position)) is None:
                self._changed.clear()
                await self._changed.wait()
        return await reader.ask(request)

    def routers_changed(self) -> None:
        self._changed.set()

    def fail_all(self, error: TardisError) -> None:
        self._failure = error
        self._changed.set()
        for reader in self._readers.values():
            reader.fail_all(error)

    def _choose(self, request: Frame, position: int | None) -> Reader | None:
        if self._failure:
            raise type(self._failure)(str(self._failure), self._failure.code)
        if position is not None:
            return list(self._readers.values())[position] if self._readers else None
        lane = self._lane_of(request["key"])
        return None if lane is None else self._readers[lane]
