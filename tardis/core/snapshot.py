"""The ledger as the records of a checkpoint, and back."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import asdict
from itertools import chain, islice
from typing import Any

from tardis.core import state_snapshot
from tardis.core.attempts import Attempts
from tardis.core.backlog import Lease
from tardis.core.client import CatchUp, ClientId, Counts, Reach, Subscription
from tardis.core.dedup import Generation, Instance
from tardis.core.events import places_in
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment
from tardis.place import SIZE_BITS, SIZE_MASK, Place, Record, place_of
from tardis_client.protocol import Shard

ROWS = 2000

Columns = tuple[Sequence[Any], Sequence[Any]]


def _columns(table: dict[Any, Any]) -> Columns:
    """The smallest copy of a dictionary. The garbage collector walks a flat tuple once, but a list at every pass."""
    return tuple(table), tuple(table.values())


def _slices(columns: Columns) -> Iterator[Columns]:
    keys, values = columns
    for start in range(0, len(keys), ROWS):
        yield keys[start : start + ROWS], values[start : start + ROWS]


def _places(op: str, seqs: Sequence[int], places: Sequence[Place]) -> Record:
    positions, sizes = [place >> SIZE_BITS for place in places], [place & SIZE_MASK for place in places]
    return {"op": op, "seqs": seqs, "at": positions, "size": sizes}


class Snapshot:
    """A copy of the ledger that shares only values that never change.

    Taking it is a few flat copies. The slow part, `records`, may then run on another thread.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._head = {
            "op": "ledger",
            "last_seq": ledger.last_seq,
            "uptime": ledger.dedup.uptime,
            "shard": ledger.shard and list(ledger.shard),
            "gaps": list(ledger.gaps),
            "horizon": ledger.horizon,
            "repairs": list(ledger.repairs),
        }
        self._live = _columns(ledger.events.live)
        self._kept = _columns(ledger.events.kept)
        self._clients = [_ClientSnapshot(client) for client in ledger.clients.values()]
        self._states = state_snapshot.StateSnapshot(ledger)
        self._generations = [
            ({"opened": g.opened, "used": g.used, "audiences": list(g.audiences)}, _columns(g.ids))
            for g in ledger.dedup.generations
        ]
        self._instances = [
            {"name": name, "confirmed": i.confirmed, "used": i.used, "receipts": list(i.receipts.items())}
            for name, i in ledger.dedup.instances.items()
        ]

    def needed(self) -> Iterator[list[Place]]:
        """The journal records that the ledger points to, a slice at a time: live events, failed attempts, and state."""
        for _, entries in _slices(self._live):
            yield places_in(entries)
        failed = (Attempts.unpack(packed) for c in self._clients for packed in c.tables["attempts"][1])
        others = chain((place for a in failed for _, place in a.notes), self._states.needed())
        while places := list(islice(others, ROWS)):
            yield places

    def records(self) -> Iterator[Record]:
        yield self._head
        for seqs, places in _slices(self._kept):
            yield _places("kept", seqs, places)
        for client in self._clients:
            yield from client.records()
        for seqs, entries in _slices(self._live):
            yield _places("live", seqs, places_in(entries))
        for generation, ids in self._generations:
            yield {"op": "generation", **generation}
            for digests, entries in _slices(ids):
                yield {"op": "ids", "digests": list(map(hex, digests)), "entries": list(map(hex, entries))}
        for instance in self._instances:
            yield {"op": "instance", **instance}
        yield from self._states.records()


class _ClientSnapshot:
    def __init__(self, client: ClientId) -> None:
        backlog = client.backlog
        self._head = {
            "op": "client",
            "client": client.name,
            "subscriptions": {pattern: tuple(s) for pattern, s in client.subscriptions.items()},
            "counts": {name: copy(value) for name, value in vars(client.counts).items()},
            "paused": sorted(client.paused),
            "catch_ups": [{**asdict(c), "reaches": list(map(tuple, c.reaches))} for c in client.catch_ups],
            "caught_up": list(map(tuple, client.caught_up)),
        }
        # `pending` comes last: where an event stands depends on all the others.
        self.tables = {
            "keys": _columns(backlog.keys),
            "attempts": _columns(backlog.attempts),
            "delayed": _columns(backlog.delayed.due),
            "held": _columns(backlog.held),
            "leases": _columns(backlog.leases),
            "dead": _columns(backlog.dead),
            "pending": _columns(backlog.pending),
        }

    def records(self) -> Iterator[Record]:
        yield self._head
        for table, columns in self.tables.items():
            for seqs, values in _slices(columns):
                if table == "attempts":
                    values = [packed.hex() for packed in values]
                elif table == "leases":
                    values = [lease[:-1] for lease in values]
                yield {"op": table, "seqs": seqs, "values": values}


def restore(ledger: Ledger, records: Iterable[Record], now: Moment) -> None:
    """Fill an empty ledger from what `Snapshot.records` gave."""
    holders: dict[int, int] = ledger.events.live  # counted here until the `live` rows add each one's place
    for record in records:
        match record["op"]:
            case "ledger":
                ledger.last_seq, ledger.horizon = record["last_seq"], record["horizon"]
                ledger.dedup.uptime = record["uptime"]
                ledger.shard = record["shard"] and Shard(*record["shard"])
                ledger.gaps = [(start, end) for start, end in record["gaps"]]
                ledger.repairs.extend(record["repairs"])
            case "kept" | "live":
                for seq, at, size in zip(record["seqs"], record["at"], record["size"], strict=True):
                    ledger.events.store(seq, place_of(at, size), 0)
            case "client":
                client = _restore_client(ledger, record)
            case "generation":
                generation = Generation(record["opened"], record["used"], audiences=record["audiences"])
                generation.numbers = {tuple(audience): n for n, audience in enumerate(generation.audiences)}
                ledger.dedup.generations.append(generation)
            case "ids":
                pairs = zip(record["digests"], record["entries"], strict=True)
                generation.ids.update((int(digest, 16), int(entry, 16)) for digest, entry in pairs)
            case "instance":
                receipts = {counter: (above, to) for counter, (above, to) in record["receipts"]}
                ledger.dedup.instances[record["name"]] = Instance(record["confirmed"], record["used"], receipts)
            case op if op in state_snapshot.OPS:
                state_snapshot.restore(ledger, record)
            case table:
                _restore_rows(client, table, zip(record["seqs"], record["values"], strict=True), now)
                if table in ("pending", "dead"):
                    for seq in record["seqs"]:
                        holders[seq] = holders.get(seq, 0) + 1


def _restore_client(ledger: Ledger, record: Record) -> ClientId:
    client = ledger.client(record["client"])
    for pattern, subscription in record["subscriptions"].items():
        ledger.subscribe(client, pattern, Subscription(*subscription))
    client.paused = frozenset(record["paused"])
    client.counts = Counts(**record["counts"])
    client.caught_up = [Reach(*reach) for reach in record["caught_up"]]
    for catch_up in record["catch_ups"]:
        client.add_catch_up(CatchUp(**{**catch_up, "reaches": [Reach(*r) for r in catch_up["reaches"]]}))
        ledger.catching_up[client] = None
    return client


def _restore_rows(client: ClientId, table: str, rows: Iterable[tuple[int, Any]], now: Moment) -> None:
    backlog = client.backlog
    match table:
        case "keys":
            backlog.keys.update((seq, sys.intern(key)) for seq, key in rows)
        case "attempts":
            backlog.attempts.update((seq, bytes.fromhex(packed)) for seq, packed in rows)
        case "delayed":
            for seq, due in rows:
                backlog.delayed.start(seq, due)
        case "held":
            backlog.held.update(rows)
        case "leases":
            for seq, lease in rows:
                backlog.join_line(seq)  # A leased event is the first of its key.
                backlog.lease([seq], Lease._make([*lease, now.steady]))
        case "dead":
            backlog.dead.update((seq, sys.intern(event_type)) for seq, event_type in rows)
        case "pending":
            for seq, event_type in rows:
                backlog.pending[seq] = sys.intern(event_type)
                if seq not in backlog.delayed.due and seq not in backlog.held:
                    backlog.join_line(seq)
                    if seq in backlog.attempts and seq not in backlog.leases:
                        backlog.back_off(seq, now)
