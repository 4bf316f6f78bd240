"""One app, as the router that has its catalog sees it."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from tardis.core.clock import stamp
from tardis.core.submission import Submission
from tardis.engine.operator import Operator
from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.operations.flows import drain, work
from tardis.operations.flows.changes import changes
from tardis.operations.flows.drafts import Draft, Right, plain_text, problem, read_draft, rights_needed
from tardis.operations.flows.source import LocalSource
from tardis.records import Json
from tardis_client.flows import Flow, _builtin
from tardis_client.flows._catalog import parts
from tardis_client.flows._catalog.drawn import Deployment, client_of, for_drain
from tardis_client.flows._catalog.reader import Catalog, pauses
from tardis_client.flows._catalog.writer import obstacle
from tardis_client.flows._document.schema import MAX_PROBLEMS
from tardis_client.flows._interpreter.maps import COLLECT
from tardis_client.flows._names import CATALOG_KEY, AppNames
from tardis_client.flows._values import encode

ANSWER_WITHIN = 15.0
TAKEN_WITHIN = 5.0

WorkersMay = Callable[[Right, str], str | None]
"""Gives the reason why some running worker may not do this, or None."""


class LocalApp:
    """Describes an app's flows, checks a drawn one against its running workers, and has them deploy it."""

    def __init__(self, router: Router, operator: Operator, name: str) -> None:
        self._router = router
        self._operator = operator
        self._names = AppNames(name)
        self._catalog = Catalog(self._names, LocalSource(router, operator))

    async def describe(self) -> Json:
        entries, (functions, resources) = await self._entries(), await self._parts()
        deployments = await self._catalog.deployments(list(entries))
        return {
            "workers": len(work.nodes_of(self._operator, self._names.app, "runs")),
            "functions": [{"name": name} | each for name, each in functions.items() if name != COLLECT],
            "resources": [{"name": name, "doc": doc} for name, doc in sorted(resources.items())],
            "flows": {name: _shown(entry, deployments.get(name)) for name, entry in entries.items()},
        }

    async def describe_flow(self, name: str) -> Json:
        if (entry := (await self._entries()).get(name)) is None:
            raise Refusal("not_found", f"the app {self._names.app!r} has no flow {name!r}")
        deployment = (await self._catalog.deployments([name])).get(name)
        fields = await self._catalog.fields([f"{each}.{name}" for each in ("revisions", "authors", "problems")])
        authors, running = (
            fields.get(f"authors.{name}", {}),
            {node.name for node in work.nodes_of(self._operator, self._names.app)},
        )
        return _shown(entry, deployment) | {
            "revisions": [
                {"revision": revision, "at": stamp(at), "by": authors.get(revision)}
                for revision, at in reversed(fields.get(f"revisions.{name}", []))
            ],
            "problems": [
                {member: each[member] for member in ("worker", "revision", "message")}
                for each in fields.get(f"problems.{name}", [])
                if each["worker"] in running and each["revision"] == entry["revision"]
            ],
            "draining": await self._draining(name, deployment) if deployment else [],
        }

    async def check(self, text: str, workers_may: WorkersMay, *, is_toml: bool) -> Json:
        entries = await self._entries()
        draft = await self._read(text, entries, workers_may, is_toml=is_toml)
        answer = {"document": draft.document, "revision": None, "problems": draft.problems, "file": draft.file}
        if (flow := draft.flow) is None:
            return answer | {"changes": [], "version": 0, "by": None, "at": None}
        entry = entries.get(flow.name)
        old = await self._catalog.revision(entry["revision"]) if entry else None
        now = _shown(entry or {}, (await self._catalog.deployments([flow.name])).get(flow.name))
        said = list(map(plain_text, changes(old.document if old else None, flow.document)))
        return (
            answer
            | {"revision": flow.revision, "changes": said}
            | {each: now[each] for each in ("version", "by", "at")}
        )

    async def deploy(self, text: str, version: int, by: str, workers_may: WorkersMay, *, is_toml: bool) -> Json:
        entries = await self._entries()
        self._require_worker()
        draft = await self._read(text, entries, workers_may, is_toml=is_toml)
        if draft.flow is None or draft.problems:
            raise _unfit(draft.problems)
        return await self._ask(draft.flow.name, "deploy", version, by, document=draft.flow.document)

    async def change(self, name: str, action: str, version: int, by: str, workers_may: WorkersMay) -> Json:
        """Stop, resume or hand over a drawn flow."""
        revision = (await self.describe_flow(name))["revision"]
        self._require_worker()
        flow = await self._catalog.revision(revision) if action == "resume" else None
        if flow and (problems := await self._lacking(flow, workers_may)):
            raise _unfit(problems)
        return await self._ask(name, action, version, by)

    async def _entries(self) -> dict[str, Json]:
        if await self._router.read_state(self._names.own(), CATALOG_KEY, [], None, 1, None) is None:
            raise Refusal("not_found", f"this router has no catalog of an app {self._names.app!r}; start its worker")
        return await self._catalog.flows()

    async def _parts(self) -> tuple[dict[str, Json], dict[str, str]]:
        """The functions and the resources of running workers. Then come the built-in steps."""
        sets = work.functions_of(self._operator, self._names.app)
        described = (await self._catalog.fields(sorted(map(parts.field_of, sets)))).values()
        known = {name: each for worker in described for name, each in worker["functions"].items()}
        blank: Json = {"doc": "", "undo": None, "uses": [], "builtin": False, "settings": []}
        own = sorted(frozenset().union(*sets) - _builtin.FUNCTIONS.keys())
        functions = {name: blank | known.get(name, {}) for name in own}
        for name, doc in parts.docs_of(_builtin.FUNCTIONS).items():
            functions[name] = blank | {"doc": doc, "builtin": True, "settings": list(_builtin.settings_of(name))}
        return functions, {name: doc for worker in described for name, doc in worker["resources"].items()}

    async def _read(self, text: str, entries: dict[str, Json], workers_may: WorkersMay, *, is_toml: bool) -> Draft:
        draft = await self._operator.in_thread(partial(read_draft, text, is_toml=is_toml))
        if draft.flow is None:
            return draft
        taken = [problem(None, reason) for reason in filter(None, [obstacle(entries, draft.flow)])]
        return draft._replace(problems=taken + await self._lacking(draft.flow, workers_may))

    async def _lacking(self, flow: Flow, workers_may: WorkersMay) -> list[Json]:
        """What the flow needs and the running workers lack."""
        if not work.nodes_of(self._operator, self._names.app, "runs"):
            return [problem(None, self._no_worker())]
        functions, resources = await self._parts()

        def missing() -> list[tuple[str | None, str]]:
            each_one = (
                (name, f"no running worker has the {each}")
                for name, step in flow.steps.items()
                for each in parts.lacking(step, functions, resources)
            )
            return list(islice(each_one, MAX_PROBLEMS))

        found = await self._operator.in_thread(missing)
        denied: dict[str, str | None] = {}
        for step, right, name in rights_needed(self._names, flow):
            if reason := workers_may(right, name):
                denied.setdefault(f"a worker lacks a right: {reason}", step)
        return [problem(*each) for each in [*found, *((step, reason) for reason, step in denied.items())]]

    async def _draining(self, name: str, deployment: Deployment) -> list[Json]:
        found = []
        for leaving, each in zip(deployment.leaving, for_drain(self._names, name, deployment.leaving), strict=True):
            for client, patterns in drain.by_client(self._operator, [each]).items():
                if count := await drain.count_unfinished(self._operator, client, patterns):
                    found.append(
                        {"client": client.name, "step": leaving.step, "type": leaving.type, "unfinished": count}
                    )
        return found

    def _no_worker(self) -> str:
        return f"no worker of {self._names.app!r} is running; start one, so that the flow can be checked against it"

    def _require_worker(self) -> None:
        if not work.nodes_of(self._operator, self._names.app):
            raise Refusal("no_worker", self._no_worker())
        if work.has_old_workers(self._operator, self._names.app):
            raise Refusal("no_worker", "a running worker's library is too old for drawn flows; upgrade it")

    async def _ask(self, name: str, action: str, version: int, by: str, **more: object) -> Json:
        """Have a worker change the catalog. The request expires, so that none takes effect much later."""
        ask = secrets.token_hex(8)
        payload = encode({"flow": name, "action": action, "version": version, "by": by, "ask": ask, **more})
        event = {"type": self._names.own("catalog", "deploy"), "payload": payload, "key": CATALOG_KEY}
        submission = Submission.of([event | {"expires": ANSWER_WITHIN}], lambda _: None)
        await self._router.check(submission)
        await (await self._router.producer()).publish([self._names.own()], submission)
        deadline, waits = self._operator.now().steady + ANSWER_WITHIN + 1, pauses()
        while not (answer := (await self._catalog.field("answers") or {}).get(ask)):
            if self._operator.now().steady > deadline:
                raise Refusal("outcome_unknown", f"no worker answered in {ANSWER_WITHIN:g} s; it is safe to ask again")
            await asyncio.sleep(next(waits))
        if not answer["ok"]:
            raise Refusal(answer["code"], answer["message"])
        deadline = self._operator.now().steady + TAKEN_WITHIN
        while not await self._is_subscribed(name) and self._operator.now().steady < deadline:
            await asyncio.sleep(next(waits))
        return await self.describe_flow(name)

    async def _is_subscribed(self, name: str) -> bool:
        """Whether a worker has taken up the flow, so that its events are kept even if it changes again at once."""
        deployment = (await self._catalog.deployments([name])).get(name, Deployment())
        clients = [
            (self._operator.find_client(client_of(self._names, name, step)), each) for step, each in deployment.inputs
        ]
        return all(client and pattern in client.subscriptions for client, pattern in clients)


def _shown(entry: Json, deployment: Deployment | None) -> Json:
    drawn = deployment if entry.get("drawn") and deployment else Deployment()
    return {member: entry.get(member) for member in ("revision", "mode", "retired")} | {
        "drawn": bool(entry.get("drawn")),
        "stopped": drawn.stopped,
        "handing_over": drawn.handing_over,
        "version": drawn.version,
        "by": drawn.by,
        "at": stamp(drawn.at) if drawn.at else None,
    }


def _unfit(problems: Sequence[Json]) -> Refusal:
    first, more = problems[0], f" (and {len(problems) - 1} more)" * (len(problems) > 1)
    where = f"step {first['step']!r}: " if first["step"] else ""
    return Refusal("invalid", f"{where}{first['message']}{more}", problems=problems)
