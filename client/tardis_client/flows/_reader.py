"""Reading a run in full, and foreseeing what a request would do to it. The library and the router share this."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from datetime import datetime
from typing import Any

from tardis_client import KeyState
from tardis_client.flows import runs
from tardis_client.flows._catalog.reader import Catalog
from tardis_client.flows._clients import Source
from tardis_client.flows._interpreter import maps, progress
from tardis_client.flows._interpreter.activations import FRAMES
from tardis_client.flows._interpreter.messages import RunMessage, checked_request
from tardis_client.flows._interpreter.preview import Preview, preview
from tardis_client.flows._interpreter.state import FieldsNeeded
from tardis_client.flows._names import AppNames, run_key
from tardis_client.flows._values import Json, decode
from tardis_client.flows.flow import Flow
from tardis_client.flows.runs import Activity, MapProgress, Request, Run, moment

_STATES: dict[str, Any] = {"resting": "retrying", "waiting": "waiting", "sleeping": "sleeping", "parked": "parked"}


class RunReader:
    """Reads the runs of one app."""

    def __init__(self, names: AppNames, source: Source) -> None:
        self.catalog = Catalog(names, source)
        self._names = names
        self._source = source

    async def read(self, flow: str, key: object) -> tuple[Run | None, list[Request]]:
        """The run if there is one, and the requests for its key."""
        # In this order, a request that a worker takes in between is seen twice, and never missed.
        work = await self._source.work_of(self._names, run_key(flow, key))
        state = await self._state(flow, key, runs.FIELDS)
        requests = _outcomes(state) if state else []
        answered = {request.id for request in requests} - {None}
        requests += [each for each in map(_queued, work["queued"]) if each.id not in answered]
        if state is None or (run := runs.from_state(state, whole=True)) is None:
            return None, requests
        nodes = decode(state.head or "").get("work") or decode(state.fields.get("work", "{}"))
        revision = await self.catalog.revision(run.revision) if nodes and run.revision else None
        leaves = {number: node for number, node in nodes.items() if node["is"] not in FRAMES}
        doing = [_activity(run, revision, *leaf, work["functions"]) for leaf in leaves.items()] if revision else []
        return replace(run, activities=doing, maps=_maps(nodes), requests=requests), requests

    async def preview(self, flow: str, key: str, kind: str, body: Json) -> Preview:
        """`kind` is that of a control event, or "skip"."""
        kind, body = ("retry", body | {"skip": True}) if kind == "skip" else (kind, body)
        body = checked_request(kind, body)
        names: list[str] = []
        while True:
            state = await self._state(flow, key, names)
            head = decode(state.head) if state and state.head else {}
            entry = head if "status" in head else (await self.catalog.flows()).get(flow, {})
            revision = await self.catalog.revision(entry["revision"]) if entry.get("revision") else None
            extra = {"run": "new", "stopped": entry.get("stopped")} if kind == "start" else {}
            message = RunMessage(kind, key, body | extra, time.time(), bool(state and state.damaged))
            fields = dict.fromkeys(names) | (state.fields if state else {})
            of_runs = None if revision and revision.is_stream else revision
            try:
                return preview(flow, of_runs, state.head if state else None, fields, message)
            except FieldsNeeded as needed:
                names += needed.names

    async def _state(self, flow: str, key: object, fields: list[str]) -> KeyState | None:
        return await self._source.get_state(run_key(flow, key), of=self._names.own("runs"), fields=fields)


def _outcomes(state: KeyState) -> list[Request]:
    noted = [decode(text) for name, text in state.fields.items() if name.startswith("outcome.")]
    return [
        Request(
            each["kind"],
            each["name"],
            moment(each["at"]),
            "done" if each["ok"] else "refused",
            each["code"],
            each.get("message"),
            each["id"],
            None,
        )
        for each in sorted(noted, key=lambda each: each["number"])
    ]


def _queued(event: Json) -> Request:
    at = datetime.fromisoformat(event["at"])
    return Request(event["kind"], event["name"], at, "queued", None, None, event["ask"], event["seq"])


def _activity(run: Run, flow: Flow, number: str, node: Json, functions: Collection[str]) -> Activity:
    step, state = flow.steps[node["step"]], _STATES.get(node["is"], "running")
    is_reduce = step["kind"] == "map" and "index" not in node and node["is"] != "due"
    function = node.get("function") or (step.get("reduce", maps.COLLECT) if is_reduce else step.get("run"))
    error = node.get("error")
    if error is None and node.get("try", 1) > 1:
        tries = (entry.detail for entry in reversed(run.history or ()) if entry[2:4] == ("retrying", node["step"]))
        error = next((detail for detail in tries if detail and detail.startswith(progress.whose(node))), None)
    return Activity(
        f"{run.id}-{number}",
        node["step"],
        "no_worker" if state == "running" and function not in functions else state,
        "undo" in node,
        function,
        list(step.get("signals", ())),
        moment(node["due"]) if "due" in node else None,
        node.get("index"),
        node.get("try", 1),
        error,
    )


def _maps(nodes: dict[str, Json]) -> list[MapProgress]:
    unfinished = Counter(node["in"] for node in nodes.values() if "index" in node)
    return [
        MapProgress(node["step"], node["begun"] - unfinished[number], node["count"])
        for number, node in nodes.items()
        if "begun" in node and node["is"] == "open"
    ]
