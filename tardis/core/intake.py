"""Publishing: whether there is room for new events, and recording them."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from tardis.core.dedup import instance_key
from tardis.core.drafts import Draft, Permit, Receipt
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.errors import Refusal
from tardis.place import Record
from tardis_client.protocol import MAX_BATCH, Invalid
from tardis_client.runs import count_events, spell_out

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
        """Each event stands alone: in place of its receipt it may get an error. There may be runs among them."""
        count = count_in(events)
        with suppress(Refusal):  # Nearly always all are fine, and together they cost far less.
            return self._publish([publisher] * len(events), instance, events, count, permit, now)
        receipts = []
        for event in spell_out(events):
            try:
                receipts += self._publish([publisher], instance, [event], 1, permit, now)
            except Refusal as refusal:
                receipts.append(refusal.body())
        return receipts

    def publish_all(
        self, publishers: Sequence[str], instance: str | None, events: Sequence[Record], permit: Permit, now: Moment
    ) -> list[Receipt]:
        """All of the events are stored, or none."""
        return self._publish(publishers, instance, events, count_in(events), permit, now)

    def confirm(
        self, publisher: str, instance: str, through: int, unsure: list[int], now: Moment, *, last: bool
    ) -> None:
        instance = instance_key(publisher, instance)
        known = self._ledger.dedup.instances.get(instance)
        if known and (through > known.confirmed or last or any(n in known.receipts for n in unsure)):
            record = {"op": "confirm", "instance": instance, "through": through, "unsure": unsure}
            self._ledger.record({**record, "last": last}, now)

    def _publish(
        self,
        publishers: Sequence[str],
        instance: str | None,
        events: Sequence[Record],
        count: int,
        permit: Permit,
        now: Moment,
    ) -> list[Receipt]:
        draft = Draft(self._ledger, self._id_prefix, instance, permit, now)
        try:
            for publisher, event in zip(publishers, events, strict=True):
                draft.add(publisher, event)
        except (Invalid, Refusal) as error:
            message = f"event {draft.events_added}: {error}" if count > 1 else str(error)
            raise Refusal(error.code, message, **error.details if isinstance(error, Refusal) else {}) from None
        if draft.runs:
            self._admit(publishers[0], instance, draft)
            for publisher in dict.fromkeys(publishers):
                self._ledger.admit_client(publisher, now)
            self._ledger.record_events(draft.runs)
        return draft.receipts

    def _admit(self, publisher: str, instance: str | None, draft: Draft) -> None:
        dedup, limit, chosen = self._ledger.dedup, self._ledger.policy.max_remembered_ids, len(draft.chosen)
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
        self._room.take(draft.seq - self._ledger.last_seq, draft.size)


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


def count_in(events: Sequence[Record]) -> int:
    try:
        count = count_events(events)
    except Invalid as error:
        raise Refusal(error.code, str(error)) from None
    if count > MAX_BATCH:
        raise Refusal("too_large", f"batch has {count:,} events; the limit is {MAX_BATCH:,}")
    return count
