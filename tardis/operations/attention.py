"""What an operator should look at."""

from collections import Counter
from collections.abc import Iterator

from tardis.core.client import ClientId
from tardis.operations.monitor import Monitor, due_now
from tardis.place import Record
from tardis.router import Router

SHOWN = 20
"""Of each kind."""
LINE_COUNTED = 10_000

KINDS = ("storage", "dead", "blocked_key", "failing", "no_nodes", "undeclared", "growing", "paused", "untaken")


def attention(router: Router, monitor: Monitor) -> tuple[list[Record], int]:
    """The most urgent kinds first, and how many more there are."""
    found: dict[str, list[Record]] = {kind: [] for kind in KINDS}
    if refusal := router.publish_refusal():
        found["storage"].append({"kind": "storage", "message": f"Publishes are refused: {refusal.message}."})
    published: Counter[str] = Counter()
    for client in router.ledger.clients.values():
        for kind, count, message in _about(router, monitor, client):
            found[kind].append({"kind": kind, "client": client.name, "count": count, "message": message})
        published.update(client.counts.types)
    for event_type, count in published.items():
        if router.ledger.routes.subscribers(event_type) or router.broadcast.is_heard(event_type):
            continue
        message = f"Nobody subscribes to this type; {_some(count, 'event')} published."
        found["untaken"].append({"kind": "untaken", "type": event_type, "count": count, "message": message})
    shown = [item for items in found.values() for item in sorted(items, key=lambda i: -i.get("count", 0))[:SHOWN]]
    return shown, sum(map(len, found.values())) - len(shown)


def count_behind(client: ClientId, seq: int) -> int:
    """Up to `LINE_COUNTED`."""
    behind, count = client.backlog.lines.behind, 0
    while seq in behind and count < LINE_COUNTED:
        seq, count = behind[seq], count + 1
    return count


def _about(router: Router, monitor: Monitor, client: ClientId) -> Iterator[tuple[str, int, str]]:
    backlog, waiting = client.backlog, due_now(client)
    if backlog.dead:
        yield "dead", len(backlog.dead), f"{_some(len(backlog.dead), 'dead letter')} to resend or discard."
    if blocked := len(backlog.blocking):
        key, more = (
            backlog.keys[next(iter(backlog.blocking))],
            f" and {blocked - 1:,} more are" if blocked > 1 else " is",
        )
        yield "blocked_key", blocked, f"The key {key!r}{more} blocked by a failing event."
    if failing := len(backlog.backing_off.due):
        yield "failing", failing, f"{_some(failing, 'event')} failed and will be tried again."
    if client.paused:
        what = "" if "*" in client.paused else f" for {', '.join(sorted(client.paused))}"
        yield "paused", waiting, f"Paused{what}, with {waiting:,} pending."
    if client.subscriptions and not router.delivery.nodes(client):
        yield "no_nodes", waiting, f"No node is running; {_some(waiting, 'event')} waiting."
    elif undeclared := sorted(client.subscriptions.keys() - router.delivery.declared(client)):
        yield "undeclared", len(undeclared), f"No live node handles {', '.join(undeclared[:3])}, so its events collect."
    if monitor.is_growing(client):
        yield "growing", waiting, f"The backlog keeps growing; it is at {waiting:,}."


def _some(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
