"""Clients that start and close together, and whose failure ends nothing else."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection
from typing import TypeVar

from tardis_client import Refused, TimedOut
from tardis_client.flows._clients import FlowClient

log = logging.getLogger("tardis_client.flows")

Result = TypeVar("Result")

PAUSE = 5
LOOK_EVERY = 0.01


class ClientGroup:
    """Runs some clients. Their handlers wait for `opened`, which is set once all have subscribed."""

    def __init__(self) -> None:
        self.opened = asyncio.Event()
        self._clients: list[FlowClient] = []
        self._running: list[asyncio.Task[None]] = []

    def add(self, client: FlowClient) -> None:
        self._clients.append(client)

    async def start(self) -> None:
        """Return once all have subscribed, or raise the error of one that cannot."""
        self._running = [asyncio.create_task(client.run()) for client in self._clients]
        ready = asyncio.create_task(self._ready())
        try:
            await asyncio.wait([ready, *self._running], return_when=asyncio.FIRST_COMPLETED)
            for task in self._running:
                if task.done():
                    task.result()
            await ready
        finally:
            ready.cancel()
            await asyncio.gather(ready, return_exceptions=True)

    @property
    def has_ended(self) -> bool:
        """Whether one of them has, as when its token loses a right."""
        return any(task.done() for task in self._running)

    def when_ended(self, callback: Callable[[], object]) -> None:
        for task in self._running:
            task.add_done_callback(lambda _: callback())

    @staticmethod
    async def close(groups: Collection["ClientGroup"], grace: float) -> None:
        """No client closes while any is busy, since a handler may yet send along an edge that another declares."""
        deadline = time.monotonic() + grace
        opened = [client for group in groups if group.opened.is_set() for client in group._clients]
        for client in opened:
            client.stop_taking()
        await asyncio.gather(*(each.close(0) for group in groups for each in group._clients if each not in opened))
        while time.monotonic() < deadline and any(client.is_busy for client in opened):
            await asyncio.sleep(LOOK_EVERY)
        await asyncio.gather(*(client.close(max(0, deadline - time.monotonic())) for client in opened))
        await asyncio.gather(*(task for group in groups for task in group._running), return_exceptions=True)

    async def _ready(self) -> None:
        for client in self._clients:
            await until_router_takes(client.ready)


async def until_router_takes(attempt: Callable[[], Awaitable[Result]]) -> Result:
    while True:
        try:
            return await attempt()
        except TimedOut as error:
            log.debug("still waiting for the router: %s", error)  # The connection has warned of it.
        except Refused as error:
            if error.code not in ("storage_full", "storage_failed", "limit_reached", "unavailable"):
                raise
            log.warning("the router cannot take the app's flows yet: %s", error)
            await asyncio.sleep(PAUSE)
