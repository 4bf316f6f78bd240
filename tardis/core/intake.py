"""Publishing: which events are new, which are resends, and which are refused."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tardis.core.dedup import ANY_CONTENT, Original, content_digest, instance_key
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.errors import Refusal
from tardis.place import Record
from tardis_client.protocol import MAX_BATCH, Invalid, check_event, parse_time

Receipt = dict[str, Any]
Permit = Callable[[str], None]
"""Raises a refusal unless the publisher may publish this type."""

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

    def check(self, size: int = 1, files: int = 1) -> Refusal | None:
        if self.refusal:
            return self.refusal
        if size > self.size:
            return Refusal("storage_full", "the router's disk is nearly full (storage.min_free); make room")
        if self.file_size and files > self.files:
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
        receipts = []
        for event in events:
            try:
                size = self._check(event, permit)
                original = self._find_original(publisher, instance, event)
                if original is None:
                    self._admit(publisher, instance, [event], size)
                receipts.append(self._store(publisher, instance, event, original, now))
            except Refusal as refusal:
                receipts.append(refusal.body())
        return receipts

    def publish_all(
        self,
        publishers: Sequence[str],
        instance: str | None,
        events: Sequence[Record],
        permit: Permit,
        now: Moment,
    ) -> list[Receipt]:
        """All of the events are stored, or none."""
        _check_count(events)
        new, size = [], 0
        chosen: dict[str, Record] = {}
        for index, event in enumerate(events):
            try:
                event_size = self._check(event, permit)
                first = chosen.setdefault(event["id"], event) if "id" in event else event
                if (first["type"], first["payload"]) != (event["type"], event["payload"]):
                    raise _conflict(event["id"])
                if self._find_original(publishers[index], instance, event) is None and first is event:
                    new.append(event)
                    size += event_size
            except Refusal as refusal:
                where = f"event {index}: " if len(events) > 1 else ""
                raise Refusal(refusal.code, where + refusal.message) from None
        if new:
            self._admit(publishers[0], instance, new, size)
        for publisher in dict.fromkeys(publishers):
            self._ledger.admit_client(publisher, now)
        return [
            self._store(publisher, instance, event, self._find_original(publisher, instance, event), now)
            for publisher, event in zip(publishers, events, strict=True)
        ]

    def confirm(
        self, publisher: str, instance: str, through: int, unsure: list[int], now: Moment, *, last: bool
    ) -> None:
        instance = instance_key(publisher, instance)
        known = self._ledger.dedup.instances.get(instance)
        if known and (through > known.confirmed or last or any(n in known.receipts for n in unsure)):
            record = {"op": "confirm", "instance": instance, "through": through, "unsure": unsure}
            self._ledger.record({**record, "last": last}, now)

    def _check(self, event: Record, permit: Permit) -> int:
        try:
            size = check_event(event, self._ledger.policy.max_payload)
        except Invalid as error:
            raise Refusal(error.code, str(error)) from None
        permit(event["type"])
        return size

    def _find_original(self, publisher: str, instance: str | None, event: Record) -> Original | None:
        dedup = self._ledger.dedup
        if "id" in event:
            original = dedup.find_chosen(publisher, event["id"])
            if original and original.content not in (ANY_CONTENT, _content(event)):
                raise _conflict(event["id"])
            return original
        if instance is None:
            return None
        counter = event.get("n")
        if type(counter) is not int or not 0 < counter < 2**53:
            raise Refusal("invalid", "an event without an id needs a counter, n, from 1 to 2**53")
        instance = instance_key(publisher, instance)
        known = dedup.instances.get(instance)
        if known is None:
            return None
        if counter <= known.confirmed:
            raise Refusal("stale_resend", f"the answer to event {counter} was confirmed already")
        return dedup.find_counted(instance, counter)

    def _admit(self, publisher: str, instance: str | None, events: list[Record], size: int) -> None:
        dedup, limit = self._ledger.dedup, self._ledger.policy.max_remembered_ids
        chosen = sum("id" in event for event in events)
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
        self._room.take(len(events), size)

    def _store(
        self, publisher: str, instance: str | None, event: Record, original: Original | None, now: Moment
    ) -> Receipt:
        seq = self._ledger.last_seq + 1
        if "id" in event:
            event_id = event["id"]
        else:
            event_id = f"{self._id_prefix}-{seq}" if instance is None else f"{instance}-{event['n']}"
        if original:
            return {
                "id": event_id,
                "seq": original.seq,
                "duplicate": True,
                "subscribers": original.subscribers,
            }

        to = self._ledger.routes.subscribers(event["type"])
        record: Record = {"op": "event", "at": 0, "to": to}
        if "id" in event:
            record["content"] = _content(event)
        elif instance is not None:
            record["n"] = event["n"]
        if "delay" in event or "at" in event:
            due = now.wall + event["delay"] if "delay" in event else parse_time("at", event["at"])
            if due > now.wall:
                record["due"] = stamp(due)
        # From `id` on, the record is what nodes are sent, byte for byte.
        record["id"] = event_id
        record["seq"] = seq
        record["type"] = event["type"]
        record["key"] = event.get("key")
        record["publisher"] = publisher
        record["published_at"] = stamp(now.wall)
        record["headers"] = event.get("headers", {})
        record["payload"] = event["payload"]
        self._ledger.record(record, now)
        return {"id": event_id, "seq": seq, "duplicate": False, "subscribers": to}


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


def _content(event: Record) -> int:
    return content_digest(event["type"], event["payload"])


def _conflict(event_id: str) -> Refusal:
    return Refusal("id_conflict", f"id {event_id!r} was used for an event with another type or payload")


def _check_count(events: Sequence[Record]) -> None:
    if len(events) > MAX_BATCH:
        raise Refusal("too_large", f"batch has {len(events):,} events; the limit is {MAX_BATCH:,}")
