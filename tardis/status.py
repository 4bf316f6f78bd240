"""The router's state as `/v1/status` gives it."""

from tardis import __version__
from tardis.core.client import ClientId
from tardis.core.moment import stamp
from tardis.core.nodes import Node
from tardis.place import Record
from tardis.router import Router

SHOWN_NODES = 100
COUNTS = ("nodes", "published", "delivered", "acked", "failed", "pending", "in_flight", "delayed", "dead")


def status(router: Router) -> Record:
    router.require_serving()
    now = router.clock.now()
    clients = [_client(router, router.ledger.clients[name]) for name in sorted(router.ledger.clients)]
    refusal = router.publish_refusal()
    return {
        "version": __version__,
        "started_at": stamp((router.started or now).wall),
        "accepting_publishes": refusal is None,
        "refusing_because": refusal and refusal.message,
        "repairs": list(router.ledger.repairs),
        "totals": {name: sum(client[name] for client in clients) for name in COUNTS},
        "clients": clients,
    }


def _client(router: Router, client: ClientId) -> Record:
    nodes, counts, backlog = router.delivery.nodes(client), client.counts, client.backlog
    return {
        "id": client.name,
        "subscriptions": sorted(client.subscriptions),
        "undeclared": sorted(client.subscriptions.keys() - router.delivery.declared(client)),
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
        "dead": len(backlog.dead),
        "catching_up": bool(client.catch_ups),
    }


def _node(node: Node) -> Record:
    return {
        "name": node.name,
        "transport": "http" if node.pulls else "ws",
        "last_heard": stamp(node.heard.wall),
        "in_flight": len(node.client.backlog.leased_to.get(node.name, ())),
    }
