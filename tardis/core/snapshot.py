"""The ledger as the records of a checkpoint, and back."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import cast

from tardis.core import dedup, delayed, event_table
from tardis.core.client import ClientId
from tardis.core.clock import ClockReading
from tardis.core.columns import ROWS
from tardis.core.history import CatchUp, Format1Delays
from tardis.core.ledger import Ledger
from tardis.core.state import states
from tardis.pointers import position_of, size_of
from tardis.records import Json, Upgrade
from tardis_client.protocol import Shard


class Snapshot:
    """A copy of the ledger that shares only values that never change.

    Taking it is a few flat copies. The slow part, `records`, may then run on another thread.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._head = {
            "op": "ledger",
            "format": ledger.format,
            "last_seq": ledger.last_seq,
            "uptime": ledger.dedup.uptime,
            "shard": ledger.shard and list(ledger.shard),
            "gaps": list(ledger.gaps),
            "horizon": ledger.horizon,
            "repairs": list(ledger.repairs),
        }
        self._events = ledger.events.dump()
        self._clients = [(client.as_record(), client.backlog.dump()) for client in ledger.clients.values()]
        self._format1_delays = ledger.format1_delays
        self._delayed = ledger.delayed.dump()
        self._states = ledger.states.dump()
        self._answers = ledger.answers.dump()
        self._dedup = ledger.dedup.dump()

    def records(self, note_needed: Callable[[list[int], list[int]], None] = lambda *_: None) -> Iterator[Json]:
        """The records of the checkpoint.

        On the way, `note_needed` is given the positions and sizes of the journal records that the ledger points to:
        live events, failed attempts, and state.
        """
        yield self._head
        for record in self._events:
            if record["op"] == "live":
                note_needed(record["at"], record["size"])
            yield record
        for client, backlog in self._clients:
            yield client
            yield from backlog.records()
        yield from self._delayed
        if self._format1_delays.end:
            yield dict(self._format1_delays.as_record())
        others = chain(*(backlog.failure_records() for _, backlog in self._clients), self._states.needed())
        while pointers := list(islice(others, ROWS)):
            note_needed(list(map(position_of, pointers)), list(map(size_of, pointers)))
        yield from self._dedup
        yield from self._states.records()
        yield from self._answers


def restore(ledger: Ledger, records: Iterable[Json], now: ClockReading) -> None:
    """Fill an empty ledger from what `Snapshot.records` gave."""
    for record in records:
        match record["op"]:
            case "ledger":
                ledger.format, ledger.last_seq, ledger.horizon = record["format"], record["last_seq"], record["horizon"]
                ledger.dedup.advance(record["uptime"])
                ledger.shard = record["shard"] and Shard(*record["shard"])
                ledger.gaps = [(start, end) for start, end in record["gaps"]]
                ledger.repairs.extend(record["repairs"])
            case op if op in event_table.CHECKPOINT_OPS:
                ledger.events.restore(record)
            case "client":
                client = _restore_client(ledger, record)
            case "upgrade":
                ledger.format1_delays = Format1Delays.from_record(cast(Upgrade, record))
            case op if op in dedup.CHECKPOINT_OPS:
                ledger.dedup.restore(record)
            case "answers":
                ledger.answers.restore(record)
            case op if op in states.CHECKPOINT_OPS:
                ledger.states.restore(record)
            case op if op in delayed.CHECKPOINT_OPS:
                ledger.delayed.restore(record)
            case _:
                client.backlog.restore(record, now)
    for client in ledger.clients.values():
        client.backlog.offers.limits.count_again()


def _restore_client(ledger: Ledger, record: Json) -> ClientId:
    client = ledger.client(record["client"])
    ledger.subscribe(client, record["subscriptions"])
    client.restore(record)
    for catch_up in record["catch_ups"]:
        ledger.add_catch_up(client, CatchUp.from_record(catch_up))
    return client
