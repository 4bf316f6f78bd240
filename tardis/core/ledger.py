"""Everything that survives a restart, and the one way to change it: by applying a journal record."""

import sys
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress, islice
from typing import Protocol, assert_never

from tardis import records
from tardis.core.client import ClientId, Subscription
from tardis.core.clock import ClockReading, unstamp
from tardis.core.dedup import Dedup, instance_key
from tardis.core.delayed import DelayedEvents
from tardis.core.event_table import EventTable
from tardis.core.events import NewEvents, Reference, count_each, pick, references_in, shares
from tardis.core.history import CatchUp, Format1Delays, Span
from tardis.core.options import Options
from tardis.core.queue.leases import Lease
from tardis.core.routes import Routes
from tardis.core.seq_set import SeqSet
from tardis.core.state.answers import Answers
from tardis.core.state.states import States
from tardis.errors import Refusal
from tardis.pointers import Pointer, position_of
from tardis.policy import Policy
from tardis.records import Json, Range, Record
from tardis_client.protocol import Shard

KEPT_REPAIRS = 50


class RecordSink(Protocol):
    """Where the ledger's records go: the journal writer."""

    def append(self, record: Record) -> Pointer: ...

    def append_events(self, events: Iterable[records.StoredEvent], seqs: Sequence[int]) -> list[Pointer]: ...


class Ledger:
    """All that the router knows and must not forget: client ids and their backlogs, delayed events, ids and state.

    The rules decide and call `record`, which appends to the journal and applies. Recovery applies the same records.
    The ledger runs ahead of the disk, so nobody may be told of a change until the journal has synced it.
    Applying never fails and never assumes that an earlier record was seen, since damage can take any.
    """

    def __init__(self, policy: Policy, journal: RecordSink) -> None:
        self.policy = policy
        self.events = EventTable(policy.keep_files, policy.keep_files_size)
        self.clients: dict[str, ClientId] = {}
        self.routes = Routes()
        self.delayed = DelayedEvents(self.events, self.routes)
        self.dedup = Dedup(policy.dedup_window)
        self.states = States()
        self.answers = Answers()
        self.format: int | None = None
        """The storage format of the last batch, if there was one. Those of format 1 do not name it."""
        self.format1_delays = Format1Delays()
        self.last_seq = 0
        self.shard: Shard | None = None
        self.gaps: list[Range] = []
        """Stretches of the journal that are known to be gone: cleaned up, or damaged and reported."""
        self.horizon = ""
        """The time up to which history may be missing."""
        self.repairs: deque[Json] = deque(maxlen=KEPT_REPAIRS)
        self.dirty: dict[ClientId, None] = {}
        """The ids that may have something new to deliver or to time."""
        self.catching_up: dict[ClientId, None] = {}
        self._roster_changes: dict[str, None] | None = None
        self._journal = journal

    def record(self, record: Record, now: ClockReading) -> None:
        self.apply(record, self._journal.append(record), now)

    def record_events(self, events: NewEvents) -> None:
        """Do what `record` does, for many new events at once."""
        self.add_events(events, self._journal.append_events(events.records(), events.seqs))

    def apply(self, record: Record, pointer: Pointer, now: ClockReading) -> None:
        """Give a record its effect. The kinds that every event needs come first."""
        match record["op"]:
            case "event":
                self.add_events(NewEvents.from_records([record]), [pointer])
            case "lease":
                self._lease(record, now)
            case "ack":
                self._ack(record)
            case "commit":
                self._end_batch(record)
            case "confirm":
                self.dedup.confirm(record["instance"], record["through"], record["unsure"], last=record["last"])
            case "state":
                self.states.change(record)
            case "field":
                self.states.set_field(record, pointer, now)
            case "answered":
                self.answers.forget(record["client"], record["leases"])
            case "release":
                self._changing(record).release(record["seqs"], record.get("split"))
            case "expired":
                self._changing(record).expire(record["seqs"])
            case "fail":
                self._changing(record).fail(record, pointer, now)
            case "fail_copy":
                self.client(record["client"]).backlog.move_failure(record["seq"], record["grant"], pointer)
            case "hurry" | "bury" | "resend" | "discard":
                self._changing(record).backlog.act(record["op"], record["seqs"], record["time"])
            case "copy":
                self._move_event(record, pointer)
            case "due":
                self._come_due(record)
            case "cancel":
                self._cancel(record)
            case "client":
                self.client(record["client"]).made_at = position_of(pointer)
            case "subscribe":
                self._subscribe(record, position_of(pointer))
            case "limits":
                self._changing(record).set_limits(Options().changed(record["options"]))
                self.note_roster_changes(record["client"])
            case "schedule":
                self.client(record["client"]).set_schedule(record)
            case "unsubscribe":
                self._unsubscribe(record)
            case "pause":
                self._changing(record).pause(record["types"])
            case "replay":
                self._begin_replay(record, position_of(pointer))
            case "catch_up":
                self._catch_up(record)
            case "remove":
                self._remove(self.client(record["client"]))
            case "expire":
                self.states.drop(record["client"], record["keys"])
            case "state_damaged":
                self.states.mark(record)
            case "state_assessed":
                self.states.note_assessed(record["ranges"])
            case "gap":
                self._note_gap(record)
            case "expire_files":
                self.events.expire_kept()
            case "repair":
                self.repairs.append({"time": record["time"], "message": record["message"], "lost": record["lost"]})
            case "shard":
                self._take_number(record)
            case "delay":
                self._take_over_delayed(record)
            case "upgrade":
                self.format1_delays = Format1Delays.from_record(record)
                self.delayed.remove(record.get("ended", ()))
            case _:
                assert_never(record)

    def client(self, name: str) -> ClientId:
        """The client id, which is made if damage has taken its own record. Requests use `admit_client`."""
        client = self.clients.get(name)
        if client is None:
            client = self.clients[name] = ClientId(name, self.events, self.delayed, self.shard)
            self.note_roster_changes(name)
        return client

    def known_client(self, name: str) -> ClientId:
        if name not in self.clients:
            raise Refusal("not_found", f"there is no client id {name!r}")
        return self.clients[name]

    def admit_client(self, name: str, now: ClockReading) -> ClientId:
        if name not in self.clients:
            if len(self.clients) >= self.policy.max_client_ids:
                raise Refusal(
                    "limit_reached",
                    f"no room for the new client id {name!r}: the limit is "
                    f"{self.policy.max_client_ids:,} (limits.client_ids)",
                )
            self.record({"op": "client", "client": name}, now)
        return self.clients[name]

    def recovered(self, last_seq: int) -> None:
        """End a recovery, in which the store has met no seq above `last_seq`, even in a damaged record."""
        self.last_seq = max(self.last_seq, last_seq)
        self.events.forget_expired()
        self._roster_changes = None

    def note_roster_changes(self, *names: str) -> None:
        """Have the second copy of the roster brought up to date, with these ids' subscriptions as they then are."""
        if self._roster_changes is None:
            self._roster_changes = {}
        self._roster_changes.update(dict.fromkeys(names))

    def take_roster_changes(self) -> dict[str, Json | None] | None:
        """The subscriptions of the ids noted since the last call, with None for one that is removed."""
        names, self._roster_changes = self._roster_changes, None
        if names is None:
            return None
        return {name: self.clients[name].roster_entry() if name in self.clients else None for name in names}

    def mark_dirty(self, client: ClientId) -> None:
        self.dirty[client] = None

    def take_dirty(self, most: int) -> list[ClientId]:
        """Ids that have changed since they were last taken, those that have waited longest first."""
        taken = list(islice(self.dirty, most))
        for client in taken:
            del self.dirty[client]
        return taken

    def holders(self, seq: int, event_type: str) -> list[str]:
        return [name for name in self.routes.subscribers(event_type) if seq in self.clients[name].backlog]

    def is_gone(self, pointer: Pointer) -> bool:
        """Whether the record begins in a stretch of the journal that is known to be gone."""
        after = bisect_right(self.gaps, position_of(pointer), key=lambda gap: gap[0])
        return after > 0 and position_of(pointer) < self.gaps[after - 1][1]

    def subscribe(self, client: ClientId, subscriptions: Mapping[str, records.Subscription]) -> None:
        for pattern in subscriptions.keys() - client.subscriptions.keys():
            self.routes.add(pattern, client.name)
        client.subscribe({pattern: Subscription.from_record(fields) for pattern, fields in subscriptions.items()})

    def add_catch_up(self, client: ClientId, catch_up: CatchUp) -> None:
        client.add_catch_up(catch_up)
        self.catching_up[client] = None

    def _changing(self, record: records.ForClient) -> ClientId:
        return self._dirty_client(record["client"])

    def _dirty_client(self, name: str) -> ClientId:
        client = self.client(name)
        self.dirty[client] = None
        return client

    # Events

    def add_events(self, events: NewEvents, pointers: Sequence[Pointer]) -> None:
        """Give the records of new events their effect. Recovery, too, brings as many as it can at once."""
        seqs, types = events.seqs, list(map(sys.intern, events.types))
        keys = [key and sys.intern(key) for key in events.keys] if any(events.keys) else events.keys
        recipients = list(map(events.recipients.__getitem__, types))
        holders, at_once = list(map(len, recipients)), None
        if any(events.dues):
            at_once = [index for index, due in enumerate(events.dues) if due is None]
            for index, due in enumerate(events.dues):
                if due is not None:
                    self.delayed.add(
                        seqs[index], types[index], keys[index], unstamp(due), events.options.get(seqs[index])
                    )
                    holders[index] = 1
        self._hand_out(events, pick(seqs, at_once), pick(types, at_once), pick(keys, at_once))
        self.events.add(seqs, pointers, holders)
        for publisher, indexes in shares(events.publishers, {each: [each] for each in set(events.publishers)}):
            self.client(publisher).counts.note_published(
                events.counts if indexes is None else count_each(pick(types, indexes))
            )
        self._remember(events, recipients)
        self.last_seq = seqs[-1]

    def _hand_out(self, events: NewEvents, seqs: list[int], types: list[str], keys: list[str | None]) -> None:
        """Add these of the new events to their recipients' backlogs."""
        for name, indexes in shares(types, events.recipients) if seqs else ():
            own_types = pick(types, indexes)
            counts = events.counts if len(own_types) == len(events.seqs) else count_each(own_types)
            self._dirty_client(name).receive(
                pick(seqs, indexes), own_types, pick(keys, indexes), events.options, counts
            )

    def _remember(self, events: NewEvents, recipients: list[list[str]]) -> None:
        """Note what a resend of each event will be known by."""
        seqs, contents, counters, chosen = events.seqs, events.contents, events.counters, events.chosen
        if events.instance is not None:
            originals = compress(zip(seqs, contents, recipients, strict=True), counters)
            self.dedup.use(instance_key(events.publishers[0], events.instance)).note(filter(None, counters), originals)
        if digests := list(filter(None, chosen)):
            own = None if len(digests) == len(seqs) else list(compress(range(len(seqs)), chosen))
            ids = pick(events.ids, own)
            self.dedup.add_chosen(ids, digests, pick(seqs, own), pick(contents, own), pick(recipients, own))

    def _move_event(self, record: records.Copy, pointer: Pointer) -> None:
        """Note an event's newer record. It tells more than that only if damage has taken the earlier ones."""
        key = record["key"] and sys.intern(record["key"])
        event = Reference(record["seq"], pointer, sys.intern(record["type"]), key, records.options_of(record))
        self.last_seq = max(self.last_seq, event.seq)
        if "due" in record:
            self._delay(event, record["due"])
        for name in record["to"]:
            self._dirty_client(name).receive_late([event], record.get("time"))
        self.events.move(event.seq, pointer)

    def _delay(self, event: Reference, due: str) -> None:
        if event.seq not in self.delayed:
            self.delayed.add(event.seq, event.type, event.key, unstamp(due), event.options)
            self.events.refer(event.seq, event.pointer)

    def _take_over_delayed(self, record: records.Delay) -> None:
        for event, due, excluded in zip(references_in(record), record["dues"], record["excluded"], strict=True):
            self._delay(event, due)
            for name in self.delayed.excluded_from(event.seq):
                self.delayed.include(name, event.seq)
            for name in excluded:
                self.delayed.exclude(name, event.seq)

    def _come_due(self, record: records.Due) -> None:
        events = references_in(record)
        for name in record["to"]:
            self._dirty_client(name).receive_due(events, record["time"], self.last_seq)
        self.delayed.remove(record["seqs"])

    def _cancel(self, record: records.Cancel) -> None:
        for seq in record["seqs"]:
            for name in self.delayed.excluded_from(seq):  # It may have been sent there early.
                self._dirty_client(name).backlog.finish([seq])
        if "instance" in record:
            self.dedup.use(record["instance"]).note_cancel(record["n"], self.delayed.still_waiting(record["seqs"]))
        self.delayed.remove(record["seqs"])

    def _lease(self, record: records.Lease, now: ClockReading) -> None:
        flags = "pulled" in record, "alone" in record, "batch" in record
        lease = Lease(record["grant"], record["node"], record["time"], *flags, now.steady + self.policy.ack_timeout)
        self.client(record["client"]).lease(record["seqs"], lease)

    def _ack(self, record: records.Ack) -> None:
        self._changing(record).ack(record["seqs"], record["time"], late="late" in record)
        if "lease" in record:
            self.answers.note(record)
            self.states.note_change(record.get("change", 0))

    # Client ids

    def _subscribe(self, record: records.Subscribe, position: int) -> None:
        client = self._changing(record)
        new: dict[str, list[str]] = {}  # since -> patterns
        for pattern, subscription in record["types"].items():
            if pattern not in client.subscriptions and subscription["since"] is not None and self.last_seq:
                new.setdefault(subscription["since"], []).append(pattern)
        self.subscribe(client, record["types"])
        if new:
            spans = [Span(patterns, since, self.last_seq, position) for since, patterns in new.items()]
            self.add_catch_up(client, CatchUp(spans, position))
        self.note_roster_changes(client.name)

    def _unsubscribe(self, record: records.Unsubscribe) -> None:
        client = self._changing(record)
        for pattern in client.subscriptions.keys() & record["types"]:
            self.routes.remove(pattern, client.name)
        client.unsubscribe(set(record["types"]))
        self.note_roster_changes(client.name)

    def _begin_replay(self, record: records.Replay, position: int) -> None:
        client, since, until = self.client(record["client"]), record["since"], record["until"]
        span = Span(list(client.subscriptions), since, self.last_seq, position, until, record["types"])
        only = SeqSet.from_record(record["only"]) if "only" in record else None
        self.add_catch_up(client, CatchUp([span], position, replay=True, only=only))

    def _catch_up(self, record: records.CatchUpStep) -> None:
        client = self._changing(record)
        client.catch_up(record)
        if not client.catch_ups:
            self.catching_up.pop(client, None)

    def _remove(self, client: ClientId) -> None:
        client.clear()
        for pattern in client.subscriptions:
            self.routes.remove(pattern, client.name)
        self.states.remove(client.name)
        self.dirty.pop(client, None)
        self.catching_up.pop(client, None)
        del self.clients[client.name]
        self.note_roster_changes(client.name)

    # The journal

    def _end_batch(self, record: records.BatchEnd) -> None:
        self.last_seq = max(self.last_seq, record["last_seq"])
        self.format = record.get("format", 1)
        self.dedup.advance(record["uptime"])
        self.states.note_change(record.get("changes", 0))

    def _take_number(self, record: records.ShardNumber) -> None:
        self.shard = Shard(*record["shard"]) if record["shard"] else None
        for client in self.clients.values():
            client.take_share(self.shard)

    def _note_gap(self, record: records.Gap) -> None:
        merged: list[Range] = []
        for start, end in sorted([*self.gaps, *map(tuple, record["ranges"])]):
            if merged and start <= merged[-1][1]:
                merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
            else:
                merged.append((start, end))
        self.gaps = merged
        self.horizon = max(self.horizon, record["horizon"])
        begins = merged[0][1] if merged[0][0] == 0 and record["horizon"] else 0  # Damage, by contrast, may be repaired.
        for client in self.clients.values() if begins else ():
            client.forget_history(before=begins)
        if begins >= self.format1_delays.end:
            self.format1_delays = Format1Delays()
