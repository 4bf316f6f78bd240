"""Passing ordinary events on to the runs of the flows that come from code."""

import asyncio
from collections.abc import Collection, Iterable, Mapping

from tardis_client import Client, Event
from tardis_client.flows._catalog.reader import Catalog, Route, signal_routes
from tardis_client.flows._names import OWN, AppNames
from tardis_client.flows._values import Json
from tardis_client.flows._worker.emitter import Emitter
from tardis_client.flows._worker.intake import pass_on
from tardis_client.flows.flow import Flow
from tardis_client.protocol import matches


class EventForwarder:
    """Subscribes to the types that flows start on or wait for, and sends each event on to the runs it concerns.

    An event reaches one worker only, which in a rolling deploy may be old or new. So each also serves the flows and
    signals that it knows only from the catalog.
    """

    def __init__(
        self, names: AppNames, client: Client, catalog: Catalog, own: Mapping[str, Flow], emitter: Emitter
    ) -> None:
        self._names = names
        self._client = client
        self._catalog = catalog
        self._emitter = emitter
        self._own = {name: flow for name, flow in own.items() if not flow.is_stream}
        self._flows = self._own
        self._handed_over: Collection[str] = ()
        self._signals: dict[str, dict[tuple[str, str | None], None]] = {}
        self._patterns: list[str] = []
        self._loaded = asyncio.Event()
        client.on(names.own("check"), since="earliest")(self._pass_check_on)

    def subscribe(self, handed_over: Collection[str]) -> None:
        """Listen for the worker's own flows. One that was drawn until now has had the recent events already."""
        self._handed_over = handed_over
        for name, flow in self._own.items():
            self._listen(flow.document.get("on"), "now" if name in handed_over else None)
            self._add_signals(signal_routes(flow))

    async def load(self, entries: dict[str, Json]) -> None:
        """Follow the catalog, which has these flows."""
        others = {}
        for name, entry in entries.items():
            if name not in self._own and not (entry["retired"] or entry.get("drawn")) and entry["mode"] == "run":
                others[name] = await self._catalog.revision(entry["revision"])
        drawn = {name for name, entry in entries.items() if entry.get("drawn")}.difference(self._handed_over)
        self._flows = {name: flow for name, flow in (others | self._own).items() if flow and name not in drawn}
        self._add_signals(await self._catalog.signals())
        self._loaded.set()

    def _add_signals(self, routes: Iterable[Route]) -> None:
        for signal, flow, field in routes:
            self._signals.setdefault(signal, {})[flow, field] = None
            self._listen(signal, None)

    def _listen(self, pattern: str | None, since: str | None) -> None:
        if pattern is None or pattern in self._patterns:
            return
        self._patterns.append(pattern)

        @self._client.on(pattern, since=since)
        async def take(event: Event) -> None:
            if event.type.startswith(OWN):
                return
            if pattern == next(other for other in self._patterns if matches(other, event.type)):
                await self._pass_on(event)

    async def _pass_check_on(self, event: Event) -> None:
        await self._loaded.wait()  # As the events before it do.
        event.emit(self._names.own("run", "check"), event.payload, key=event.key)

    async def _pass_on(self, event: Event) -> None:
        await self._loaded.wait()
        listening = [flow for flow in self._flows.values() if "on" in flow.document]
        starts = [flow for flow in listening if matches(flow.document["on"], event.type)]
        await pass_on(self._names, self._client, self._emitter, event, starts, self._signals.get(event.type, ()))
