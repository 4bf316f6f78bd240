"""Subscribing and unsubscribing."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain
from typing import Any, Literal, NamedTuple

from tardis.core.actions import act_on
from tardis.core.client import ClientId, Subscription
from tardis.core.clock import ClockReading, stamp
from tardis.core.ledger import Ledger
from tardis.core.options import Options
from tardis.core.queue.rules import WHOLE_ID
from tardis.errors import Refusal
from tardis.records import Json
from tardis_client.protocol.schedules import name_in, owner_of, tick_type

MAX_SHARING_PREFIX = 256
"""Patterns with the same text before their first star, which is how many a new type is tried on."""
MAX_SCHEDULES = 256
"""Of one client id."""
EARLIEST = stamp(0)

Since = Literal["now", "earliest"] | datetime | None


class Declaration(NamedTuple):
    """A subscription as a node declares it."""

    pattern: str
    since: Since = None
    options: Mapping[str, Any] = {}
    """The options that it names. None clears one, and the others stay as they are."""


def subscribe(
    ledger: Ledger,
    client: ClientId,
    declarations: Sequence[Declaration],
    now: ClockReading,
    *,
    newest: bool,
    limits: Mapping[str, Any] | None = None,
) -> None:
    """Add the patterns that are new. Only the `newest` node changes the options of the others, or the id's `limits`."""
    changes = {}
    for pattern, since, named in declarations:
        if (known := client.subscriptions.get(pattern)) is None:
            changes[pattern] = Subscription(_start_time(ledger, since, now), stamp(now.wall), Options().changed(named))
        elif newest and named and (options := known.options.changed(named)) != known.options:
            changes[pattern] = known._replace(options=options)
        if named.get("batch_wait") is not None and not (named.get("batch") or (known and known.options.batch)):
            raise Refusal("invalid", f"batch_wait needs batch, which the subscription {pattern!r} does not have")
    sets_limits = limits and declarations and (newest or not client.subscriptions)
    whole_id = client.options.changed(limits or {}) if sets_limits else client.options
    if whole_id != client.options:
        _check_share(ledger, whole_id)
    if changes:
        _check_limits(ledger, client, changes)
        _check_options(ledger, client, changes)
        _record(ledger, client.name, changes, now)
    if whole_id != client.options:
        ledger.record({"op": "limits", "client": client.name, "options": whole_id.as_record()}, now)


def starts(client: ClientId) -> dict[str, str]:
    """From when each subscription has had events. A node passes this on to a router that lacks the subscription."""
    return {pattern: known.since or known.made_at for pattern, known in client.subscriptions.items()}


def stranded_by(client: ClientId, patterns: Collection[str]) -> Iterator[list[int]]:
    """The unfinished events that no subscription would match once these had ended, some at a time."""
    for pattern in patterns:
        if pattern not in client.subscriptions:
            raise Refusal("not_found", f"{client.name!r} has no subscription {pattern!r}")
    return client.backlog.matched_only_by(patterns)


def would_strand(client: ClientId, count: int) -> Refusal:
    return Refusal(
        "would_strand",
        f"{client.name!r} has {count:,} unfinished events that no other subscription matches; "
        "handle them first, or ask to discard them",
    )


def unsubscribe(
    ledger: Ledger, client: ClientId, patterns: Collection[str], now: ClockReading, *, discard: bool
) -> int:
    """End subscriptions, and return how many events were discarded with them."""
    stranded = list(chain.from_iterable(stranded_by(client, patterns)))
    if stranded and not discard:
        raise would_strand(client, len(stranded))
    # The delayed ones among them only cease to be meant for the id, and are so again if it subscribes anew.
    act_on(ledger, "discard", client, [seq for seq in stranded if seq in client.backlog], now)
    ledger.record({"op": "unsubscribe", "client": client.name, "types": sorted(set(patterns))}, now)
    return len(stranded)


def roster(ledger: Ledger) -> Json:
    """The ids and their subscriptions."""
    return {name: client.roster_entry() for name, client in ledger.clients.items()}


def restore_roster(ledger: Ledger, copy: Json, now: ClockReading) -> None:
    """Bring back subscriptions that damage took from the journal. None is removed: that could lose events."""
    for name, patterns in copy.items():
        if name not in ledger.clients:
            ledger.record({"op": "client", "client": name}, now)
        known = ledger.clients[name].subscriptions
        copied = {pattern: Subscription.from_record(fields) for pattern, fields in patterns.items() if pattern}
        if changes := {pattern: each for pattern, each in copied.items() if known.get(pattern) != each}:
            _record(ledger, name, changes, now)
        if Options().changed(limits := patterns.get(WHOLE_ID, {})) != ledger.clients[name].options:
            ledger.record({"op": "limits", "client": name, "options": limits}, now)


def _record(ledger: Ledger, name: str, changes: Mapping[str, Subscription], now: ClockReading) -> None:
    types = {pattern: subscription.as_record() for pattern, subscription in changes.items()}
    ledger.record({"op": "subscribe", "client": name, "types": types}, now)


def _start_time(ledger: Ledger, since: Since, now: ClockReading) -> str | None:
    match since:
        case None:
            return stamp(max(0, now.wall - ledger.policy.catch_up)) if ledger.policy.catch_up else None
        case "now":
            return None
        case "earliest":
            return EARLIEST
        case _:
            return stamp(min(max(0, since.timestamp()), now.wall))


def _check_options(ledger: Ledger, client: ClientId, changes: Mapping[str, Subscription]) -> None:
    for each in changes.values():
        _check_share(ledger, each.options)
    scheduled = [pattern for pattern, each in changes.items() if each.options.schedule]
    for pattern in scheduled:
        if owner_of(pattern) != client.name or tick_type(client.name, name_in(pattern)) != pattern:
            raise Refusal("invalid", f"a schedule of {client.name!r} needs the type 'schedule.{client.name}.NAME'")
    if len(client.timings.keys() | scheduled) > MAX_SCHEDULES:
        raise Refusal("limit_reached", f"a client id can have {MAX_SCHEDULES} schedules at most")


def _check_share(ledger: Ledger, options: Options) -> None:
    if ledger.shard and options.max_in_flight and options.max_in_flight < ledger.shard.shards:
        raise Refusal(
            "invalid",
            f"max_in_flight is {options.max_in_flight}, and each of the {ledger.shard.shards} shards needs a share of "
            "at least 1; raise it, or to handle events one at a time, give them one key",
        )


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
