"""What an operator should look at."""

from collections.abc import Iterator
from itertools import islice

from tardis.core.client import ClientId
from tardis.operations.monitor import Monitor, due_now
from tardis.place import Record
from tardis.router import Router

SHOWN = 20
"""Of each kind."""
FAILING_LOOKED_AT = 20_000
LINE_COUNTED = 10_000

KINDS = ("storage", "dead", "blocked_key", "failing", "no_nodes", "undeclared", "growing", "paused", "untaken")


def attention(router: Router, monitor: Monitor) -> tuple[list[Record], int]:
    """The most urgent kinds first, and how many more there are."""
    found: dict[str, list[Record]] = {kind: [] for kind in KINDS}
    if refusal := router.publish_refusal():
        found["storage"].append({"kind": "storage", "message": f"Publishes are refused: {refusal.message}."})
    untaken: dict[str, int] = {}
    for client in router.ledger.clients.values():
        for kind, count, message in _about(router, monitor, client):
            found[kind].append({"kind": kind, "client": client.name, "count": count, "message": message})
        for event_type, count in client.counts.types.items():
            if not router.ledger.routes.subscribers(event_type) and not router.broadcast.is_heard(event_type):
                untaken[event_type] = untaken.get(event_type, 0) + count
    for event_type, count in untaken.items():
        message = f"Nobody subscribes to this type; {_some(count, 'event')} published."
        found["untaken"].append({"kind": "untaken", "type": event_type, "count": count, "message": message})
    shown = [item for items in found.values() for item in sorted(items, key=lambda i: -i.get("count", 0))[:SHOWN]]
    return shown, sum(map(len, found.values())) - len(shown)


def blocking(client: ClientId) -> Iterator[int]:
    """Events that have failed and hold up others of their key."""
    backlog = client.backlog
    behind, ahead = backlog.lines.behind, backlog.lines.ahead
    failed = (seq for seq in backlog.attempts if seq not in backlog.dead) if behind else iter(())
    return (seq for seq in islice(failed, FAILING_LOOKED_AT) if seq in behind and seq not in ahead)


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
    if blocked := list(blocking(client)):
        more = f" and {len(blocked) - 1:,} more are" if len(blocked) > 1 else " is"
        yield "blocked_key", len(blocked), f"The key {backlog.keys[blocked[0]]!r}{more} blocked by a failing event."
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
