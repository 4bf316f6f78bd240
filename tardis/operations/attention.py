"""What an operator should look at."""

from collections import Counter
from collections.abc import Iterator

from tardis.core.client import ClientId
from tardis.core.clock import stamp
from tardis.engine.inspector import Inspector
from tardis.engine.runtime import give_way
from tardis.operations.flows.attention import about_app
from tardis.operations.flows.engine_ids import app_of, is_told_by_runs
from tardis.operations.hangs import hanging, holding_keys, long_wait
from tardis.operations.monitor import Monitor
from tardis.operations.pauses import unmatched
from tardis.operations.schedules import schedules_of
from tardis.records import Json
from tardis.words import some

SHOWN = 20
"""The most items that are shown of each kind."""

TYPES_AT_ONCE = 1000

KINDS = (
    *("storage", "dead", "parked", "blocked_key", "failing", "hanging"),
    *("no_nodes", "no_worker", "undeclared", "no_function"),
    *("stalled", "schedule", "growing", "paused", "untaken"),
)


async def attention(inspector: Inspector, monitor: Monitor) -> tuple[list[Json], int]:
    """The items to show, with the most urgent kinds first, and how many more there are."""
    found: dict[str, list[Json]] = {kind: [] for kind in KINDS}
    if refusal := inspector.publish_refusal():
        found["storage"].append({"kind": "storage", "message": f"Publishes are refused: {refusal.message}."})
    published: Counter[str] = Counter()
    async for client in inspector.each_client():
        app = app_of(inspector, client)
        for kind, count, message in _about(inspector, monitor, client):
            if not (app and kind in ("no_nodes", "undeclared")):
                found[kind].append({"kind": kind, "client": client.name, "count": count, "message": message})
        for item in about_app(inspector, app, client) if app else ():
            found[item["kind"]].append(item)
        published.update(client.counts.types)
    for number, (event_type, count) in enumerate(published.items(), 1):
        if number % TYPES_AT_ONCE == 0:
            await give_way()
        if (
            inspector.subscribers(event_type)
            or inspector.is_heard(event_type)
            or is_told_by_runs(inspector, event_type)
        ):
            continue
        message = f"Nobody subscribes to this type; {some(count, 'event')} published."
        found["untaken"].append({"kind": "untaken", "type": event_type, "count": count, "message": message})
    # The type of a delayed event is not among those above if its publisher has been removed, or has too many.
    if not found["untaken"] and (count := inspector.delayed().count_unsubscribed()):
        message = f"Nobody subscribes yet to {some(count, 'delayed event')}."
        found["untaken"].append({"kind": "untaken", "count": count, "message": message})
    shown = [item for items in found.values() for item in sorted(items, key=lambda i: -i.get("count", 0))[:SHOWN]]
    return shown, sum(map(len, found.values())) - len(shown)


def _about(inspector: Inspector, monitor: Monitor, client: ClientId) -> Iterator[tuple[str, int, str]]:
    backlog, sizes = client.backlog, client.backlog.sizes()
    waiting = sizes.due
    if sizes.dead:
        yield "dead", sizes.dead, f"{some(sizes.dead, 'dead letter')} to resend or discard."
    if blocked := sizes.blocked_keys:
        yield "blocked_key", blocked, f"{_keys(client, backlog.blocking(1)[0], blocked)} blocked by a failing event."
    if holding := holding_keys(inspector, client):
        yield "blocked_key", len(holding), f"{_keys(client, holding[0], len(holding))} held by a node that is not done."
    if failing := sizes.failing:
        yield "failing", failing, f"{some(failing, 'event')} failed and will be tried again."
    if slow := len(hanging(inspector, client)):
        yield "hanging", slow, f"{some(slow, 'event')} in flight for over {long_wait(inspector):g} s."
    if client.paused:
        what = "" if "*" in client.paused else f" for {', '.join(sorted(client.paused))}"
        idle = unmatched(client, client.paused - {"*"})
        warning = f" No type that it has received matches {idle[0]!r}." if idle else ""
        yield "paused", waiting, f"Paused{what}, with {waiting:,} pending.{warning}"
    if client.subscriptions and not inspector.nodes(client):
        yield "no_nodes", waiting, f"No node is running; {some(waiting, 'event')} waiting."
    elif undeclared := [pattern for pattern in inspector.undeclared(client) if pattern not in client.timings]:
        yield "undeclared", len(undeclared), f"No live node handles {', '.join(undeclared[:3])}, so its events collect."
    elif _is_stalled(inspector, monitor, client):
        yield "stalled", waiting, f"Its nodes take no events; {some(waiting, 'event')} waiting."
    if client.catch_ups and client.catch_ups[0].stalled:
        yield "stalled", 1, "A catch-up or replay waits until the disk has room, or can be read."
    for schedule in schedules_of(inspector, client) if client.timings else ():
        if not schedule["declared"]:
            yield "schedule", 1, f"No live node runs the schedule {schedule['name']!r}, so it holds one tick."
        if schedule["clock_set_back_at"]:
            yield "schedule", 1, f"The clock was set back by hours; {schedule['name']!r} goes on from the new time."
    if monitor.is_growing(client):
        yield "growing", waiting, f"The backlog keeps growing; it is at {waiting:,}."


def _is_stalled(inspector: Inspector, monitor: Monitor, client: ClientId) -> bool:
    """Whether the oldest event has long been ready, while the id's nodes hold nothing."""
    backlog, oldest, now = client.backlog, monitor.oldest.get(client), inspector.now()
    if oldest is None or backlog.leases or oldest.since > stamp(max(0, now.wall - long_wait(inspector))):
        return False
    return backlog.state_of(oldest.seq) == "waiting" and not backlog.wait_of(oldest.seq, now)


def _keys(client: ClientId, first: int, count: int) -> str:
    return f"The key {client.backlog.key_of(first)!r}{f' and {count - 1:,} more are' if count > 1 else ' is'}"
