"""Following one drawn flow through its deploys, in a worker that keeps running."""

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace

from tardis_client import Event, TardisError
from tardis_client.flows._catalog.drawn import Deployment, for_drain
from tardis_client.flows._clients import FlowClient
from tardis_client.flows._names import CATALOG_KEY
from tardis_client.flows._values import Json, brief
from tardis_client.flows._worker.client_group import ClientGroup, until_router_takes
from tardis_client.flows._worker.drawn_inputs import DrawnInputs
from tardis_client.flows._worker.shared_read import SharedRead
from tardis_client.flows.flow import Flow

log = logging.getLogger("tardis_client.flows")

DRAIN_EVERY = 1.0
RETRY_AFTER = 5.0


class DrawnFlow:
    """Takes up each deploy of a drawn flow, and drains the subscriptions that it leaves behind.

    New clients subscribe before the old ones close. So a revision that this worker cannot take leaves the last one
    running, and the events that an old handler sends on are drained like the others.
    """

    def __init__(self, name: str, deployment: Deployment, client: FlowClient, inputs: DrawnInputs) -> None:
        self.name = name
        self._client = client
        self._inputs = inputs
        self._latest = deployment
        self._taken: tuple[Deployment, Flow] | None = None
        self._problem: tuple[str, str] | None = None
        """The revision that could not be taken, and why."""
        self._current, self._leaving = ClientGroup(), ClientGroup()
        self._open: set[ClientGroup] = set()
        self._closing: set[asyncio.Task[None]] = set()
        self._fresh = SharedRead(self._read)
        self._changed = asyncio.Event()
        self._task = asyncio.create_task(self._run())

    def update(self, deployment: Deployment) -> None:
        if deployment != self._latest:
            self._latest = deployment
            self._changed.set()

    def kept_in_place_of(self, revision: str) -> Flow | None:
        """The revision that this worker keeps, if it could not take that one."""
        return self._taken[1] if self._taken and self._problem and self._problem[0] == revision else None

    async def close(self, grace: float) -> None:
        self._task.cancel()
        await asyncio.gather(
            self._task, ClientGroup.close([*self._open], grace), *self._closing, return_exceptions=True
        )

    async def _run(self) -> None:
        while True:
            self._changed.clear()
            deployment, pause = self._latest, None
            try:
                taken, flow = await self._take(deployment)
                await self._report(None)
            except (TardisError, ValueError) as error:
                pause = RETRY_AFTER
                with suppress(TardisError):
                    await self._report((deployment.revision, brief(str(error))))
            else:
                try:
                    pause = DRAIN_EVERY if await self._drain(taken, flow) else None
                except (TardisError, ValueError) as error:
                    log.warning("the flow %r cannot drain its last revision yet: %s", self.name, error)
                    pause = RETRY_AFTER
            with suppress(TimeoutError):
                await asyncio.wait_for(self._changed.wait(), pause)

    async def _take(self, deployment: Deployment) -> tuple[Deployment, Flow]:
        if self._taken and self._taken[0].is_same_as(deployment) and not self._current.has_ended:
            return self._taken
        if (flow := await self._inputs.catalog.revision(deployment.revision)) is None:
            raise ValueError(f"the catalog lacks the revision {deployment.revision}")
        current = await self._start(self._inputs.current(flow, deployment, self._judge), open_now=False)
        leaving = ClientGroup()
        if self._taken:
            deployment = deployment.following(self._taken[0], self._inputs.names, flow)
            with suppress(TardisError, ValueError):  # Draining tries again, and says why.
                leaving = await self._start(await self._inputs.leaving(flow, deployment, self._judge))
        old = self._current, self._leaving
        self._taken, self._current, self._leaving = (deployment, flow), current, leaving
        current.opened.set()
        # A slow handler of the old clients must not keep the next deploy from being taken.
        self._closing.add(closing := asyncio.create_task(self._close(*old)))
        closing.add_done_callback(self._closing.discard)
        return self._taken

    async def _drain(self, deployment: Deployment, flow: Flow) -> bool:
        """Handle the events of old subscriptions, and end those once they are empty. Returns whether any is left."""
        if not deployment.leaving:
            return False
        if not deployment.is_same_as(await self._fresh.read()):  # A later deploy may have one of them again.
            return True
        has_events, is_left = await self._client.drain(for_drain(self._inputs.names, self.name, deployment.leaving))
        if not has_events or self._leaving.has_ended:
            await self._close(self._leaving)
            self._leaving = ClientGroup()
        if has_events and self._leaving not in self._open:
            self._leaving = await self._start(await self._inputs.leaving(flow, deployment, self._judge))
        if is_left or self._closing:
            return True
        await self._tell("drained", {"at": deployment.at})
        self._taken = replace(deployment, leaving=[]), flow
        return False

    async def _judge(self, step: str | None, event: Event) -> str | None:
        """Goes by a reading of the catalog that is newer than the event, so that a deploy or a stop holds at once."""
        fresh, published = await self._fresh.read(), event.published_at.timestamp()
        if self._taken and self._problem and self._problem[0] != self._taken[0].revision:
            # The revision that it keeps takes only what the new one leaves, or an event would enter twice.
            fresh = fresh if fresh.stopped or fresh.takes(event.type, published) else self._taken[0]
        return fresh.revision_for(step, event.type, published)

    async def _read(self) -> Deployment:
        """Waits for the catalog's shard, since its absence must not use up an event's attempts."""
        return await until_router_takes(lambda: self._inputs.catalog.settled(self.name)) or self._latest

    async def _start(self, group: ClientGroup, *, open_now: bool = True) -> ClientGroup:
        self._open.add(group)
        try:
            await group.start()
        except TardisError:
            await self._close(group)
            raise
        group.when_ended(lambda: self._changed.set() if group is self._current else None)
        if open_now:
            group.opened.set()
        return group

    async def _close(self, *groups: ClientGroup) -> None:
        await ClientGroup.close(groups, self._client.grace)
        self._open.difference_update(groups)

    async def _report(self, problem: tuple[str, str] | None) -> None:
        if problem != self._problem:
            if problem:
                log.warning("this worker cannot take revision %s of the flow %r: %s", problem[0], self.name, problem[1])
            revision, message = problem or (None, None)
            await self._tell("problem", {"worker": self._client.node_name, "revision": revision, "message": message})
            self._problem = problem

    async def _tell(self, kind: str, report: Json) -> None:
        await self._client.publish(
            self._inputs.names.own("catalog", kind), report | {"flow": self.name}, key=CATALOG_KEY
        )
