"""Telling a submission's new events from its resends, and making the receipts of both."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import chain, compress, pairwise, repeat
from typing import Any

from tardis.core import delays
from tardis.core.clock import ClockReading, stamp, unstamp
from tardis.core.dedup import Content
from tardis.core.events import NewEvents, count_each, pick
from tardis.core.ledger import Ledger
from tardis.core.remembered_ids import Original, id_digests
from tardis.core.submission import Submission, as_refusal, fan_out
from tardis.errors import Refusal
from tardis.records import EventOptions
from tardis_client.protocol import parse_time
from tardis_client.protocol.events import content_digests, expiry_of
from tardis_client.protocol.series import Columns

Receipt = dict[str, Any]
"""The answer to one event. With `more`, it also stands for that many after it, which have the next seqs."""

_PASSED = (
    "the event was not stored when it was first sent, as when the disk was full, and later ones of this publisher "
    "have been stored since; publish it again if it may follow them"
)


class Draft:
    """What is to become of each event of a submission: it is refused, it is a resend, or it is new.

    Making one changes nothing.
    """

    def __init__(self, ledger: Ledger, publishers: list[str], submission: Submission) -> None:
        self.refusals = dict(submission.refusals)
        self._dedup = ledger.dedup
        self._publishers = publishers
        self._submission = submission
        self._instance = submission.instance or ""
        self._known = ledger.dedup.instance(publishers[0], self._instance) if self._instance else None
        self._newest = self._known.newest() if self._known else 0
        self._originals: dict[int, Original] = {}
        self._repeats: dict[int, int] = {}  # index -> that of the same event, earlier in this submission
        self._firsts: dict[str, int] = {}  # chosen id -> index
        ids = submission.events.ids
        self._ids = [None if i in self.refusals else each for i, each in enumerate(ids)] if self.refusals else ids
        self._digests = id_digests(self._ids) if any(self._ids) else self._ids
        for index in self._maybe_resends():
            try:
                self._judge(index)
            except Refusal as refusal:
                self.refusals[index] = as_refusal(refusal)
        if any(submission.events.timers):
            self._check_timers(ledger)

    def new(self) -> list[int] | None:
        """The indexes of the events to store. None stands for all of them."""
        if not (self.refusals or self._originals or self._repeats):
            return None
        return sorted(set(range(len(self._submission))).difference(self.refusals, self._originals, self._repeats))

    def refuse_new(self, refusal: Refusal, indexes: Iterable[int] | None = None) -> None:
        """Refuse these of the new events, or all of them."""
        if indexes is None:
            indexes = range(len(self._submission)) if (new := self.new()) is None else new
        self.refusals |= dict.fromkeys(indexes, refusal)

    def with_chosen_id(self) -> list[int]:
        """The indexes of the new events whose publishers chose their ids."""
        if (new := self.new()) is None:
            return list(compress(range(len(self._ids)), self._ids))
        return [index for index in new if self._ids[index]]

    def events(self, ledger: Ledger, id_prefix: str, now: ClockReading) -> NewEvents:
        """The new events, numbered as if they were stored now."""
        new, instance = self.new(), self._instance
        events = self._submission.events
        events = events if new is None else Columns(*(pick(each, new) for each in events))
        types, payloads, ids, keys, headers, waits, ats, timers, expiries, groups, causes, counters = events
        seqs = list(range(ledger.last_seq + 1, ledger.last_seq + 1 + len(types)))
        counts = count_each(types)
        prefix, numbers = (instance, counters) if instance else (id_prefix, seqs)
        dues: list[str | None] = [None] * len(seqs)
        if any(waits) or any(ats):
            dues = list(map(_due, waits, ats, repeat(now.wall)))
        options = {}
        if any(timers) or any(expiries) or any(groups):
            each = map(_options, groups, timers, expiries, dues, repeat(now.wall))
            options = {seq: own for seq, own in zip(seqs, each, strict=True) if own}
        return NewEvents(
            seqs=seqs,
            ids=[each or f"{prefix}-{number}" for each, number in zip(ids, numbers, strict=True)],
            types=types,
            keys=keys,
            publishers=pick(self._publishers, new),
            headers=headers,
            payloads=payloads,
            dues=dues,
            counters=counters,
            contents=content_digests(types, keys, payloads) if instance or any(ids) else [0] * len(seqs),
            chosen=pick(self._digests, new),
            causes=causes,
            counts=counts,
            recipients=dict(zip(counts, map(ledger.routes.subscribers, counts), strict=True)),
            instance=instance if any(counters) else None,
            published_at=stamp(now.wall),
            options=options,
        )

    def receipts(self, stored: NewEvents) -> list[Receipt]:
        """The events' receipts. One may stand for several events of a series."""
        others = sorted({*self.refusals, *self._originals, *self._repeats})
        receipts = []
        for start, stop in pairwise([*self._submission.starts, len(self._submission)]):
            skipped = bisect_right(others, start - 1)
            if skipped == bisect_right(others, stop - 1):
                receipts.append(_receipt(stored, start - skipped, stop - start))
            else:
                each = [self._own_receipt(stored, others, index) for index in range(start, stop)]
                receipts += _joined(each, self._submission.events.types[start:stop])
        return receipts

    def resent_fan_out(self) -> int:
        """The recipients that the receipts of resends will name."""
        return sum(fan_out(original.subscribers) for original in self._originals.values())

    def not_resent(self) -> list[int] | None:
        """The indexes of the events that no earlier request has stored. None stands for all of them."""
        return sorted(set(range(len(self._submission))).difference(self._originals)) if self._originals else None

    def _own_receipt(self, stored: NewEvents, others: list[int], index: int) -> Receipt:
        if index in self.refusals:
            return self.refusals[index].body()
        if index in self._repeats:
            first = self._own_receipt(stored, others, self._repeats[index])
            return first if "error" in first else first | {"duplicate": True}
        if original := self._originals.get(index):
            event_id = self._ids[index] or f"{self._instance}-{self._submission.events.counters[index]}"
            return {"id": event_id, "seq": original.seq, "duplicate": True, "subscribers": original.subscribers}
        return _receipt(stored, index - bisect_right(others, index), 1)

    def _maybe_resends(self) -> list[int]:
        """The indexes of the events that `_judge` must look at. Mostly there are none."""
        counters, chosen, found = self._submission.events.counters, list(filter(None, self._ids)), set[int]()
        is_overtaken = self._instance and len(chosen) < len(counters) and self._dedup.may_be_overtaken(self._instance)
        first = next((n for index, n in enumerate(counters) if n and index not in self.refusals), None)
        if is_overtaken or len(set(chosen)) < len(chosen) or (first and first <= self._newest):
            found.update(range(len(counters)))
        elif chosen:
            found = self._dedup.maybe_known(self._ids, self._digests)
        return sorted(found.difference(self.refusals))

    def _judge(self, index: int) -> None:
        """Note if the event is a resend, or raise if it can be neither that nor new."""
        event_id, counter, content = self._ids[index], self._submission.events.counters[index], self._content(index)
        is_passed = counter is not None and counter <= self._newest
        if event_id is None:
            original = self._known.find(counter) if self._known and is_passed else None
            if self._instance and original is None:
                original = self._dedup.find_overtaker(f"{self._instance}-{counter}", content)
        elif event_id in self._firsts:
            _require_same(event_id, self._content(self._firsts[event_id]) == content)
            self._repeats[index] = self._firsts[event_id]
            return
        elif original := self._dedup.find_chosen(self._publishers[index], event_id, content):
            _require_same(event_id, content.is_that_of(original))
        elif self._known and is_passed and (counted := self._known.original(counter)) and content.is_that_of(counted):
            original = counted  # Its id has left the window, but its receipt was never confirmed.
        if original:
            self._originals[index] = original
        elif is_passed:
            raise Refusal("stale_resend", _PASSED)
        elif event_id:
            self._firsts[event_id] = index

    def _check_timers(self, ledger: Ledger) -> None:
        """Refuse the new events that would replace a timer whose type the publisher may not publish."""
        events, new = self._submission.events, self.new()
        for index in range(len(self._submission)) if new is None else new:
            try:
                if name := events.timers[index]:
                    delays.require_right_to_replace(ledger, name, events.keys[index], self._submission.permit)
            except Refusal as refusal:
                self.refusals[index] = as_refusal(refusal)

    def _content(self, index: int) -> Content:
        events = self._submission.events
        return Content(events.types[index], events.keys[index], events.payloads[index])


def _require_same(event_id: str, is_same: bool) -> None:
    if not is_same:
        raise Refusal("id_conflict", f"id {event_id!r} was used for an event with another type, key or payload")


def _due(delay: float | None, at: str | None, wall: float) -> str | None:
    due = wall + (delay or 0) if at is None else parse_time("at", at)
    return stamp(due) if due > wall else None


def _options(group: str | None, timer: str | None, expires: object, due: str | None, wall: float) -> EventOptions:
    options: EventOptions = {}
    if group:
        options["group"] = group
    if timer:
        options["timer"] = timer
    if expires:
        options["expires"] = stamp(expiry_of(expires, unstamp(due) if due else wall))
    return options


def _receipt(stored: NewEvents, first: int, count: int) -> Receipt:
    subscribers = stored.recipients[stored.types[first]]
    receipt = {"id": stored.ids[first], "seq": stored.seqs[first], "duplicate": False, "subscribers": subscribers}
    if count > 1:
        receipt["more"] = count - 1
        recipients = {each: stored.recipients[each] for each in dict.fromkeys(stored.types[first : first + count])}
        if others := {event_type: names for event_type, names in recipients.items() if names != subscribers}:
            receipt["more_subscribers"] = others
    return receipt


def _joined(receipts: list[Receipt], types: list[str]) -> list[Receipt]:
    """Make one receipt of those in a row that differ only as a series' do. Apart, each would name every subscriber."""
    joined: list[Receipt] = []
    by_type: dict[str, list[str]] = {}
    for receipt, event_type in zip(receipts, types, strict=True):
        last, subscribers = joined[-1] if joined else {}, receipt.get("subscribers", [])
        next_one = last.get("duplicate"), last.get("seq", -1) + last.get("more", 0) + 1
        follows = (receipt.get("duplicate"), receipt.get("seq")) == next_one
        if follows and by_type.setdefault(event_type, subscribers) == subscribers:
            last["more"] = last.get("more", 0) + 1
            if subscribers != last["subscribers"]:
                last.setdefault("more_subscribers", {})[event_type] = subscribers
        else:
            joined.append(receipt)
            by_type = {} if "error" in receipt else {event_type: subscribers}
    return joined


def seqs_in(receipts: Iterable[Receipt]) -> list[int]:
    """The seqs of the events that these receipts stand for."""
    stored = (receipt for receipt in receipts if "seq" in receipt)
    return list(chain.from_iterable(range(each["seq"], each["seq"] + 1 + each.get("more", 0)) for each in stored))
