"""The router's state: all of it in brief, one client id in full, and who sends what to whom."""

from itertools import islice

from tardis import __version__
from tardis.core.client import ClientId
from tardis.core.moment import stamp
from tardis.core.nodes import Node
from tardis.operations.attention import SHOWN, attention, count_behind
from tardis.operations.monitor import Monitor
from tardis.operations.selection import Filter, page
from tardis.place import Record
from tardis.router import Router

SHOWN_NODES = 100
COUNTS = ("nodes", "published", "delivered", "acked", "failed", "pending", "in_flight", "delayed", "dead")


def status(router: Router, monitor: Monitor) -> Record:
    router.require_serving()
    ledger = router.ledger
    clients = [client_status(router, monitor, ledger.clients[name]) for name in sorted(ledger.clients)]
    items, more = attention(router, monitor)
    return {
        "version": __version__,
        "started_at": stamp((router.started or router.clock.now()).wall),
        "accepting_publishes": router.publish_refusal() is None,
        **router.settings.cluster.model_dump(),
        "other_routers": router.neighbours.shown({client["id"] for client in clients if client["nodes"]}.__contains__),
        "totals": {name: sum(client[name] for client in clients) for name in COUNTS},
        "oldest_pending_at": min(filter(None, (client["oldest_pending_at"] for client in clients)), default=None),
        "disk": disk_use(router),
        "attention": items,
        "attention_more": more,
        "repairs": list(ledger.repairs),
        "clients": clients,
    }


def disk_use(router: Router) -> Record:
    """Free space is given to two figures: other programs change it all the time, and that is no news."""
    events, storage = router.ledger.events, router.settings.storage
    free = max(0, router.room.size + storage.min_free)
    return {
        "journal_bytes": sum(segment.end - segment.start for segment in router.store.segments()),
        "event_files": len(events.live) + len(events.kept) if storage.has_event_files else 0,
        "free_bytes": int(float(f"{free:.2g}")),
        "history_from": router.ledger.horizon or None,
    }


def client_status(router: Router, monitor: Monitor, client: ClientId) -> Record:
    nodes, counts, backlog = router.delivery.nodes(client), client.counts, client.backlog
    return {
        "id": client.name,
        "subscriptions": sorted(client.subscriptions),
        "undeclared": sorted(client.subscriptions.keys() - router.delivery.declared(client)),
        "paused": sorted(client.paused),
        "publishes": dict(counts.types),
        "nodes": len(nodes),
        "node_list": [_node(node) for node in nodes[:SHOWN_NODES]],
        "published": counts.published,
        "delivered": counts.delivered,
        "acked": counts.acked,
        "failed": counts.failed,
        "pending": len(backlog.pending),
        "in_flight": len(backlog.leases),
        "delayed": len(backlog.delayed.due),
        "backing_off": len(backlog.backing_off.due),
        "dead": len(backlog.dead),
        "states": router.ledger.states.count(client.name),
        "oldest_pending_at": monitor.waiting_since(client),
        "catching_up": bool(client.catch_ups),
    }


async def client_details(router: Router, monitor: Monitor, client: ClientId) -> Record:
    heads = Filter(seqs=frozenset(islice(client.backlog.blocking, SHOWN)))
    blockers = (await page(router, client, heads, dead=False, after=0, limit=SHOWN, preview=0))["events"]
    return client_status(router, monitor, client) | {
        "max_attempts": {pattern: subscription.max_attempts for pattern, subscription in client.subscriptions.items()},
        "received": dict(client.counts.received),
        "blocked_keys": [
            {"key": event["key"], "waiting": count_behind(client, event["seq"]), "event": event} for event in blockers
        ],
    }


def traffic(router: Router) -> Record:
    clients = router.ledger.clients.values()
    return {
        "published": [{"client": c.name, "type": t, "count": n} for c in clients for t, n in c.counts.types.items()],
        "received": [{"client": c.name, "type": t, "count": n} for c in clients for t, n in c.counts.received.items()],
    }


def _node(node: Node) -> Record:
    return {
        "name": node.name,
        "transport": "http" if node.pulls else "ws",
        "last_heard": stamp(node.heard.wall),
        "in_flight": len(node.client.backlog.leased_to.get(node.name, ())),
    }
