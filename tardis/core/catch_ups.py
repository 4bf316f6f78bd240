"""The rules of catch-ups and replays: which past events a client id is owed, and the record that gives them."""

from collections.abc import Sequence
from typing import NamedTuple

from tardis.core.client import ClientId
from tardis.core.clock import ClockReading, stamp
from tardis.core.events import Reference, as_fields, references_in
from tardis.core.history import NO_END, CatchUp, PastEvent
from tardis.core.ledger import Ledger
from tardis.pointers import Pointer, position_of
from tardis.records import CatchUpStep, Record, Stalled, options_of


class Owed(NamedTuple):
    """What one part of history has for a catch-up."""

    events: Sequence[Reference]
    expired: int = 0
    """How many more it would have, had they not expired."""


def past_events(ledger: Ledger, record: Record, pointer: Pointer) -> list[PastEvent]:
    """The events that enter history with this record. A delayed event that is cancelled never does."""
    if record["op"] == "event" and ("due" not in record or ledger.format1_delays.came_due(record)):
        reference = Reference(record["seq"], pointer, record["type"], record["key"], options_of(record))
        return [PastEvent(reference, position_of(pointer), record["published_at"], record["to"])]
    if record["op"] == "due" and "positions" in record:  # In format 1, it concerns only one id.
        given_to = record["to"] + record["excluded"]
        return [PastEvent(each, position_of(pointer), record["time"], given_to) for each in references_in(record)]
    return []


def owed(client: ClientId, running: CatchUp, events: Sequence[PastEvent], now: ClockReading) -> Owed:
    """Those of the events that it covers and the id does not hold. Only a replay gives what the id had before."""
    covered = [
        event.reference
        for event in events
        if any(span.covers(event) for span in running.spans)
        and event.reference.seq not in client.backlog
        and (running.replay or not client.has_had(event))
    ]
    time = stamp(now.wall)
    unexpired = [each for each in covered if not each.options or each.options.get("expires", NO_END) > time]
    given = unexpired if running.only is None else [each for each in unexpired if each.seq in running.only]
    return Owed(given, len(covered) - len(unexpired))


def advance(ledger: Ledger, client: ClientId, owed: Owed, cursor: int, now: ClockReading) -> None:
    """Move the id's first catch-up on to `cursor`, and give it the events that it is owed on the way there."""
    _record(ledger, client, owed, cursor, now, {})


def stall(ledger: Ledger, client: ClientId, now: ClockReading) -> None:
    """Let the id's new events flow while its first catch-up cannot go on."""
    if not (running := client.catch_ups[0]).stalled:
        _record(ledger, client, Owed([]), running.cursor, now, {"stalled": True})


def _record(ledger: Ledger, client: ClientId, owed: Owed, cursor: int, now: ClockReading, stalled: Stalled) -> None:
    running = client.catch_ups[0]
    step: CatchUpStep = {
        "op": "catch_up",
        "client": client.name,
        "why": "replay" if running.replay else "catch_up",
        "cursor": cursor,
        **stalled,
        "end": running.end,
        "from": running.cursor,
        "added": running.added + len(owed.events),
        "expired": running.expired + owed.expired,
        "time": stamp(now.wall),
        **as_fields(owed.events),
    }
    ledger.record(step, now)
