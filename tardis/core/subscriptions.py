"""Subscribing, catching up and unsubscribing."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from itertools import compress
from typing import Literal, NamedTuple

from tardis.core.actions import act_on
from tardis.core.client import CatchUp, ClientId, Reach, Subscription
from tardis.core.intake import write_again
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.errors import Refusal
from tardis.place import Record

MAX_SHARING_PREFIX = 256
"""Patterns with the same text before their first star, which is how many a new type is tried on."""
EARLIEST = stamp(0)

Since = Literal["now", "earliest"] | datetime | None


class Wish(NamedTuple):
    """A subscription as a node declares it."""

    pattern: str
    since: Since = None
    max_attempts: int | None = None


def subscribe(ledger: Ledger, client: ClientId, wishes: Sequence[Wish], now: Moment, *, newest: bool) -> None:
    """Add the patterns that are new. Only the `newest` node changes `max_attempts` of the others."""
    changes = {}
    for wish in wishes:
        known = client.subscriptions.get(wish.pattern)
        if known is None:
            changes[wish.pattern] = Subscription(
                _start_time(ledger, wish.since, now), wish.max_attempts, stamp(now.wall)
            )
        elif newest and known.max_attempts != wish.max_attempts:
            changes[wish.pattern] = known._replace(max_attempts=wish.max_attempts)
    if changes:
        _check_limits(ledger, client, changes)
        _record(ledger, client.name, changes, now)


def starts(client: ClientId) -> dict[str, str]:
    """From when each subscription has had events. A node passes this on to a router that lacks the subscription."""
    return {pattern: known.since or known.made_at for pattern, known in client.subscriptions.items()}


def stranded_by(client: ClientId, patterns: Collection[str]) -> list[int]:
    """The unfinished events that no subscription would match once these had ended."""
    for pattern in patterns:
        if pattern not in client.subscriptions:
            raise Refusal("not_found", f"{client.name!r} has no subscription {pattern!r}")
    leaving, stranded = frozenset(patterns), list[int]()
    for events in (client.backlog.pending, client.backlog.dead):
        types = {t for t in set(events.values()) if client.subscriptions_for(t) <= leaving}
        stranded += compress(events, map(types.__contains__, events.values()))
    return stranded


def unsubscribe(ledger: Ledger, client: ClientId, patterns: Collection[str], now: Moment, *, discard: bool) -> int:
    """Returns how many events were discarded."""
    stranded = stranded_by(client, patterns)
    if stranded and not discard:
        raise Refusal(
            "would_strand",
            f"{client.name!r} has {len(stranded):,} unfinished events that no other subscription matches; "
            "handle them first, or ask to discard them",
        )
    act_on(ledger, "discard", client, stranded, now)
    ledger.record({"op": "unsubscribe", "client": client.name, "types": sorted(set(patterns))}, now)
    return len(stranded)


def owed(client: ClientId, running: CatchUp, events: Iterable[Record]) -> list[Record]:
    """Those that it reaches and the id does not hold. Only a replay gives what the id had before."""

    def reached(reaches: list[Reach], event: Record) -> bool:
        return any(reach.covers(event["seq"], event["type"], event["published_at"]) for reach in reaches)

    return [
        event
        for event in events
        if (running.replay or client.name not in event["to"])
        and reached(running.reaches, event)
        and event["seq"] not in client.backlog
        and (client.subscriptions_for(event["type"]) if running.replay else not reached(client.caught_up, event))
    ]


def catch_up(ledger: Ledger, client: ClientId, events: Sequence[Record], cursor: int, now: Moment) -> None:
    """Advance the id's oldest catch-up to `cursor`, given the events that it is owed on the way there."""
    running = client.catch_ups[0]
    for event in events:
        write_again(ledger, event, now, also_for=client.name, why="replay" if running.replay else "catch_up")
    record = {"op": "catch_up", "client": client.name, "end": running.end, "cursor": cursor}
    ledger.record({**record, "added": running.added + len(events)}, now)


def roster(ledger: Ledger) -> Record:
    """The ids and their subscriptions, as `clients.json` shows them."""
    return {
        name: {pattern: subscription._asdict() for pattern, subscription in client.subscriptions.items()}
        for name, client in ledger.clients.items()
    }


def restore_roster(ledger: Ledger, copy: Record, now: Moment) -> None:
    """Bring back subscriptions that damage took from the journal. None is removed: that could lose events."""
    for name, patterns in copy.items():
        if name not in ledger.clients:
            ledger.record({"op": "client", "client": name}, now)
        known = ledger.clients[name].subscriptions
        changes = {p: Subscription(**s) for p, s in patterns.items() if known.get(p) != Subscription(**s)}
        if changes:
            _record(ledger, name, changes, now)


def _record(ledger: Ledger, name: str, changes: Mapping[str, Subscription], now: Moment) -> None:
    types = {pattern: subscription._asdict() for pattern, subscription in changes.items()}
    ledger.record({"op": "subscribe", "client": name, "types": types}, now)


def _start_time(ledger: Ledger, since: Since, now: Moment) -> str | None:
    match since:
        case None:
            return stamp(max(0, now.wall - ledger.policy.catch_up)) if ledger.policy.catch_up else None
        case "now":
            return None
        case "earliest":
            return EARLIEST
        case _:
            return stamp(min(max(0, since.timestamp()), now.wall))


def _check_limits(ledger: Ledger, client: ClientId, patterns: Collection[str]) -> None:
    count, limit = len(client.subscriptions.keys() | patterns), ledger.policy.max_subscriptions
    if count > limit:
        raise Refusal(
            "limit_reached",
            f"{client.name!r} would have {count:,} subscriptions; the limit is {limit:,} (limits.subscriptions)",
        )
    new: Counter[str] = Counter()
    for pattern in patterns:
        prefix, star, _ = pattern.partition("*")
        sharing = ledger.routes.patterns.sharing_prefix(pattern)
        if star and pattern not in sharing:
            new[prefix] += 1
            if len(sharing) + new[prefix] > MAX_SHARING_PREFIX:
                raise Refusal(
                    "limit_reached",
                    f"more than {MAX_SHARING_PREFIX} patterns would begin with {prefix + '*'!r}; "
                    "put more text before the first star",
                )
