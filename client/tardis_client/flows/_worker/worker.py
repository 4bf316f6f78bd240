"""Running an app as a worker: its clients and handlers, from start to close."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping

from tardis_client import Client, Event
from tardis_client.flows._catalog.drawn import inputs_of
from tardis_client.flows._catalog.reader import Catalog
from tardis_client.flows._catalog.writer import handle_writes
from tardis_client.flows._clients import FlowClient
from tardis_client.flows._names import AppNames
from tardis_client.flows._worker.client_group import until_router_takes
from tardis_client.flows._worker.components import Component
from tardis_client.flows._worker.drawn_flow import DrawnFlow
from tardis_client.flows._worker.drawn_inputs import DrawnInputs
from tardis_client.flows._worker.driver import RunDriver
from tardis_client.flows._worker.emitter import Emitter
from tardis_client.flows._worker.forwarder import EventForwarder
from tardis_client.flows._worker.functions import WorkerFunctions
from tardis_client.flows._worker.jobs import JobExecutor
from tardis_client.flows._worker.registration import Registration
from tardis_client.flows._worker.shared_read import SharedRead
from tardis_client.flows.flow import Flow

CLAIM_EVERY = 3.0


class AppWorker:
    """A running app. It owns the clients, keeps the catalog up to date, and closes everything in order.

    Slow functions have a client of their own, so they never keep a signal or a timer from its run.
    """

    def __init__(
        self,
        names: AppNames,
        connect: Callable[[str], FlowClient],
        flows: Mapping[str, Flow],
        functions: WorkerFunctions,
        emitter: Emitter,
    ) -> None:
        self._names = names
        self._flows = dict(flows)
        self._functions = functions
        self._app_client, self._runs, self._steps = (
            connect(names.own()),
            connect(names.own("runs")),
            connect(names.own("steps")),
        )
        self._components: dict[Client, str] = {}
        """Each with the name of its flow."""
        self._catalog = Catalog(names, self._app_client)
        self._entries = SharedRead(self._catalog.flows)
        self._registration = Registration(names, self._app_client, self._catalog, self._flows, functions.describe())
        handle_writes(names, self._app_client)
        self._forwarder = EventForwarder(names, self._app_client, self._catalog, flows, emitter)
        jobs = JobExecutor(names, self._steps, functions, emitter)
        self._driver = RunDriver(names, self._runs, self._catalog, jobs, self._for_new_run)
        self._drawn_inputs = DrawnInputs(names, self._catalog, connect, functions, emitter)
        self._drawn: dict[str, DrawnFlow] = {}
        self._drawn_names: set[str] = set()
        self._names_checked = asyncio.Event()
        self._handed_over: set[str] = set()
        self._registered = asyncio.Event()
        self._app_client.lifespan(self._check_names)
        for flow in flows.values():
            for name in flow.steps if flow.is_stream else ():
                self._components[client := connect(names.own(flow.name, name))] = flow.name
                self._add_component(client, flow, name, Component(names, client, flow, name, functions, emitter))
        self._clients = [self._app_client, self._runs, self._steps, *self._components]
        self._app_client.on(names.own("catalog", "changed"), broadcast=True)(self._on_catalog_change)
        self._app_client.on_missed(self._on_reconnect)
        self.stored = asyncio.Event()
        """Set once its revisions are in the catalog, and its subscriptions stored."""
        self._loading = asyncio.Lock()
        self._outdated: dict[str, str] = {}
        """For each of the code's flows that is not current, the revision that is."""
        self._is_outdated = asyncio.Event()
        self._reconnected = asyncio.Event()
        self._closing = False
        self._deadline = float("inf")
        self.task = asyncio.create_task(self._run())

    async def close(self, grace: float) -> None:
        """Close the clients, and give running functions `grace` seconds. A later call can shorten that."""
        self._deadline = min(self._deadline, time.monotonic() + grace)
        self._closing = True
        # Until the flows are stored, a start only waits for that, so another worker may as well have it.
        runs = self._runs.close(self._grace_left() if self.stored.is_set() else 0)
        others: list[Client | DrawnFlow] = [self._steps, *self._components, *self._drawn.values()]
        await asyncio.gather(runs, *(each.close(self._grace_left()) for each in others))
        await self._app_client.close(self._grace_left())  # Last, since a run's handler may be reading the catalog.

    def _grace_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    async def _run(self) -> None:
        running = [asyncio.create_task(client.run()) for client in self._clients]
        syncing = [asyncio.create_task(self._sync_with_router()), asyncio.create_task(self._keep_current())]
        try:
            await asyncio.wait([*running, *syncing], return_when=asyncio.FIRST_COMPLETED)
            ended = [task for task in [*running, *syncing] if task.done() and not task.cancelled()]
            failure = None if self._closing else next(filter(None, (task.exception() for task in ended)), None)
        finally:
            await self.close(self._grace_left() if self._closing else self._app_client.grace)
            for task in syncing:
                task.cancel()
            await asyncio.gather(*running, *syncing, return_exceptions=True)
            await self._functions.close()
        if failure:
            raise failure

    async def _check_names(self) -> AsyncIterator[None]:
        """Nothing subscribes for the code's flows until it is known that no drawn flow has one of their names."""
        self._handed_over = await until_router_takes(self._registration.check_names)
        self._forwarder.subscribe(self._handed_over)
        self._names_checked.set()
        yield

    def _add_component(self, client: Client, flow: Flow, name: str, component: Component) -> None:
        inputs = [pattern for step, pattern in inputs_of(self._names, flow) if step == name]

        @client.lifespan
        async def subscribe() -> AsyncIterator[None]:
            await self._names_checked.wait()
            if flow.name in self._handed_over:  # The drawn topology takes the events until the catalog says otherwise.
                await self._registered.wait()
            since = await until_router_takes(lambda: self._registration.since(flow.name))
            client.on(*inputs, since=since, max_attempts=flow.steps[name].get("max_attempts"))(component.handle)
            yield

    async def _sync_with_router(self) -> None:
        """Load and store the catalog at the start, and whenever the router comes back.

        In between, an idle worker whose flows are current asks the router nothing.
        """
        await self._names_checked.wait()
        while True:
            await until_router_takes(self._load)
            for client in self._clients:
                if self._components.get(client) not in self._handed_over:
                    await until_router_takes(client.ready)
            await until_router_takes(lambda: self._registration.store(as_current=not self.stored.is_set()))
            if not self.stored.is_set():
                await until_router_takes(self._registration.check_names)  # One may have been drawn meanwhile.
                self._registered.set()
                for client in self._components:
                    await until_router_takes(client.ready)
                await until_router_takes(self._load)
            self.stored.set()
            await until_router_takes(self._driver.park_damaged)
            await self._reconnected.wait()
            self._reconnected.clear()

    async def _keep_current(self) -> None:
        await self.stored.wait()
        while True:
            await self._is_outdated.wait()
            await asyncio.sleep(CLAIM_EVERY)
            if self._outdated:
                await until_router_takes(lambda: self._registration.claim(self._outdated))

    async def _load(self) -> None:
        async with self._loading:
            entries = await self._catalog.flows()
            self._drawn_names = {name for name, entry in entries.items() if entry.get("drawn")}
            for name, deployment in (await self._catalog.deployments(list(entries))).items():
                if name in self._drawn:
                    self._drawn[name].update(deployment)
                elif not self._closing:
                    self._drawn[name] = DrawnFlow(name, deployment, self._app_client, self._drawn_inputs)
            await self._forwarder.load(entries)
            self._outdated = self._registration.outdated(entries)
            (self._is_outdated.set if self._outdated else self._is_outdated.clear)()

    async def _on_reconnect(self) -> None:
        self._reconnected.set()

    async def _on_catalog_change(self, event: Event) -> None:
        await until_router_takes(self._load)

    async def _for_new_run(self, name: str, pinned: str | None) -> tuple[Flow | None, bool]:
        """The revision that a run begins with, and whether the flow is stopped."""
        if name in self._flows and not pinned:
            await self.stored.wait()
        if name not in self._drawn_names and (pinned or name in self._flows):
            return await self._catalog.revision(pinned) if pinned else self._flows[name], False
        if (entry := (await self._entries.read()).get(name)) is None:
            return None, False
        kept = self._drawn[name].kept_in_place_of(entry["revision"]) if name in self._drawn else None
        return kept or await self._catalog.revision(entry["revision"]), entry.get("stopped", False)
