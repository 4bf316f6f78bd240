"""What an operator should look at in flows, in the terms of apps and runs."""

from collections.abc import Iterator

from tardis.core.client import ClientId
from tardis.engine.inspector import Inspector
from tardis.operations.flows.engine_ids import id_of
from tardis.operations.flows.work import nodes_of
from tardis.records import Json
from tardis.words import some

LOOKED_AT = 2000
"""Events that nobody takes soon become the oldest, so only those are looked at."""


def about_app(inspector: Inspector, app: str, client: ClientId) -> Iterator[Json]:
    """The items for one of the engine's client ids. They stand in for `no_nodes` and `undeclared`."""
    has_worker, is_runs = bool(nodes_of(inspector, app, "runs")), client.name == id_of(app, "runs")
    if is_runs:
        yield from _parked(inspector, app, client)
    if is_runs and not has_worker:
        own = [each for each in inspector.clients() if f"{each.name}.".startswith(id_of(app, ""))]
        waiting = sum(each.backlog.sizes().due for each in own)
        message = f"No worker of this app is running; {some(waiting, 'event')} waiting."
        yield {"kind": "no_worker", "app": app, "count": waiting, "message": message}
    if has_worker and (undeclared := set(inspector.undeclared(client))):
        yield from _not_taken(app, client, undeclared)


def _parked(inspector: Inspector, app: str, runs: ClientId) -> Iterator[Json]:
    for label, count in inspector.count_labelled(runs).items():
        if label.startswith("status=") and label.endswith("/parked"):
            flow = label.removeprefix("status=").removesuffix("/parked")
            message = f"{some(count, 'run')} of {flow!r} parked, for someone to look at."
            yield {"kind": "parked", "app": app, "flow": flow, "count": count, "message": message}


def _not_taken(app: str, client: ClientId, undeclared: set[str]) -> Iterator[Json]:
    backlog = client.backlog
    oldest = backlog.oldest_types(LOOKED_AT)
    stuck = {each: n for each, n in oldest.items() if each and backlog.subscriptions_for(each) <= undeclared}
    if count := sum(stuck.values()):
        what = ", ".join(each.removeprefix(id_of(app, "job", "")) for each in sorted(stuck)[:3])
        verb = "has the function" if client.name == id_of(app, "steps") else "takes"
        waiting = "at least " * (oldest.total() == LOOKED_AT) + some(count, "event")
        message = f"No running worker {verb} {what}; {waiting} waiting."
        yield {"kind": "no_function", "app": app, "client": client.name, "count": count, "message": message}
