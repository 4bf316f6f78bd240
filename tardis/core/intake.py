"""Publishing: admitting checked events within the limits, and recording them."""

from collections.abc import Sequence

from tardis import records
from tardis.core import delays
from tardis.core.clock import ClockReading, stamp
from tardis.core.dedup import instance_key
from tardis.core.draft import Draft, Receipt
from tardis.core.events import NewEvents, count_each, pick
from tardis.core.ledger import Ledger
from tardis.core.quota import DiskQuota
from tardis.core.submission import MAX_FAN_OUT, Submission, as_refusal, fan_out, names_size
from tardis.errors import Refusal

MAX_RECEIPTS = 100_000
"""Receipts that one instance of the library may leave unconfirmed."""
MAX_INSTANCES = 200_000


class Intake:
    """Checks the events that are published, and records those that are new.

    A refusal from here always comes before the journal is touched, so it means "not stored".
    """

    def __init__(self, ledger: Ledger, quota: DiskQuota, id_prefix: str) -> None:
        self._ledger = ledger
        self._quota = quota
        self._id_prefix = id_prefix

    def check_some(self, submission: Submission) -> None:
        """Check the next few events. A caller that must not be held up does this until all are checked."""
        submission.check_some(self._ledger.policy.max_payload, self._ledger.shard)

    def publish(
        self, publishers: Sequence[str], submission: Submission, now: ClockReading, *, atomic: bool
    ) -> list[Receipt]:
        """Record the new events. A refused one has an error in place of its receipt, or if `atomic`, refuses all."""
        if not submission:
            return []
        while not submission.is_checked:
            self.check_some(submission)
        draft = Draft(self._ledger, list(publishers), submission)
        if atomic and draft.refusals:
            index, refusal = min(draft.refusals.items())
            where = f"event {index}: " if len(submission) > 1 else ""
            raise Refusal(refusal.code, where + refusal.message, **refusal.details)
        self._limit_ids(draft, atomic)
        events = draft.events(self._ledger, self._id_prefix, now)
        if atomic and len(submission) > 1:
            self._limit_fan_out(submission, draft)
        if events.seqs:
            try:
                self._admit(events, sum(pick(submission.sizes, draft.new())), now)
            except Refusal as refusal:
                if atomic:
                    raise
                draft.refuse_new(as_refusal(refusal))
            else:
                replaced = delays.replaced_by(self._ledger, events)
                self._ledger.record_events(events)
                if replaced:
                    self._ledger.record({**delays.cancel_record(replaced, now), "replaced": True}, now)
        return draft.receipts(events)

    def earlier_cancel(self, publisher: str, instance: str, counter: int) -> bool | None:
        """If the library's `cancel` with this counter is a resend, what it was answered the first time."""
        known = self._ledger.dedup.instance(publisher, instance)
        if known is None or counter > known.newest():
            self._limit_receipts(publisher, instance)
            return None
        if (original := known.find(counter)) is None:
            raise Refusal("stale_resend", "the cancel was not stored when it was first sent, and later calls have been")
        return original.seq > 0

    def cancel(self, seqs: list[int], now: ClockReading, numbered: tuple[str, str, int] | None = None) -> bool:
        """Withdraw delayed events, and say whether any was still waiting.

        The library's request is `numbered` by its client id, instance and counter.
        """
        was_waiting = bool(self._ledger.delayed.still_waiting(seqs))
        record = delays.cancel_record(seqs, now)
        if numbered:
            record["instance"], record["n"] = instance_key(*numbered[:2]), numbered[2]
        if seqs or numbered:
            self._ledger.record(record, now)
        return was_waiting

    def confirm(
        self, publisher: str, instance: str, through: int, unsure: Sequence[int], now: ClockReading, *, last: bool
    ) -> None:
        """Note that a publisher has seen its receipts up to a counter, so that they can be forgotten."""
        known = self._ledger.dedup.instance(publisher, instance)
        unsure = [counter for counter in unsure if counter in known.receipts] if known else []
        if known and (through > known.confirmed or last or unsure):
            key = instance_key(publisher, instance)
            self._ledger.record(
                {"op": "confirm", "instance": key, "through": through, "unsure": unsure, "last": last}, now
            )

    def _limit_ids(self, draft: Draft, atomic: bool) -> None:
        """Refuse the events whose chosen ids there is no room to remember."""
        limit = self._ledger.policy.max_remembered_ids
        if too_many := draft.with_chosen_id()[max(0, limit - self._ledger.dedup.remembered()) :]:
            refusal = Refusal(
                "limit_reached",
                f"the router remembers {limit:,} ids already (limits.remembered_ids); "
                "room returns as they pass delivery.dedup_window",
            )
            if atomic:
                raise refusal
            draft.refuse_new(refusal, too_many)

    def _limit_fan_out(self, submission: Submission, draft: Draft) -> None:
        """Resends count too, since their receipts name the recipients."""
        types = pick(submission.events.types, draft.not_resent())
        total = sum(fan_out(self._ledger.routes.subscribers(each)) * n for each, n in count_each(types).items())
        if (total := total + draft.resent_fan_out()) > MAX_FAN_OUT:
            raise Refusal(
                "too_large",
                f"the batch's fan-out, its {len(submission):,} events times their recipients, is {total:,}; "
                f"the limit is {MAX_FAN_OUT:,}, so publish it in smaller batches",
            )

    def _limit_receipts(self, publisher: str, instance: str) -> None:
        known = self._ledger.dedup.instance(publisher, instance)
        if known is None and self._ledger.dedup.count_instances() >= MAX_INSTANCES:
            raise Refusal("limit_reached", f"{MAX_INSTANCES:,} publishers left without a goodbye lately")
        if known and len(known.receipts) >= MAX_RECEIPTS:
            raise Refusal("limit_reached", f"{MAX_RECEIPTS:,} receipts are unconfirmed; confirm them")

    def _admit(self, events: NewEvents, size: int, now: ClockReading) -> None:
        """Raise unless there is room for the events, whose payloads and headers have this size."""
        count = len(events.seqs)
        if events.instance is not None:
            self._limit_receipts(events.publishers[0], events.instance)
        audiences = [(events.recipients[each], number) for each, number in events.counts.items()]
        self._quota.take(count, size + sum(names_size(names) * number for names, number in audiences))
        for publisher in dict.fromkeys(events.publishers):
            self._ledger.admit_client(publisher, now)


def write_again(ledger: Ledger, event: records.StoredEvent, now: ClockReading) -> None:
    """Copy a stored event to the end of the journal.

    The copy names every holder because it replaces the event's file, from which repair reads them.
    """
    to, due = ledger.holders(event["seq"], event["type"]), ledger.delayed.due_at(event["seq"])
    delay: records.CopyOptions = {} if due is None else {"due": stamp(due)}
    copy: records.Copy = {"op": "copy", "at": 0, "to": to, **delay, **records.public_fields(event)}
    ledger.record(copy, now)
