"""One run in full, and what a request would do to it."""

import itertools
import json
import secrets

from tardis.engine.inspector import Inspector
from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.operations.flows.source import LocalSource
from tardis.records import Json
from tardis_client.flows import Flow
from tardis_client.flows._names import AppNames, run_key
from tardis_client.flows._reader import RunReader
from tardis_client.flows._values import encode, properties
from tardis_client.flows.runs import as_dicts
from tardis_client.protocol import shard_of


class LocalRuns:
    """Reads the runs of one flow that are on this router."""

    def __init__(self, router: Router, inspector: Inspector, app: str, flow: str) -> None:
        self._reader = RunReader(AppNames(app), LocalSource(router, inspector))
        self._shard = inspector.settings.cluster.number
        self._app = app
        self._flow = flow

    async def read(self, key: str) -> Json:
        if (shard := self._other_shard(key)) is not None:
            return {"shard": shard, "requests": [], "run": None}
        run, requests = await self._reader.read(self._flow, key)
        shown = run and run.as_dict() | {"props": encode(run.props)}
        if shown:
            del shown["requests"]
        return {"shard": None, "requests": as_dicts(requests), "run": shown}

    async def preview(self, kind: str, key: str | None, name: str | None, props: str | None) -> Json:
        entry = (await self._reader.catalog.flows()).get(self._flow)
        body: Json = {"name": name, "props": _props_in(props)} if kind == "signal" else {}
        if kind == "start":
            if not entry or not (flow := await self._reader.catalog.revision(entry["revision"])):
                raise Refusal("not_found", f"the app {self._app!r} has no flow {self._flow!r} on this router")
            body = {"props": _props_in(props)}
            key = self._key_for(flow, body["props"], key)
        if key is None:
            raise ValueError(f"a {kind} needs the run's key")
        if (shard := self._other_shard(key)) is not None:
            message = f"The run {key!r} belongs to shard {shard}. The command tardis flow reaches every shard."
            return {"ok": False, "code": "wrong_shard", "message": message, "at": None, "key": key}
        return (await self._reader.preview(self._flow, key, kind, body))._asdict() | {"key": key}

    def _key_for(self, flow: Flow, props: Json, given: str | None) -> str:
        made_up = (secrets.token_hex(8) for _ in itertools.count())
        return flow.key_for(props, given, next(key for key in made_up if self._other_shard(key) is None))

    def _other_shard(self, key: str) -> int | None:
        state_key = run_key(self._flow, key)
        if self._shard is None:
            return None
        own, shards = self._shard
        return None if (shard := shard_of(state_key, shards)) == own else shard


def _props_in(text: str | None) -> Json:
    try:
        return properties(json.loads(text or "{}"))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"the properties are not JSON: {error}") from None
