"""What an operator should look at."""

from collections import Counter
from collections.abc import Iterator

from tardis.core.client import ClientId
from tardis.engine.inspector import Inspector
from tardis.engine.runtime import give_way
from tardis.operations.monitor import Monitor
from tardis.operations.schedules import schedules_of
from tardis.records import Json

SHOWN = 20
"""The most items that are shown of each kind."""

TYPES_AT_ONCE = 1000

KINDS = (
    *("storage", "dead", "blocked_key", "failing", "no_nodes", "undeclared"),
    *("schedule", "growing", "paused", "untaken"),
)


async def attention(inspector: Inspector, monitor: Monitor) -> tuple[list[Json], int]:
    """The items to show, with the most urgent kinds first, and how many more there are."""
    found: dict[str, list[Json]] = {kind: [] for kind in KINDS}
    if refusal := inspector.publish_refusal():
        found["storage"].append({"kind": "storage", "message": f"Publishes are refused: {refusal.message}."})
    published: Counter[str] = Counter()
    async for client in inspector.each_client():
        for kind, count, message in _about(inspector, monitor, client):
            found[kind].append({"kind": kind, "client": client.name, "count": count, "message": message})
        published.update(client.counts.types)
    for number, (event_type, count) in enumerate(published.items(), 1):
        if number % TYPES_AT_ONCE == 0:
            await give_way()
        if inspector.subscribers(event_type) or inspector.is_heard(event_type):
            continue
        message = f"Nobody subscribes to this type; {_some(count, 'event')} published."
        found["untaken"].append({"kind": "untaken", "type": event_type, "count": count, "message": message})
    shown = [item for items in found.values() for item in sorted(items, key=lambda i: -i.get("count", 0))[:SHOWN]]
    return shown, sum(map(len, found.values())) - len(shown)


def _about(inspector: Inspector, monitor: Monitor, client: ClientId) -> Iterator[tuple[str, int, str]]:
    backlog, sizes = client.backlog, client.backlog.sizes()
    waiting = sizes.due
    if sizes.dead:
        yield "dead", sizes.dead, f"{_some(sizes.dead, 'dead letter')} to resend or discard."
    if blocked := sizes.blocked_keys:
        key, more = backlog.key_of(*backlog.blocking(1)), f" and {blocked - 1:,} more are" if blocked > 1 else " is"
        yield "blocked_key", blocked, f"The key {key!r}{more} blocked by a failing event."
    if failing := sizes.backing_off:
        yield "failing", failing, f"{_some(failing, 'event')} failed and will be tried again."
    if client.paused:
        what = "" if "*" in client.paused else f" for {', '.join(sorted(client.paused))}"
        yield "paused", waiting, f"Paused{what}, with {waiting:,} pending."
    if client.subscriptions and not inspector.nodes(client):
        yield "no_nodes", waiting, f"No node is running; {_some(waiting, 'event')} waiting."
    elif undeclared := [pattern for pattern in inspector.undeclared(client) if pattern not in client.timings]:
        yield "undeclared", len(undeclared), f"No live node handles {', '.join(undeclared[:3])}, so its events collect."
    for schedule in schedules_of(inspector, client) if client.timings else ():
        if not schedule["declared"]:
            yield "schedule", 1, f"No live node runs the schedule {schedule['name']!r}, so it holds one tick."
        if schedule["clock_set_back_at"]:
            yield "schedule", 1, f"The clock was set back by hours; {schedule['name']!r} goes on from the new time."
    if monitor.is_growing(client):
        yield "growing", waiting, f"The backlog keeps growing; it is at {waiting:,}."


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
