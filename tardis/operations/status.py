"""The router's state: all of it in brief, and one client id in full."""

from operator import itemgetter

from tardis import __version__
from tardis.core.client import ClientId
from tardis.core.clock import stamp
from tardis.core.nodes import Node
from tardis.engine.inspector import Inspector
from tardis.operations.attention import SHOWN, attention
from tardis.operations.flows.engine_ids import app_of
from tardis.operations.hangs import hanging, holding_keys
from tardis.operations.limits import count_limited, limits_of
from tardis.operations.monitor import Monitor
from tardis.operations.pauses import unmatched
from tardis.operations.selection import Filter, page
from tardis.records import Json

SHOWN_NODES = 100
LINE_COUNTED = 10_000
"""The events behind a blocked key's first are counted up to this."""
COUNTS = (
    *("nodes", "published", "delivered", "acked", "failed"),
    *("pending", "in_flight", "delayed", "limited", "dead", "expired"),
)


async def status(inspector: Inspector, monitor: Monitor) -> Json:
    inspector.require_serving()
    delayed = inspector.delayed()
    clients = [client_status(inspector, monitor, client) async for client in inspector.each_client()]
    clients.sort(key=itemgetter("id"))
    items, more = await attention(inspector, monitor)
    return {
        "version": __version__,
        "started_at": stamp((inspector.started or inspector.now()).wall),
        "accepting_publishes": inspector.publish_refusal() is None,
        **inspector.settings.cluster.model_dump(),
        "other_routers": inspector.other_routers({client["id"] for client in clients if client["nodes"]}),
        "last_seq": inspector.last_seq,
        "totals": {name: sum(client[name] for client in clients) for name in COUNTS},
        "oldest_pending_at": min(filter(None, (client["oldest_pending_at"] for client in clients)), default=None),
        "delayed": {
            "count": len(delayed),
            "no_subscriber": delayed.count_unsubscribed(),
            "timers": delayed.count_timers(),
        },
        "disk": inspector.disk_use(),
        "attention": items,
        "attention_more": more,
        "repairs": inspector.repairs(),
        "clients": clients,
    }


def client_status(inspector: Inspector, monitor: Monitor, client: ClientId) -> Json:
    nodes, counts, sizes = inspector.nodes(client), client.counts, client.backlog.sizes()
    return {
        "id": client.name,
        "app": app_of(inspector, client),
        "subscriptions": sorted(client.subscriptions),
        "undeclared": inspector.undeclared(client),
        "paused": sorted(client.paused),
        "unmatched_pauses": unmatched(client, client.paused - {"*"}),
        "publishes": dict(counts.types),
        "nodes": len(nodes),
        "node_list": [_node(node) for node in nodes[:SHOWN_NODES]],
        "published": counts.published,
        "delivered": counts.delivered,
        "acked": counts.acked,
        "failed": counts.failed,
        "pending": sizes.pending,
        "in_flight": sizes.in_flight,
        "delayed": sizes.delayed,
        "backing_off": sizes.backing_off,
        "failing": sizes.failing,
        "hanging": len(hanging(inspector, client)),
        "limited": count_limited(client, inspector.now()),
        "dead": sizes.dead,
        "expired": counts.expired,
        "schedules": sum(map(inspector.ticks_here, client.timings)),
        "states": inspector.count_states(client),
        "oldest_pending_at": monitor.waiting_since(client),
        "catching_up": bool(client.catch_ups),
    }


async def client_details(inspector: Inspector, monitor: Monitor, client: ClientId) -> Json:
    backlog = client.backlog
    firsts = sorted([*backlog.blocking(SHOWN), *holding_keys(inspector, client)][:SHOWN])
    blocked = [_blocked_key(client, seq) for seq in firsts]
    listed = await page(inspector, client, Filter(seqs=frozenset(firsts)), dead=False, after=0, limit=SHOWN, preview=0)
    events = {event["seq"]: event for event in listed["events"]}
    return client_status(inspector, monitor, client) | {
        "max_attempts": {pattern: each.options.max_attempts for pattern, each in client.subscriptions.items()},
        "limits": limits_of(client, inspector.now()),
        "received": dict(client.counts.received),
        "blocked_keys": [
            each | {"event": events.get(each["seq"])} for each in blocked if backlog.holds_up(each["seq"])
        ],
    }


def _blocked_key(client: ClientId, seq: int) -> Json:
    backlog, lease = client.backlog, client.backlog.leases.get(seq)
    held = {"node": lease and lease.node, "since": lease and lease.started}
    return {"key": backlog.key_of(seq), "seq": seq, "waiting": backlog.count_behind(seq, LINE_COUNTED), **held}


def _node(node: Node) -> Json:
    return {
        "name": node.name,
        "transport": "http" if node.pulls else "ws",
        "last_heard": stamp(node.heard.wall),
        "in_flight": len(node.client.backlog.leased_to.get(node.name, ())),
    }
