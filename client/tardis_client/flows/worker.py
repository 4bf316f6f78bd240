"""One life of an app as a worker: its clients, from start to close."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Mapping

from tardis_client import Client, Event, Refused, TimedOut
from tardis_client.flows import catalog
from tardis_client.flows.flow import Flow
from tardis_client.flows.functions import Functions
from tardis_client.flows.inlet import Inlet
from tardis_client.flows.jobs import Jobs
from tardis_client.flows.names import Names
from tardis_client.flows.post import Post
from tardis_client.flows.runner import Runner
from tardis_client.flows.stream import Component

log = logging.getLogger("tardis_client.flows")

PAUSE = 5


class Worker:
    """Slow functions have a client of their own, so they never keep a signal or a timer from its run."""

    def __init__(
        self,
        names: Names,
        connect: Callable[[str], Client],
        flows: Mapping[str, Flow],
        functions: Functions,
        post: Post,
    ) -> None:
        self._flows = dict(flows)
        self._functions = functions
        self._front, self._runs, steps = connect(names.own()), connect(names.own("runs")), connect(names.own("steps"))
        self._others = [steps]
        self._catalog = catalog.Catalog(names, self._front)
        catalog.keep(names, self._front)
        self._inlet = Inlet(names, self._front, self._catalog, flows, post)
        self._runner = Runner(names, self._runs, self._catalog, Jobs(names, steps, functions, post), self._own_flow)
        for flow in flows.values():
            for name in flow.steps if flow.is_stream else ():
                self._others.append(connect(names.own(flow.name, name)))
                Component(names, self._others[-1], flow, name, functions, post)
        self._clients = [self._front, self._runs, *self._others]
        self._front.on(names.own("catalog", "changed"), broadcast=True)(self._on_catalog_change)
        self._front.on_missed(self._on_reconnect)
        self.stored = asyncio.Event()
        """Set once its revisions are in the catalog, and its subscriptions stored."""
        self._reconnected = asyncio.Event()
        self._closing = False
        self._deadline = float("inf")
        self.life = asyncio.create_task(self._live())

    async def close(self, grace: float) -> None:
        """A later call can shorten the grace."""
        self._deadline = min(self._deadline, time.monotonic() + grace)
        self._closing = True
        # Until the flows are stored, a start only waits for that, so another worker may as well have it.
        runs = self._runs.close(self._grace_left() if self.stored.is_set() else 0)
        await asyncio.gather(runs, *(client.close(self._grace_left()) for client in self._others))
        await self._front.close(self._grace_left())  # Last, since a run's handler may be reading the catalog.

    def _grace_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    async def _live(self) -> None:
        running = [asyncio.create_task(client.run()) for client in self._clients]
        upkeep = asyncio.create_task(self._keep_up())
        try:
            await asyncio.wait([*running, upkeep], return_when=asyncio.FIRST_COMPLETED)
            ended = [task for task in [*running, upkeep] if task.done() and not task.cancelled()]
            failure = None if self._closing else next(filter(None, (task.exception() for task in ended)), None)
        finally:
            await self.close(self._grace_left() if self._closing else self._front.grace)
            upkeep.cancel()
            await asyncio.gather(*running, upkeep, return_exceptions=True)
            await self._functions.close()
        if failure:
            raise failure

    async def _keep_up(self) -> None:
        """At the start, and whenever the router comes back. In between, an idle worker asks it nothing."""
        while True:
            await _patiently(self._inlet.load)
            for client in self._clients:
                await _patiently(client.ready)
            if self._flows:
                await _patiently(lambda: self._catalog.store(self._flows, as_current=not self.stored.is_set()))
            self.stored.set()
            await _patiently(self._runner.park_damaged)
            await self._reconnected.wait()
            self._reconnected.clear()

    async def _on_reconnect(self) -> None:
        self._reconnected.set()

    async def _on_catalog_change(self, event: Event) -> None:
        await self._inlet.load()

    async def _own_flow(self, name: str) -> Flow | None:
        if name in self._flows:
            await self.stored.wait()
        return self._flows.get(name)


async def _patiently(attempt: Callable[[], Awaitable[None]]) -> None:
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
