"""Finding the events that a node has held for long, and the keys that they hold up."""

from tardis.core.client import ClientId
from tardis.core.clock import stamp
from tardis.engine.inspector import Inspector

LONG = 30.0


def long_wait(inspector: Inspector) -> float:
    """The seconds after which an event that is in flight, or ready and not taken, needs attention."""
    return min(LONG, inspector.settings.delivery.ack_timeout)


def hanging(inspector: Inspector, client: ClientId) -> list[int]:
    """The events that have been in flight for long, with those that were discarded or made dead meanwhile."""
    before = stamp(max(0, inspector.now().wall - long_wait(inspector)))
    return [seq for seq, lease in client.backlog.leases.items() if lease.started < before]


def holding_keys(inspector: Inspector, client: ClientId) -> list[int]:
    """The events in flight that hold up their keys, and either hang or are no longer pending.

    Those that the backlog counts as blocking, because they have failed, are left out.
    """
    backlog = client.backlog
    if not (firsts := list(filter(backlog.holds_up, backlog.leases))):
        return []
    slow, pending = set(hanging(inspector, client)), set(backlog.pending_among(firsts))
    return [seq for seq in firsts if seq not in pending or (seq in slow and not backlog.attempts_at(seq).made)]
