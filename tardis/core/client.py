"""A client id and its subscriptions: what lasts of a service when all its nodes are gone."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Self, cast

from tardis import records
from tardis.core.clock import ClockReading, unstamp
from tardis.core.delayed import DelayedEvents
from tardis.core.event_table import EventTable
from tardis.core.events import Reference, references_in
from tardis.core.history import CatchUp, PastEvent, Span
from tardis.core.options import Options
from tardis.core.queue.backlog import Backlog
from tardis.core.queue.leases import Lease
from tardis.core.queue.rules import WHOLE_ID, Rules
from tardis.core.schedules import Schedule
from tardis.pointers import Pointer
from tardis.records import EventOptions, Json
from tardis_client.protocol import Shard
from tardis_client.protocol.schedules import Timing

SHOWN_TYPES = 100
"""How many of the types that an id publishes, or receives, are counted one by one."""


class Subscription(NamedTuple):
    """One pattern of a client id. It lasts until it is unsubscribed, whether or not a node declares it."""

    since: str | None
    """The time from which it caught up, if it did."""
    made_at: str
    options: Options

    def as_record(self) -> records.Subscription:
        fields = {"since": self.since, "max_attempts": None, "made_at": self.made_at}
        return cast(records.Subscription, fields | self.options.as_record())

    @classmethod
    def from_record(cls, record: records.Subscription) -> Self:
        return cls(record["since"], record["made_at"], Options().changed(record))


@dataclass
class Counts:
    """What a client id has done since it was made."""

    published: int = 0
    delivered: int = 0
    acked: int = 0
    failed: int = 0
    expired: int = 0
    types: dict[str, int] = field(default_factory=dict)
    """How many it has published of each type."""
    received: dict[str, int] = field(default_factory=dict)

    def note_published(self, by_type: Mapping[str, int]) -> None:
        self.published += sum(by_type.values())
        _count_types(self.types, by_type)


class ClientId:
    """A service as the router knows it: its subscriptions, its backlog, and the history that it has been given."""

    def __init__(self, name: str, events: EventTable, delayed: DelayedEvents, shard: Shard | None) -> None:
        self.name = name
        self.made_at = 0
        """The journal position at which it was made. An older record that names it means an id since removed."""
        self.subscriptions: dict[str, Subscription] = {}
        self.options = Options()
        """The limits of the whole id."""
        self.timings: dict[str, Timing] = {}
        """Those of its subscriptions that are schedules, by the type of their ticks."""
        self.schedules: dict[str, Schedule] = {}
        self.acked_ticks: dict[str, tuple[int, str]] = {}
        """For each schedule, the seq of the last tick that was acked, and when."""
        self.paused: frozenset[str] = frozenset()
        self.counts = Counts()
        self.catch_ups: list[CatchUp] = []
        """Its unfinished catch-ups and replays. They go one at a time, so each knows what those before it gave."""
        self.caught_up: list[Span] = []
        """What catch-ups and replays have given, which no event's own record says."""
        self.backlog = Backlog(name, events, delayed)
        self._shard = shard

    @property
    def is_catching_up_now(self) -> bool:
        """Whether a new subscription's catch-up is running, and not waiting for a replay or the disk."""
        return bool(self.catch_ups) and not (self.catch_ups[0].replay or self.catch_ups[0].stalled)

    def has_had(self, event: PastEvent) -> bool:
        if event.position > self.made_at and self.name in event.given_to:
            return True
        return any(span.covers(event) for span in self.caught_up)

    def subscribe(self, subscriptions: Mapping[str, Subscription]) -> None:
        self.subscriptions |= subscriptions
        self._apply_options()

    def set_limits(self, options: Options) -> None:
        self.options = options
        self._apply_options()

    def take_share(self, shard: Shard | None) -> None:
        """Enforce this shard's share of the limits."""
        self._shard = shard
        self._apply_options()

    def set_schedule(self, record: records.Schedule) -> None:
        self.schedules[record["type"]] = Schedule.from_record(record)

    def unsubscribe(self, patterns: Collection[str]) -> None:
        for pattern in patterns:
            self.subscriptions.pop(pattern, None)
        for catch_up in self.catch_ups:
            self.caught_up += catch_up.drop_patterns(patterns)
        self._hold_new_events()
        self._apply_options()

    def pause(self, patterns: Iterable[str]) -> None:
        """Make these the paused patterns, in place of those that were."""
        self.paused = frozenset(patterns)
        self._apply_options()

    def clear(self) -> None:
        self.backlog.clear()
        self.catch_ups.clear()

    def lease(self, seqs: list[int], lease: Lease) -> None:
        if seqs := self.backlog.pending_among(seqs):
            self.backlog.lease(seqs, lease)
            self.counts.delivered += len(seqs)

    def release(self, seqs: list[int], split: int | None) -> None:
        self.counts.delivered -= self.backlog.release(seqs, split)

    def expire(self, seqs: list[int]) -> None:
        self.counts.expired += self.backlog.expire(seqs)

    def ack(self, seqs: list[int], time: str, *, late: bool) -> None:
        """Finish events. An ack is `late` if its lease had ended; a newer lease on the event then runs its course."""
        if not late:
            self.backlog.end_leases(seqs)
        for event_type, schedule in self.schedules.items():
            if schedule.last and (seq := schedule.last["seq"]) in self.backlog and seq in seqs:
                self.acked_ticks[event_type] = seq, time
        self.counts.acked += self.backlog.finish(seqs)

    def fail(self, record: records.Fail, pointer: Pointer, now: ClockReading) -> None:
        seq = record["seq"]
        self.backlog.end_leases([seq])
        if self.backlog.is_pending(seq):
            attempts = self.backlog.attempts_at(seq)._replace(
                made=record["attempt"],
                failures=record["failures"],
                losses=record["losses"],
                suspects=record["suspects"],
                ended=unstamp(record["time"]),
                wait=record["wait"],
            )
            if "split" in record:
                self.backlog.offers.limit_batches([(seq, record["split"])])
            self.backlog.fail(seq, attempts.with_note(record["grant"], pointer), now, dead=record["dead"])
            self.counts.failed += 1

    def receive(
        self,
        seqs: list[int],
        types: list[str],
        keys: list[str | None],
        options: Mapping[int, EventOptions],
        by_type: Mapping[str, int],
    ) -> None:
        """Take new events, of which there are so many of each type."""
        self.backlog.add(seqs, types, keys, options)
        _count_types(self.counts.received, by_type)

    def receive_due(self, events: Iterable[Reference], time: str, last_seq: int) -> None:
        for event in events:
            if event.seq not in self.backlog:
                self.backlog.add_due(event, time, last_seq)
                _count_types(self.counts.received, {event.type: 1})

    def receive_late(self, events: Iterable[Reference], time: str | None) -> None:
        for event in events:
            if event.seq not in self.backlog:
                self.backlog.add_late(event, time)
                _count_types(self.counts.received, {event.type: 1})

    def add_catch_up(self, catch_up: CatchUp) -> None:
        self.catch_ups.append(catch_up)
        self._hold_new_events()

    def catch_up(self, step: records.CatchUpStep) -> None:
        """Apply one step of a catch-up. If damage has taken the step before, the cursor stays where it was."""
        self.receive_late(references_in(step), step["time"])
        running = next((each for each in self.catch_ups if each.end == step["end"]), None)
        if running and running.cursor >= step["from"]:
            expired = step.get("expired", 0)
            self.counts.expired += 0 if running.replay else expired - running.expired
            running.advance(step["cursor"], step["added"], expired, stalled="stalled" in step)
            if running.cursor >= running.end:
                self.catch_ups.remove(running)
                self.caught_up += running.spans
            self._hold_new_events()

    def forget_history(self, before: int) -> None:
        """Forget what catch-ups gave from before this position, at which the journal now begins."""
        self.caught_up = [span for span in self.caught_up if span.end > before]

    def subscription_records(self) -> Json:
        return {pattern: each.as_record() for pattern, each in self.subscriptions.items()}

    def roster_entry(self) -> Json:
        """Its subscriptions, and under the empty pattern, its own limits if it has any."""
        limits = self.options.as_record()
        return self.subscription_records() | ({WHOLE_ID: limits} if limits else {})

    def as_record(self) -> Json:
        """The id's own record in a checkpoint. Those of its backlog follow it."""
        return {
            "op": "client",
            "client": self.name,
            "made_at": self.made_at,
            "subscriptions": self.subscription_records(),
            "counts": vars(self.counts) | {"types": self.counts.types.copy(), "received": self.counts.received.copy()},
            "options": self.options.as_record(),
            "rates": self.backlog.offers.limits.as_record(),
            "schedules": [each.as_record(self.name, event_type) for event_type, each in self.schedules.items()],
            "acked_ticks": dict(self.acked_ticks),
            "paused": sorted(self.paused),
            "catch_ups": [catch_up.as_record() for catch_up in self.catch_ups],
            "caught_up": [span.as_record() for span in self.caught_up],
        }

    def restore(self, record: Json) -> None:
        """Take in what `as_record` gave, but for the subscriptions and catch-ups, which the ledger must know of."""
        self.made_at = record["made_at"]
        self.options = Options().changed(record.get("options", {}))
        self.pause(record["paused"])
        self.backlog.offers.limits.restore(record.get("rates", {}))
        for schedule in record.get("schedules", ()):
            self.set_schedule(schedule)
        self.acked_ticks = {each: (seq, time) for each, (seq, time) in record.get("acked_ticks", {}).items()}
        self.counts = Counts(**record["counts"])
        self.caught_up = [Span(**span) for span in record["caught_up"]]

    def _apply_options(self) -> None:
        options = {pattern: each.options for pattern, each in self.subscriptions.items()}
        self.backlog.set_rules(options, self.paused, Rules(options, self.options, self._shard))
        self.timings = {pattern: each.schedule for pattern, each in options.items() if each.schedule}
        for table in (self.schedules, self.acked_ticks):
            for ended in table.keys() - self.timings.keys():
                del table[ended]

    def _hold_new_events(self) -> None:
        spans = [span for catch_up in self.catch_ups if not catch_up.replay for span in catch_up.spans]
        patterns = frozenset(pattern for span in spans for pattern in span.patterns)
        self.backlog.hold_new_events(patterns, everything=self.is_catching_up_now)


def _count_types(counts: dict[str, int], more: Mapping[str, int]) -> None:
    for event_type, count in more.items():
        if event_type in counts or len(counts) < SHOWN_TYPES:
            counts[event_type] = counts.get(event_type, 0) + count
