"""Reading an app's catalog."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import Any

from tardis_client.flows._catalog.drawn import Deployment
from tardis_client.flows._clients import Source
from tardis_client.flows._names import CATALOG_KEY, AppNames
from tardis_client.flows._values import Json, decode
from tardis_client.flows.flow import Flow

MAX_FLOWS = 100

Route = tuple[str, str, str | None]
"""A signal, the flow that waits for it, and the property that holds a run's key."""


def pauses() -> Iterator[float]:
    """The growing pauses, in seconds, between reads of a state that a worker is about to change."""
    pause = 0.002
    while True:
        yield pause
        pause = min(pause * 1.5, 0.25)


class Catalog:
    """Reads an app's flows and their revisions. A revision never changes, so each is fetched once."""

    def __init__(self, names: AppNames, source: Source) -> None:
        self._names = names
        self._source = source
        self._revisions: dict[str, Flow] = {}

    async def flows(self) -> dict[str, Json]:
        state = await self._source.get_state(CATALOG_KEY, of=self._names.own())
        return decode(state.head)["flows"] if state and state.head else {}

    async def revision(self, revision: str) -> Flow | None:
        if revision not in self._revisions and (document := await self.field(f"revision.{revision}")):
            self._revisions[revision] = Flow.parse(document, f"revision {revision}")
        return self._revisions.get(revision)

    async def signals(self) -> list[Route]:
        """Those of every revision that came from code."""
        return [tuple(route) for route in await self.field("signals") or ()]

    async def deployments(self, flows: Sequence[str]) -> dict[str, Deployment]:
        """Of those among the flows that are or were drawn."""
        found = await self.fields([f"drawn.{name}" for name in flows])
        return {field.removeprefix("drawn."): Deployment.of(value) for field, value in found.items()}

    async def settled(self, flow: str) -> Deployment | None:
        """A drawn flow as every change that was published before now has left it.

        A change counts from when it was published, which is a moment before a worker stores it.
        """
        for pause in pauses():
            if not (await self._source.work_of(self._names, CATALOG_KEY))["changing"]:
                break
            await asyncio.sleep(pause)
        return (await self.deployments([flow])).get(flow)

    async def field(self, name: str) -> Any:
        return (await self.fields([name])).get(name)

    async def fields(self, names: Sequence[str]) -> Json:
        state = await self._source.get_state(CATALOG_KEY, of=self._names.own(), fields=names)
        return {name: decode(text) for name, text in state.fields.items()} if state else {}


def signal_routes(flow: Flow) -> list[Route]:
    return [(name, flow.name, flow.document.get("key")) for name in sorted(flow.signals)]
