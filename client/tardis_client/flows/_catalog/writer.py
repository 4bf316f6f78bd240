"""Changing an app's catalog. Each change is an event of one key, so one worker at a time makes it."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tardis_client import Client, Event, Reject
from tardis_client.flows._catalog.drawn import Deployment, Period, inputs_of, on_of
from tardis_client.flows._catalog.reader import MAX_FLOWS, Route, signal_routes
from tardis_client.flows._interpreter.state import FORMAT
from tardis_client.flows._names import AppNames
from tardis_client.flows._values import Json, decode, encode
from tardis_client.flows.errors import FlowError
from tardis_client.flows.flow import Flow

KEPT = 32
"""How many answers, sets of functions, and workers' problems with a flow the catalog keeps."""


class NotDeployed(Exception):
    """Raised, before anything has changed, if a drawn flow cannot be changed as asked."""

    def __init__(self, code: str, text: str) -> None:
        super().__init__(text)
        self.code = code


def handle_writes(names: AppNames, client: Client) -> None:
    """Register a handler for each kind of change."""
    for kind in ("store", "use", "claim", "parts", "deploy", "problem", "drained"):

        @client.on(names.own("catalog", kind))
        async def write(event: Event) -> None:
            change = CatalogChange(names, event)
            await getattr(change, event.type.rpartition(".")[2])(decode(event.payload))
            change.finish()


def obstacle(flows: dict[str, Json], flow: Flow) -> str | None:
    """Why a drawn flow cannot have its name in this catalog, if it cannot."""
    entry = flows.get(flow.name)
    if entry and not (entry.get("drawn") or entry["retired"]):
        return f"the flow {flow.name!r} comes from code, and belongs to it; give the copy another name"
    if entry and entry["mode"] != flow.document["mode"]:
        return f"{flow.name!r} has the mode {entry['mode']!r}, which cannot change; give this flow another name"
    if sum(not each["retired"] for name, each in flows.items() if name != flow.name) >= MAX_FLOWS:
        return f"an app can have {MAX_FLOWS} flows; put this one in another"
    return None


class CatalogChange:
    """One event's change to the catalog. Each public method but `finish` takes the payload of its kind of event."""

    def __init__(self, names: AppNames, event: Event) -> None:
        self._names = names
        self._event = event
        self._now = event.published_at.timestamp()
        self._flows: dict[str, Json] = decode(event.state.head)["flows"] if event.state.head else {}
        self._is_news = False
        for entry in self._flows.values():
            if entry.get("drawn"):
                entry["retired"] = False  # A worker of release 0.1.0 retires every flow that is not in its code.

    async def store(self, document: object) -> None:
        """Keep a revision that a worker has in its code."""
        try:
            flow = Flow.parse(document, "the catalog")
        except FlowError as error:
            raise Reject(str(error)) from None
        await self._keep(flow)
        await self._add_signals(signal_routes(flow))

    async def use(self, current: dict[str, Json]) -> None:
        """A worker has started with these flows. Those of other code are retired, and drawn ones stay."""
        for name in current.keys() & self._flows.keys():
            if self._flows[name].get("drawn"):
                await self._hand_over(name, current[name]["revision"])
        gone = {name: entry for name, entry in self._flows.items() if name not in current and not entry.get("drawn")}
        self._flows |= {name: entry | {"retired": True} for name, entry in gone.items()}
        await self.claim(current, also=list(gone))
        self._event.state.set("used", str(self._event.seq))

    async def claim(self, current: dict[str, Json], also: Sequence[str] = ()) -> None:
        """These are the flows of the newest worker that is running, which the event's headers name."""
        own = {name: entry for name, entry in current.items() if not self._flows.get(name, {}).get("drawn")}
        self._flows |= {name: entry | {"retired": False} for name, entry in own.items()}
        worker = [self._event.headers.get("worker"), float(self._event.headers.get("started", 0))]
        claims = await self._get("claims", {}) | {
            name: [self._flows[name]["revision"], *worker] for name in [*own, *also]
        }
        self._set("claims", {name: claim for name, claim in claims.items() if name in self._flows})

    async def parts(self, parts: Json) -> None:
        """Keep the description of a worker's functions and resources."""
        kept = [*(name for name in await self._get("parts", []) if name != parts["field"]), parts["field"]]
        for name in kept[:-KEPT]:
            self._event.state.delete(name)
        self._set("parts", kept[-KEPT:])
        self._set(parts["field"], parts)

    async def deploy(self, request: Json) -> None:
        """Change a drawn flow, and store the answer. The router takes this type of event only from an admin."""
        try:
            await self._deploy(request)
            answer: Json = {"ok": True}
        except NotDeployed as refusal:
            answer = {"ok": False, "code": refusal.code, "message": str(refusal)}
        answers = await self._get("answers", {}) | {request["ask"]: answer}
        self._set("answers", dict(list(answers.items())[-KEPT:]))

    async def problem(self, report: Json) -> None:
        """Note why a worker cannot take a revision or, with no message, that it now has."""
        problems = await self._get(field := f"problems.{report['flow']}", [])
        others = [each for each in problems if each["worker"] != report["worker"]]
        self._set(field, [*others, report][-KEPT:] if report["message"] else others)

    async def drained(self, report: Json) -> None:
        """Forget the subscriptions that a drawn flow was leaving, now that they are gone."""
        if (stored := await self._get(field := f"drawn.{report['flow']}", None)) and stored["at"] == report["at"]:
            self._set(field, stored | {"leaving": []})
            self._is_news = True

    def finish(self) -> None:
        # The head has a limit. A run of a retired flow that drops off the list still finds its revision.
        flows = dict(sorted(self._flows.items(), key=lambda pair: pair[1]["retired"])[:MAX_FLOWS])
        head, state = encode({"format": FORMAT, "flows": flows}), self._event.state
        if head != state.head or self._is_news:
            state.head, state.damaged = head, False
            self._event.emit(self._names.own("catalog", "changed"), "")

    async def _deploy(self, request: Json) -> None:
        name, action = request["flow"], request["action"]
        entry, before = self._flows.get(name, {}), await self._deployment(name)
        if action != "deploy" and not entry.get("drawn"):
            raise NotDeployed("invalid", f"{name!r} comes from code; only a drawn flow is stopped or handed over")
        try:
            flow = Flow.parse(request["document"]) if action == "deploy" else await self._revision(before.revision)
            if text := obstacle(self._flows, flow):
                raise ValueError(text)
            stopped = {"stop": True, "resume": False}.get(action, before.stopped)
            after = before.deployed(self._names, flow, self._now, stopped=stopped)
        except ValueError as error:
            raise NotDeployed("invalid", str(error)) from None
        is_offered = action == "hand-over" or (action != "deploy" and before.handing_over)
        if entry.get("drawn") and (flow.revision, stopped, is_offered) == (
            before.revision,
            before.stopped,
            before.handing_over,
        ):
            return
        if request["version"] != entry.get("version", 0):
            who = f"the token {before.by!r}" if entry.get("drawn") else "a worker's code"
            raise NotDeployed("stale_version", f"{who} has changed {name!r} meanwhile; look at it again")
        after = replace(after, version=before.version + 1, by=request["by"], handing_over=is_offered)
        await self._keep(flow, request["by"])
        self._set(f"drawn.{name}", after.stored())
        self._flows[name] = {"revision": flow.revision, "mode": flow.document["mode"], "retired": False}
        self._flows[name] |= {"drawn": True, "version": after.version} | ({"stopped": True} if stopped else {})

    async def _deployment(self, name: str) -> Deployment:
        """A topology that code has retired may still have subscriptions, which a drawn one of its name takes over."""
        stored, entry = await self._get(f"drawn.{name}", None), self._flows.get(name)
        known = Deployment.of(stored) if stored else Deployment()
        if entry and not entry.get("drawn"):
            old = await self._revision(entry["revision"])
            on = on_of(old) if old.is_stream else None
            inputs = inputs_of(self._names, old) if old.is_stream else []
            periods = [Period(*on, old.revision, 0, None)] if on else []
            return replace(known, revision=old.revision, stopped=False, periods=periods, inputs=inputs)
        return known

    async def _hand_over(self, name: str, revision: str) -> None:
        """Give a drawn flow to the code that has its name, if an admin has allowed that."""
        before = await self._deployment(name)
        if before.handing_over:
            self._set(
                f"drawn.{name}", before.handed_over(self._names, await self._revision(revision), self._now).stored()
            )
            await self._add_signals([(signal, name, field) for signal, field in before.signals])
            del self._flows[name]

    async def _keep(self, flow: Flow, by: str | None = None) -> None:
        if await self._get(f"revision.{flow.revision}", None) is None:
            self._set(f"revision.{flow.revision}", flow.document)
            stored = await self._get(f"revisions.{flow.name}", [])
            self._set(f"revisions.{flow.name}", [*stored, [flow.revision, round(max(self._now, time.time()), 3)]])
        if by is not None:
            self._set(f"authors.{flow.name}", {flow.revision: by} | await self._get(f"authors.{flow.name}", {}))

    async def _add_signals(self, routes: list[Route]) -> None:
        self._set("signals", list(dict.fromkeys([*map(tuple, await self._get("signals", [])), *routes])))

    async def _revision(self, revision: str) -> Flow:
        return Flow.parse(await self._get(f"revision.{revision}", None), f"revision {revision}")

    async def _get(self, field: str, default: Any) -> Any:
        found = await self._event.state.get(field)
        return decode(found[field]) if found else default

    def _set(self, field: str, value: object) -> None:
        self._event.state.set(field, encode(value))
