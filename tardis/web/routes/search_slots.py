"""The bound on requests that read much."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from starlette.requests import ClientDisconnect, Request

from tardis.engine.inspector import Inspector
from tardis.errors import Refusal

MAX_AT_ONCE = 16


class SearchSlots:
    """Counts the searches, traces and lists that are under way. They share one thread, so more would only wait."""

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._taken = 0

    @contextmanager
    def take(self) -> Iterator[None]:
        """Count one for the length of a block, or refuse it if there are too many."""
        self._inspector.require_serving()
        if self._taken >= MAX_AT_ONCE:
            raise Refusal("limit_reached", f"{MAX_AT_ONCE} searches are under way, which is the limit; try again")
        self._taken += 1
        try:
            yield
        finally:
            self._taken -= 1

    @contextmanager
    def reading_for(self, request: Request) -> Iterator[Inspector]:
        """Count one, and give an inspector that reads no further once the caller has hung up."""

        def require_caller() -> None:
            if gone.done():
                raise ClientDisconnect

        with self.take():
            gone = asyncio.ensure_future(_hang_up(request))
            try:
                yield self._inspector.checking(require_caller)
            finally:
                gone.cancel()


async def _hang_up(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
