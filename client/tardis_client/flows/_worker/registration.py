"""Telling the catalog what this worker has, and keeping it true about which code is current."""

import asyncio
import time
from collections.abc import Mapping
from datetime import UTC, datetime

from tardis_client.flows._catalog.reader import MAX_FLOWS, Catalog, pauses
from tardis_client.flows._clients import FlowClient
from tardis_client.flows._names import CATALOG_KEY, AppNames
from tardis_client.flows._values import Json
from tardis_client.flows.errors import FlowError
from tardis_client.flows.flow import Flow

RECENT = 600
"""Seconds for which the usual catch-up would reach back to events that a flow has had while it was drawn."""


class Registration:
    """One worker's entries in its app's catalog."""

    def __init__(
        self, names: AppNames, client: FlowClient, catalog: Catalog, flows: Mapping[str, Flow], parts: Json
    ) -> None:
        self._names = names
        self._client = client
        self._catalog = catalog
        self._flows = flows
        self._parts = parts
        self._started = time.time()

    async def check_names(self) -> set[str]:
        """Raise `FlowError` if a drawn flow has the name of one of the code's. Returns those that are handed over."""
        # In this order, a flow that another worker takes over in between is not mistaken for one that is still drawn.
        deployments = await self._catalog.deployments(list(self._flows))
        entries = await self._catalog.flows()
        drawn = {name for name, entry in entries.items() if entry.get("drawn")}
        taken = drawn & self._flows.keys()
        for name in sorted(taken):
            flow, command = self._flows[name], f"`tardis flow hand-over {self._names.app} {name}`"
            if name not in deployments or not deployments[name].handing_over:
                way_out = f"rename this one, or have an admin give the name to the code with {command}"
                raise FlowError(flow.source, [f"the app has a drawn flow {name!r}; {way_out}"])
            if entries[name]["mode"] != flow.document["mode"]:
                raise FlowError(flow.source, [f"the drawn flow {name!r} has another mode; rename this one"])
        if len(drawn | self._flows.keys()) > MAX_FLOWS:
            raise FlowError("", [f"an app can have {MAX_FLOWS} flows, and {len(drawn)} are drawn already"])
        return taken

    async def since(self, name: str) -> datetime | None:
        """Where a flow's new subscriptions start: at its hand-over, if that is recent, and otherwise as usual."""
        deployment = (await self._catalog.deployments([name])).get(name)
        is_recent = deployment is not None and time.time() - deployment.at < RECENT
        return datetime.fromtimestamp(deployment.at, UTC) if deployment and is_recent else None

    async def store(self, *, as_current: bool) -> None:
        """Put the worker's functions and revisions in the catalog, and return once all of them are stored."""
        if await self._catalog.field(self._parts["field"]) != self._parts:
            await self._publish("parts", self._parts)
            for pause in pauses():
                if await self._catalog.field(self._parts["field"]):
                    break
                await asyncio.sleep(pause)
        wanted = {f"revision.{flow.revision}": flow for flow in self._flows.values()}
        lacking = wanted.keys() - await self._catalog.fields(list(wanted))
        for field in lacking:
            await self._publish("store", wanted[field].document)
        if self._flows and (as_current or lacking):
            seq = await self._publish("use", self._entries())
            for pause in pauses():  # The key's events are handled in order, so this one is the last.
                if (await self._catalog.field("used") or -1) >= seq:
                    return
                await asyncio.sleep(pause)

    def outdated(self, entries: dict[str, Json]) -> dict[str, str]:
        """For each of this worker's flows that another's code has changed or retired, the catalog's revision."""
        own = {name: entry for name, entry in entries.items() if name in self._flows and not entry.get("drawn")}
        revisions = {name: entry["revision"] for name, entry in own.items()}
        return {
            name: each for name, each in revisions.items() if own[name]["retired"] or each != self._flows[name].revision
        }

    async def claim(self, outdated: dict[str, str]) -> None:
        """Make this worker's flows current if no newer worker is running, as after a deploy is rolled back."""
        claims = await self._catalog.field("claims") or {}
        running = (await self._client.work_of(self._names, CATALOG_KEY))["workers"]
        free = [
            name
            for name, (revision, worker, started) in claims.items()
            if worker and revision == outdated.get(name) and (worker not in running or started < self._started)
        ]
        if free:
            await self._publish("claim", {name: entry for name, entry in self._entries().items() if name in free})

    def _entries(self) -> dict[str, Json]:
        return {name: {"revision": flow.revision, "mode": flow.document["mode"]} for name, flow in self._flows.items()}

    async def _publish(self, kind: str, payload: Json) -> int:
        headers = {"worker": self._client.node_name, "started": str(self._started)}
        event_type = self._names.own("catalog", kind)
        return (await self._client.publish(event_type, payload, key=CATALOG_KEY, headers=headers)).seq
