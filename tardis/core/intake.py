"""Publishing: which events are new, which are resends, and which are refused."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tardis.core.dedup import ANY_CONTENT, Original, content_digest, instance_key
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.errors import Refusal
from tardis.place import Record
from tardis_client.protocol import MAX_BATCH, Invalid, Shard, check_event, parse_time, pin_of, shard_of, show_shard

Receipt = dict[str, Any]
Permit = Callable[[str], None]
"""Raises a refusal unless the publisher may publish this type."""

_NO_HEADERS: Record = {}

RECORD_OVERHEAD = 300
MAX_RECEIPTS = 100_000
"""Receipts that one instance of the library may leave unconfirmed."""
MAX_INSTANCES = 200_000


@dataclass
class Room:
    """What new events may still take before the disk is measured again."""

    size: float = 0
    files: float = 0
    file_size: int = 0
    """The disk block that an event's file is rounded up to; 0 without event files."""
    when_full: str = ""
    refusal: Refusal | None = None
    """Why nothing can be stored now, whatever room there is."""

    def take(self, count: int, size: int) -> None:
        size += count * RECORD_OVERHEAD
        files = count if self.file_size else 0
        if files:
            size = 2 * size + files * self.file_size
        if refusal := self.check(size, files):
            raise Refusal(refusal.code, refusal.message)
        self.size -= size
        self.files -= files

    def check(self, size: int = 1, files: int | None = 1) -> Refusal | None:
        if self.refusal:
            return self.refusal
        if size > self.size:
            disk_full = "the router's disk is nearly full (storage.min_free); make room"
            return Refusal("storage_full", self.when_full or disk_full)
        if self.file_size and files is not None and files > self.files:
            return Refusal("storage_full", "the router's disk is nearly out of inodes; make room")
        return None


class Intake:
    """A refusal from here always comes before the journal is touched, so it means "not stored"."""

    def __init__(self, ledger: Ledger, room: Room, id_prefix: str) -> None:
        self._ledger = ledger
        self._room = room
        self._id_prefix = id_prefix

    def publish_each(
        self, publisher: str, instance: str, events: Sequence[Record], permit: Permit, now: Moment
    ) -> list[Receipt]:
        """Each event stands alone: in place of its receipt it may get an error."""
        _check_count(events)
        with suppress(Refusal):  # Nearly always all are fine, and together they cost far less.
            return self.publish_all([publisher] * len(events), instance, events, permit, now)
        receipts = []
        for event in events:
            try:
                receipts += self.publish_all([publisher], instance, [event], permit, now)
            except Refusal as refusal:
                receipts.append(refusal.body())
        return receipts

    def publish_all(
        self, publishers: Sequence[str], instance: str | None, events: Sequence[Record], permit: Permit, now: Moment
    ) -> list[Receipt]:
        """All of the events are stored, or none."""
        _check_count(events)
        records, receipts, size = self._draft(publishers, instance, events, permit, now)
        if records:
            self._admit(publishers[0], instance, records, size)
            for publisher in dict.fromkeys(publishers):
                self._ledger.admit_client(publisher, now)
            self._ledger.record_events(records)
        return receipts

    def confirm(
        self, publisher: str, instance: str, through: int, unsure: list[int], now: Moment, *, last: bool
    ) -> None:
        instance = instance_key(publisher, instance)
        known = self._ledger.dedup.instances.get(instance)
        if known and (through > known.confirmed or last or any(n in known.receipts for n in unsure)):
            record = {"op": "confirm", "instance": instance, "through": through, "unsure": unsure}
            self._ledger.record({**record, "last": last}, now)

    def _draft(
        self, publishers: Sequence[str], instance: str | None, events: Sequence[Record], permit: Permit, now: Moment
    ) -> tuple[list[Record], list[Receipt], int]:
        """The records of the new events, every event's receipt, and the new events' size. It changes nothing."""
        ledger, dedup, published_at = self._ledger, self._ledger.dedup, stamp(now.wall)
        seq, max_payload, subscribers = ledger.last_seq, ledger.policy.max_payload, ledger.routes.subscribers
        known = dedup.instances.get(instance_key(publishers[0], instance)) if instance and events else None
        newest = known.newest() if known else 0
        records: list[Record] = []
        receipts: list[Receipt] = []
        permitted: dict[str, list[str]] = {}
        drafted: dict[str, Original] = {}
        size = counter = 0
        shard = ledger.shard
        try:
            for publisher, event in zip(publishers, events, strict=True):
                event_size = check_event(event, max_payload)
                if shard and ("key" in event or "id" in event):
                    require_own(shard, event, instance)
                event_type, original = event["type"], None
                if (to := permitted.get(event_type)) is None:
                    permit(event_type)
                    to = permitted[event_type] = subscribers(event_type)
                record: Record = {"op": "event", "at": 0, "to": to}
                if "id" in event:
                    event_id = event["id"]
                    content = record["content"] = content_digest(event_type, event["payload"])
                    original = drafted.get(event_id) or dedup.find_chosen(publisher, event_id)
                    if original is None:
                        drafted[event_id] = Original(seq + 1, to, content)
                    elif original.content not in (ANY_CONTENT, content):
                        raise Invalid(
                            f"id {event_id!r} was used for an event with another type or payload", "id_conflict"
                        )
                elif instance is None:
                    event_id = f"{self._id_prefix}-{seq + 1}"
                else:
                    before, counter = counter, event.get("n", 0)
                    if type(counter) is not int or not before < counter < 2**53:
                        raise Invalid("an event without an id needs a counter, n, that rises and stays below 2**53")
                    event_id, record["n"] = f"{instance}-{counter}", counter
                    if known and counter <= newest:
                        original = known.find(counter)
                    if original is None and dedup.generations:
                        original = dedup.find_overtaker(event_id, event_type, event["payload"])
                if original:
                    receipts.append(
                        {"id": event_id, "seq": original.seq, "duplicate": True, "subscribers": original.subscribers}
                    )
                    continue
                if "delay" in event or "at" in event:
                    due = now.wall + event["delay"] if "delay" in event else parse_time("at", event["at"])
                    if due > now.wall:
                        record["due"] = stamp(due)
                # From `id` on, the record is what nodes are sent, byte for byte.
                record["id"] = event_id
                record["seq"] = seq = seq + 1
                record["type"] = event_type
                record["key"] = event.get("key")
                record["publisher"] = publisher
                record["published_at"] = published_at
                record["headers"] = event.get("headers", _NO_HEADERS)
                record["payload"] = event["payload"]
                records.append(record)
                receipts.append({"id": event_id, "seq": seq, "duplicate": False, "subscribers": to})
                size += event_size
        except (Invalid, Refusal) as error:
            message = f"event {len(receipts)}: {error}" if len(events) > 1 else str(error)
            raise Refusal(error.code, message, **error.details if isinstance(error, Refusal) else {}) from None
        return records, receipts, size

    def _admit(self, publisher: str, instance: str | None, records: list[Record], size: int) -> None:
        dedup, limit = self._ledger.dedup, self._ledger.policy.max_remembered_ids
        chosen = len([record for record in records if "content" in record])
        if chosen and dedup.remembered() + chosen > limit:
            raise Refusal(
                "limit_reached",
                f"the router remembers {limit:,} ids already (limits.remembered_ids); "
                "room returns as they pass delivery.dedup_window",
            )
        if instance is not None:
            known = dedup.instances.get(instance_key(publisher, instance))
            if known is None and len(dedup.instances) >= MAX_INSTANCES:
                raise Refusal("limit_reached", f"{MAX_INSTANCES:,} publishers left without a goodbye lately")
            if known and len(known.receipts) >= MAX_RECEIPTS:
                raise Refusal("limit_reached", f"{MAX_RECEIPTS:,} receipts are unconfirmed; confirm them")
        self._room.take(len(records), size)


def require_own(shard: Shard, event: Record, instance: str | None) -> None:
    """Stored here, another shard's event would escape the order of its key, or the memory of its id."""
    pin = pin_of(event, instance)
    if pin is not None and (right := Shard(shard_of(pin, shard.shards), shard.shards)) != shard:
        raise Refusal(
            "wrong_shard",
            f"the {'key' if 'key' in event else 'id'} {pin!r} belongs to {show_shard(right)}, and this router is "
            f"shard {shard.shard}; send it there, or give the client the URLs of all shards",
            **right._asdict(),
        )


PUBLIC_FIELDS = ("id", "seq", "type", "key", "publisher", "published_at", "headers", "payload")


def write_again(ledger: Ledger, event: Record, now: Moment, *, also_for: str | None = None, why: str = "") -> None:
    """Copy a stored event to the end of the journal, for those who hold it and perhaps one id more.

    The copy names every holder because it replaces the event's file, from which repair reads them.
    """
    record: Record = {"op": "copy", "at": 0, "to": ledger.holders(event["seq"], event["type"])}
    if also_for is not None:
        record["to"].append(also_for)
        record["for"] = also_for
        record["why"] = why
        record["time"] = stamp(now.wall)
    if event.get("due", "") > stamp(now.wall):
        record["due"] = event["due"]
    ledger.record(record | {field: event[field] for field in PUBLIC_FIELDS}, now)


def _check_count(events: Sequence[Record]) -> None:
    if len(events) > MAX_BATCH:
        raise Refusal("too_large", f"batch has {len(events):,} events; the limit is {MAX_BATCH:,}")
