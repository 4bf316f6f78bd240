"""The clients that take a drawn flow's events: one for a flow of runs, and one for each component of a topology."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from tardis_client import Client, Event
from tardis_client.flows._catalog.drawn import Deployment, Input, client_of
from tardis_client.flows._catalog.reader import Catalog
from tardis_client.flows._clients import FlowClient
from tardis_client.flows._names import OWN, AppNames
from tardis_client.flows._worker.client_group import ClientGroup
from tardis_client.flows._worker.components import Component
from tardis_client.flows._worker.emitter import Emitter
from tardis_client.flows._worker.functions import WorkerFunctions
from tardis_client.flows._worker.intake import pass_on
from tardis_client.flows.flow import Flow

Judge = Callable[[str | None, Event], Awaitable[str | None]]
"""Gives the revision whose `on` takes an outside event at a step, if any does."""


@dataclass(frozen=True)
class DrawnInputs:
    """Makes groups of clients for the subscriptions of drawn flows."""

    names: AppNames
    catalog: Catalog
    connect: Callable[[str], FlowClient]
    functions: WorkerFunctions
    emitter: Emitter

    def current(self, flow: Flow, deployment: Deployment, judge: Judge) -> ClientGroup:
        """Raises `ValueError` if this worker lacks something. New subscriptions start at the deploy."""
        for name, step in flow.steps.items() if flow.is_stream and deployment.inputs else ():
            for missing in self.functions.lacking(step):
                raise ValueError(f"step {name!r}: this worker has no {missing}")
        since = datetime.fromtimestamp(deployment.at, UTC)
        return self._group(dict.fromkeys(deployment.inputs, flow), deployment, judge, since)

    async def leaving(self, flow: Flow, deployment: Deployment, judge: Judge) -> ClientGroup:
        """A component that is gone runs as it last was. One that this worker cannot run is left to others."""
        flows: dict[Input, Flow] = {}
        for each in deployment.leaving:
            last = flow if each.step is None or each.step in flow.steps else await self.catalog.revision(each.revision)
            if last and not (each.step and any(self.functions.lacking(last.steps[each.step]))):
                flows[each.step, each.type] = last
        return self._group(flows, deployment, judge, "now")

    def _group(
        self, flows: dict[Input, Flow], deployment: Deployment, judge: Judge, since: datetime | str
    ) -> ClientGroup:
        patterns: dict[str | None, list[str]] = {}
        for step, pattern in flows:
            patterns.setdefault(step, []).append(pattern)
        group = ClientGroup()
        for step, some in patterns.items():
            flow = flows[step, some[-1]]
            group.add(client := self.connect(client_of(self.names, flow.name, step)))
            if step is None:
                client.on(*some, since=since)(self._intake(group, client, flow, deployment, judge))
            else:
                handler = self._component(group, client, flow, step, judge)
                client.on(*some, since=since, max_attempts=flow.steps[step].get("max_attempts"))(handler)
        return group

    def _intake(
        self, group: ClientGroup, client: Client, flow: Flow, deployment: Deployment, judge: Judge
    ) -> Callable[[Event], Awaitable[None]]:
        async def take(event: Event) -> None:
            await group.opened.wait()
            if not event.type.startswith(OWN):
                revision = await judge(None, event)
                started = await self.catalog.revision(revision) if revision else None
                signals = [(flow.name, field) for name, field in deployment.signals if name == event.type]
                await pass_on(self.names, client, self.emitter, event, [started] if started else [], signals)

        return take

    def _component(
        self, group: ClientGroup, client: Client, flow: Flow, step: str, judge: Judge
    ) -> Callable[[Event], Awaitable[None]]:
        component = Component(self.names, client, flow, step, self.functions, self.emitter)

        async def take(event: Event) -> None:
            await group.opened.wait()
            if event.type.startswith(OWN) or await judge(step, event):
                await component.handle(event)

        return take
