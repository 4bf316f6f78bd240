"""What an app's workers are, and which requests wait for them."""

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from tardis.core.nodes import Node
from tardis.engine.inspector import Inspector
from tardis.operations.flows.engine_ids import id_of
from tardis.records import Json

MOST_QUEUED = 32
LOOKED_AT = 2000
CATALOG_KEY = "catalog"


def nodes_of(inspector: Inspector, app: str, *parts: str) -> Sequence[Node]:
    """The nodes of one of the app's client ids that handle events. A program that only steers runs handles none."""
    client = inspector.find_client(id_of(app, *parts))
    return [node for node in inspector.nodes(client) if node.patterns] if client else ()


def functions_of(inspector: Inspector, app: str) -> set[frozenset[str]]:
    """The sets of functions that running workers have."""
    declared = {node.patterns for node in nodes_of(inspector, app, "steps")}
    return {frozenset(pattern.removeprefix(id_of(app, "job", "")) for pattern in each) for each in declared}


def is_changing(inspector: Inspector, app: str) -> bool:
    """Whether a deploy, or the start of a worker that may take over a flow, has yet to be stored in the catalog."""
    if (client := inspector.find_client(id_of(app))) is None:
        return False
    waiting = map(client.backlog.type_of, client.backlog.line_of(CATALOG_KEY, LOOKED_AT))
    return not {id_of(app, "catalog", "deploy"), id_of(app, "catalog", "use")}.isdisjoint(waiting)


def has_old_workers(inspector: Inspector, app: str) -> bool:
    """Whether any has a library that cannot take drawn flows."""
    declared = [node.patterns for node in nodes_of(inspector, app)]
    return any(id_of(app, "catalog", "deploy") not in each for each in declared)


async def work_of(inspector: Inspector, app: str, key: str) -> Json:
    inspector.require_serving()
    seqs: list[int] = []
    if runs := inspector.find_client(id_of(app, "runs")):
        kinds = {id_of(app, "run", kind) for kind in ("start", "signal", "cancel", "retry")}
        seqs = [seq for seq in runs.backlog.line_of(key, LOOKED_AT) if runs.backlog.type_of(seq) in kinds]
    return {
        "workers": [node.name for node in nodes_of(inspector, app)],
        "functions": sorted(frozenset().union(*functions_of(inspector, app))),
        "changing": is_changing(inspector, app),
        "queued": [
            await inspector.in_thread(partial(_request, each))
            async for each in inspector.read_events(seqs[-MOST_QUEUED:])
        ],
    }


def _request(event: Json) -> Json:
    body: object = None
    with suppress(ValueError, RecursionError):
        body = json.loads(event["payload"])
    given = body if isinstance(body, dict) else {}
    texts = {name: _text(given.get(name)) for name in ("name", "ask")}
    kind = "skip" if given.get("skip") else event["type"].rpartition(".")[2]
    return {"kind": kind, "at": event["published_at"], "seq": event["seq"], **texts}


def _text(value: object) -> str | None:
    return value[:256].encode(errors="replace").decode() if isinstance(value, str) else None
