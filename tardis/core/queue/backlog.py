"""One client id's unfinished events, and the state that each is in."""

import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, compress, filterfalse, islice
from typing import Any, Literal, NamedTuple

from tardis.core.clock import ClockReading, unstamp
from tardis.core.columns import ROWS, columns_of, cut, slices
from tardis.core.delayed import DelayedEvents
from tardis.core.event_table import EventTable
from tardis.core.events import Reference
from tardis.core.queue.attempts import Attempts
from tardis.core.queue.dump import Dump
from tardis.core.queue.expiries import Expiries
from tardis.core.queue.groups import NO_GROUP
from tardis.core.queue.held import HeldEvents
from tardis.core.queue.keys import KeyLines
from tardis.core.queue.leases import Lease, LeaseTable
from tardis.core.queue.limits import Wait
from tardis.core.queue.matcher import Matcher, PatternSet
from tardis.core.queue.offers import Offers, Tables
from tardis.core.queue.rules import Rule, Rules
from tardis.core.seq_table import SeqTable
from tardis.core.timers import Timers
from tardis.pointers import Pointer
from tardis.records import Action, EventOptions, Json

DeliveryState = Literal["waiting", "blocked", "paused", "catching_up", "delayed", "in_flight", "backing_off", "dead"]


class Sizes(NamedTuple):
    pending: int
    """It includes the next three, but not the dead letters."""
    in_flight: int
    delayed: int
    backing_off: int
    dead: int
    blocked_keys: int
    failing: int
    """The pending events that have had a failed attempt, whatever their state now."""

    @property
    def due(self) -> int:
        return self.pending - self.delayed


class Backlog:
    """A client id's pending events and dead letters. Only its methods change an event's delivery state.

    `add` is the way in and `finish` the way out. `state_of` says what an event is waiting for, and `offers`
    picks among those that wait for nothing else. Each event here holds its entry in the `EventTable` once.

    A delayed event is the router's until it is due. It is shown and counted as pending for the ids that will get it,
    and it enters a backlog early only if an operator acts on it there.

    A lease can outlive its event's place here (a late ack, a discard). The event then keeps its key
    until that lease ends, because the node is still running it.
    """

    def __init__(self, client_id: str, events: EventTable, delayed: DelayedEvents) -> None:
        self._client_id = client_id
        self._events = events
        self._delayed = delayed
        self._pending = SeqTable[str](list, ordered=True)  # seq -> type, in the order in which they joined the line
        self._dead: dict[int, str] = {}
        self._keys: dict[int, str] = {}
        self._lines = KeyLines()
        self._leases = LeaseTable()
        self._backing_off: Timers[int] = Timers()  # on the steady clock
        self._added_at: dict[int, str] = {}  # for those that came later than they were published
        self._held = HeldEvents()
        self._attempts: dict[int, bytes] = {}
        self._dead_with_attempts = 0
        self._blocking: dict[int, None] = {}  # those that have failed and hold up others of their key
        self._groups = SeqTable[str](list, ordered=False)
        self._expiries = Expiries()
        self._timeouts: Timers[int] = Timers()  # of pulled leases, on the steady clock
        self._by_type: Counter[str] | None = None  # The pending events are counted only where limits hold some back.
        # Every reason for which a pending event is not offered, but for a pause. The first that holds is its state.
        self._reasons: dict[DeliveryState, Mapping[int, object]] = {
            "in_flight": self._leases.by_seq,
            "backing_off": self._backing_off.due,
            "catching_up": self._held.ranks,
            "blocked": self._lines.ahead,
        }
        reasons = tuple(self._reasons.values())
        tables = self._attempts, self._added_at, self._groups, self.leases, self._lines, self._expiries
        self.offers = Offers(Tables(self._pending, reasons, *tables))

    # What it holds

    def __contains__(self, seq: int) -> bool:
        """Whether the id holds the event, which it does not while that is delayed."""
        return seq in self._pending or seq in self._dead

    def is_pending(self, seq: int) -> bool:
        """Whether it is held, and no dead letter."""
        return seq in self._pending

    def state_of(self, seq: int) -> DeliveryState | None:
        """The event's delivery state, or None if the id has finished it or is not to get it."""
        event_type = self._pending.get(seq)
        if event_type is None:
            return "dead" if seq in self._dead else "delayed" if self._is_delayed(seq) else None
        for state, table in self._reasons.items():
            if seq in table:
                return state
        return "paused" if self.offers.matcher.is_paused(event_type) else "waiting"

    def sizes(self) -> Sizes:
        delayed = self._delayed.count_for(self._client_id)
        return Sizes(
            pending=len(self._pending) + delayed,
            in_flight=len(self.leases),
            delayed=delayed,
            backing_off=len(self._backing_off.due),
            dead=len(self._dead),
            blocked_keys=len(self._blocking),
            failing=len(self._attempts) - self._dead_with_attempts,
        )

    def pending(self) -> list[int]:
        """In the order of the line, and then the delayed ones."""
        return [*self._pending, *self._delayed.seqs_for(self._client_id)]

    def dead(self) -> list[int]:
        return list(self._dead)

    def failed(self) -> list[int]:
        """The events that have had a failed attempt."""
        return list(self._attempts)

    def blocking(self, most: int) -> list[int]:
        """Events that have failed and hold up others of their key."""
        return list(islice(self._blocking, most))

    def pending_among(self, seqs: Sequence[int]) -> list[int]:
        return list(compress(seqs, self._pending.get_many(seqs)))

    def matched_only_by(self, patterns: Collection[str]) -> Iterator[list[int]]:
        """The events that no subscription but these matches now, looking at a few thousand for each list."""
        among, matcher = frozenset(patterns), self.offers.matcher
        delayed = self._delayed.seqs_for(self._client_id)
        delayed_rows = ((seqs, [self._delayed.type_of(seq) or "" for seq in seqs]) for seqs in cut(delayed, ROWS))
        parts: list[Iterable[tuple[Sequence[int], Iterable[str]]]]
        parts = [self._pending.copy(), slices(columns_of(self._dead)), delayed_rows]
        for seqs, types in chain.from_iterable(parts):
            matched = {each for each in set(types) if matcher.subscriptions_for(each) <= among}
            yield list(compress(seqs, map(matched.__contains__, types)))

    def oldest_due(self) -> int | None:
        return next(iter(self._pending), None)

    def oldest_types(self, most: int) -> Counter[str | None]:
        """The types of the first so many due events."""
        return Counter(self._pending.get_many(list(islice(self._pending, most))))

    def type_of(self, seq: int) -> str | None:
        return self._pending.get(seq) or self._dead.get(seq) or self._delayed.type_of(seq)

    def key_of(self, seq: int) -> str | None:
        return self._keys.get(seq) or self._delayed.key_of(seq)

    def expires_at(self, seq: int) -> float | None:
        """When a pending event expires, on the wall clock."""
        return self._expiries.times.get(seq)

    def expiring_among(self, seqs: Iterable[int]) -> dict[int, float]:
        times = self._expiries.times
        return {seq: times[seq] for seq in seqs if seq in times} if times else {}

    def rule_of(self, seq: int) -> Rule:
        return self.offers.rules_of([seq])[0]

    def wait_of(self, seq: int, now: ClockReading) -> Wait | None:
        """The limit, if there is one, that holds back an event whose state is "waiting"."""
        return self.offers.wait_for(self.rule_of(seq), self._groups.get(seq) or NO_GROUP, now.wall)

    def count_unleased(self) -> Counter[PatternSet]:
        """The pending events that no node holds, by their subscriptions. It is empty without limits or batches."""
        counts: Counter[PatternSet] = Counter()
        if self._by_type:
            leased = Counter(filter(None, self._pending.get_many(list(self.leases))))
            for event_type, count in (self._by_type - leased).items():
                counts[self.subscriptions_for(event_type)] += count
        return counts

    def added_at(self, seq: int) -> str | None:
        """When it came due, or a catch-up or a replay brought it. None if it came as it was published."""
        return self._added_at.get(seq)

    def keys_in_use(self) -> list[str]:
        """The key of each event that has one."""
        return list(self._keys.values())

    def attempts_at(self, seq: int) -> Attempts:
        return Attempts.unpack(self._attempts.get(seq))

    def next_attempts(self, seqs: list[int]) -> dict[int, int]:
        """The number that each one's next attempt has."""
        numbers = dict.fromkeys(seqs, 1)
        for seq in self._attempts.keys() & seqs if self._attempts else ():
            numbers[seq] += self.attempts_at(seq).made
        return numbers

    def due_at(self, seq: int, now: ClockReading) -> float | None:
        """When its delay or its back-off ends, on the wall clock."""
        if seq in self._backing_off.due:
            return now.wall + self._backing_off.due[seq] - now.steady
        return self._delayed.due_at(seq)

    def ahead_of(self, seq: int) -> int | None:
        """The event just before it in its key's line."""
        return self._lines.ahead.get(seq)

    def line_of(self, key: str, most: int) -> list[int]:
        return self._lines.line_of(key, most)

    def first_ahead_of(self, seq: int, most: int) -> int | None:
        """The first in its key's line. One that is over `most` places ahead is known only once it was tried."""
        lines, key = self._lines, self._keys.get(seq)
        if (first := lines.firsts_of([seq], most)[seq]) not in lines.ahead:
            return first
        tried = (each for table in (self.leases, self._blocking) for each in table if self._keys.get(each) == key)
        return next(filter(lines.holds_up, tried), None)

    def count_behind(self, seq: int, most: int) -> int:
        return self._lines.count_behind(seq, most)

    def holds_up(self, seq: int) -> bool:
        """Whether it is the first of several in its key's line."""
        return self._lines.holds_up(seq)

    def has_key_in_line(self, key: str) -> bool:
        return self._lines.has_line(key)

    @property
    def leases(self) -> Mapping[int, Lease]:
        """By seq, in order of deadline."""
        return self._leases.by_seq

    @property
    def leased_to(self) -> Mapping[str, Mapping[int, int]]:
        """For each node that holds any events: seq -> the size of the event's record."""
        return self._leases.by_node

    def batch_of(self, seq: int) -> list[int]:
        """The events that are leased for the same call of a handler as this one, itself included."""
        lease = self.leases[seq]
        held = self.leased_to[lease.node] if lease.batch else [seq]
        return [each for each in held if self.leases[each].grant == lease.grant]

    def is_running_alone(self, node: str) -> bool:
        """Whether the node holds a suspect that must have it to itself."""
        held = self._leases.by_node.get(node, ())
        return len(held) == 1 and self._leases.by_seq[next(iter(held))].alone

    # Patterns

    def set_rules(self, subscribed: Iterable[str], paused: Iterable[str], rules: Rules) -> None:
        self.offers.set_rules(Matcher(subscribed, paused), rules)
        if not (rules.limits or rules.batchings):
            self._by_type = None
        elif self._by_type is None:
            self._by_type = Counter(chain.from_iterable(types for _, types in self._pending.copy()))

    def subscriptions_for(self, event_type: str) -> PatternSet:
        return self.offers.matcher.subscriptions_for(event_type)

    # Events coming and going

    def add(
        self, seqs: list[int], types: list[str], keys: list[str | None], options: Mapping[int, EventOptions]
    ) -> None:
        """Make events pending. `options` may have those of other events too. The caller counts the id as a holder."""
        self._pending.add(seqs, types)
        if self._by_type is not None:
            self._by_type.update(types)
        if options:
            self._add_options({seq: options[seq] for seq in seqs if seq in options})
        self._keys.update(zip(compress(seqs, keys), filter(None, keys), strict=True))
        self._hold_or_join_lines(seqs, seqs)

    def add_due(self, event: Reference, time: str, last_seq: int) -> None:
        """Add a delayed event that has come due. It stands behind all that was published up to `last_seq`."""
        self._add_stored(event, time)
        if event.seq in self._held.ranks:
            self._held.remove(event.seq)
            self._held.add(event.seq, event.key, last_seq + 1)

    def add_late(self, event: Reference, time: str | None) -> None:
        """Add an event that a catch-up brings. It is not held, and goes before the newer ones that are."""
        self._stop_holding(self._held.before(event.seq))
        self._add_stored(event, time)
        if event.seq in self._held.ranks:
            self._stop_holding([event.seq])

    def hold_new_events(self, patterns: frozenset[str], *, everything: bool) -> None:
        """Say which subscriptions are catching up, and whether all new events wait for that: see `HeldEvents`."""
        if self._held.set_rule(patterns, everything=everything) and not everything:
            ranks = self._held.take_all()
            self._move_to_back(list(ranks))
            self._hold_or_join_lines(list(ranks), ranks.values())

    def act(self, action: Action, seqs: list[int], time: str) -> None:
        """Do what an operator asked. Events that are in no state for it are left alone."""
        if action == "discard":
            self.finish(seqs)
            self.offers.drop_stale_entries()
            return
        for seq in seqs:
            match action:
                case "hurry":
                    self._hurry(seq, time)
                case "bury":
                    self._bury(seq)
                case "resend":
                    self._resend(seq)

    def finish(self, seqs: Sequence[int]) -> int:
        """Take events out, whatever their state, and exclude the id from delayed ones. Returns how many it held."""
        finished = list(compress(seqs, self._pop_pending(seqs)))
        if len(finished) < len(seqs):
            finished += [seq for seq in seqs if self._pop_dead(seq)]
        for seq in seqs if len(finished) < len(seqs) else ():
            self._delayed.exclude(self._client_id, seq)
        if self._groups:
            self._groups.pop_many(finished)
        for table in (self._attempts, self._added_at):
            for seq in finished if table else ():
                table.pop(seq, None)
        self._stop_waiting(finished)
        self._events.release(finished)
        return len(finished)

    def expire(self, seqs: list[int]) -> int:
        """Take out events that have expired. Returns how many it held."""
        count = self.finish(self.pending_among(seqs))
        self.offers.drop_stale_entries()
        return count

    def clear(self) -> None:
        self.end_leases(list(self.leases))
        self.finish([*self._pending, *self._dead])
        self._delayed.forget_client(self._client_id)

    # Leasing

    def lease(self, seqs: list[int], lease: Lease) -> None:
        # Only when the journal is read back can these still be leased or backing off.
        if not self.leases.keys().isdisjoint(seqs):
            self.end_leases(seqs)
        if self._backing_off.due:
            for seq in seqs:
                self._backing_off.cancel(seq)
        self._leases.start(seqs, self._events.sizes(seqs), lease)
        self.offers.start_leases(seqs, lease)

    def start_timeouts(self, seqs: list[int], now: ClockReading) -> None:
        """Time the handling of pulled events. A library node times its handlers itself."""
        for seq, rule in zip(seqs, self.offers.rules_of(seqs), strict=True) if self.offers.rules.has_timeouts else ():
            if rule.timeout:
                self._timeouts.start(seq, now.steady + rule.timeout)

    def renew(self, seq: int, deadline: float) -> None:
        self._leases.renew(seq, deadline)

    def end_leases(self, seqs: Iterable[int]) -> None:
        """End leases. The caller says next what becomes of the events that are still pending."""
        ended = self._leases.end(seqs)
        self.offers.end_leases(ended)
        self._expiries.end_leases(ended)
        for seq in ended if self._timeouts.due else ():
            self._timeouts.cancel(seq)
        if self._keys and not all(types := self._pending.get_many(ended)):
            self._leave_lines([seq for seq, event_type in zip(ended, types, strict=True) if event_type is None])

    def take_freed_nodes(self) -> Iterable[str]:
        """The nodes for which a lease has ended since the last call."""
        return self._leases.take_freed()

    def release(self, seqs: Iterable[int], largest_batch: int | None) -> int:
        """End leases with no attempt counted, and offer their events next. Returns how many there were.

        With `largest_batch` they were a batch that failed, and are to come in smaller ones. Otherwise none was started.
        """
        leased = [seq for seq in dict.fromkeys(seqs) if seq in self._leases.by_seq]
        if largest_batch:
            self.offers.limit_batches((seq, largest_batch) for seq in self.pending_among(leased))
        else:
            self.offers.limits.refund(leased)
        self.end_leases(leased)
        self.offers.release(leased)
        return len(leased)

    def fail(self, seq: int, attempts: Attempts, now: ClockReading, *, dead: bool) -> None:
        """Note the failed attempt of a pending event whose lease has ended."""
        self._attempts[seq] = attempts.pack()
        self._review_blocking(seq)
        if dead:
            self._bury(seq)
        else:
            self._back_off(seq, now)

    def move_failure(self, seq: int, grant: str, pointer: Pointer) -> None:
        """Note where clean-up has copied the record of a failed attempt."""
        notes = self.attempts_at(seq).notes
        self._amend(seq, notes=tuple((noted, pointer if noted == grant else at) for noted, at in notes))

    # Time

    def next_retry(self) -> float:
        """When the first back-off may end, on the steady clock."""
        return self._backing_off.next_time()

    def next_timeout(self) -> float:
        """When the first pulled event may be past its `timeout`, on the steady clock."""
        return self._timeouts.next_time() if self._timeouts.due else math.inf

    def take_timed_out(self, now: ClockReading, most: int) -> list[int]:
        """Pulled events that are past their `timeout`. The caller ends their leases."""
        return self._timeouts.take_due(now.steady, most)

    def next_expiry(self) -> float:
        """When the first event may expire, on the wall clock."""
        return self._expiries.next_time()

    def take_expired(self, now: ClockReading, most: int) -> list[int]:
        """Events that have expired and that no node holds. The caller has each of them taken out."""
        return self._expiries.take_expired(now.wall, most, self.leases)

    def end_back_offs(self, now: ClockReading, most: int) -> None:
        for seq in self._backing_off.take_due(now.steady, most):
            self._retry(seq)

    def shorten_back_offs(self, seconds: float) -> None:
        """Bring every retry forward, for a user's test that skips time."""
        self._backing_off.shift(-seconds)

    # Checkpoints

    def dump(self) -> Dump:
        return Dump(
            self._groups.copy(),
            self._pending.copy(),
            keys=self._keys,
            attempts=self._attempts,
            added_at=self._added_at,
            expiries=self._expiries.times,
            largest_batches=self.offers.largest_batches,
            held=self._held.ranks,
            leases=self._leases.by_seq,
            finished={seq: None for seq, lease in self.leases.items() if lease.batch and seq not in self._pending},
            dead=self._dead,
        )

    def restore(self, record: Json, now: ClockReading) -> None:
        """Take in the next record of a `Dump`."""
        rows = zip(record["seqs"], record["values"], strict=True)
        match record["op"]:
            case "keys":
                self._keys.update((seq, sys.intern(key)) for seq, key in rows)
            case "attempts":
                self._attempts.update((seq, bytes.fromhex(packed)) for seq, packed in rows)
            case "added_at":
                self._added_at.update((seq, sys.intern(time)) for seq, time in rows)
            case "groups":
                self._groups.restore(record["seqs"], list(map(sys.intern, record["values"])))
            case "expiries":
                for seq, time in rows:
                    self._expiries.add(seq, time)
            case "largest_batches":
                self.offers.limit_batches(rows)
            case "held":
                for seq, rank in rows:
                    self._held.add(seq, self._keys.get(seq), rank)
            case "leases":
                for seq, fields in rows:
                    lease = Lease(*fields)._replace(deadline=now.steady)
                    if not lease.batch:  # It is the first of its key. Those of a batch take their places as pending.
                        self._join_lines([seq])
                    self._leases.start([seq], self._events.sizes([seq]), lease)
            case "finished":
                self._join_lines(record["seqs"])
            case "dead":
                for seq, event_type in rows:
                    self._add_dead(seq, sys.intern(event_type))
            case "pending":
                seqs = list(record["seqs"])
                self._pending.restore(seqs, types := list(map(sys.intern, record["values"])))
                if self._by_type is not None:
                    self._by_type.update(types)
                seqs = list(filterfalse(self._held.ranks.__contains__, seqs)) if self._held.ranks else seqs
                self._join_lines(seqs)
                for seq in filter(self._attempts.__contains__, seqs) if self._attempts else ():
                    if seq not in self._leases.by_seq:
                        self._back_off(seq, now)

    def _hurry(self, seq: int, time: str) -> None:
        """End an event's back-off, or its delay for this id alone."""
        self._take_early(seq, time)
        self._amend(seq, wait=0.0)
        if seq in self._backing_off.due:
            self._retry(seq)

    def _bury(self, seq: int) -> None:
        """Make a pending event a dead letter."""
        self._take_early(seq, None)
        if event_type := self._pop_pending([seq])[0]:
            self._add_dead(seq, event_type)
            self._stop_waiting([seq])

    def _resend(self, seq: int) -> None:
        """Have a dead letter start afresh at the back of the line. Its attempts go on counting."""
        if event_type := self._pop_dead(seq):
            self._amend(seq, failures=0, losses=0, wait=0.0)
            self.add([seq], [event_type], [self._keys.get(seq)], {})

    def _add_dead(self, seq: int, event_type: str) -> None:
        self._dead[seq] = event_type
        self._dead_with_attempts += seq in self._attempts

    def _pop_dead(self, seq: int) -> str | None:
        self._dead_with_attempts -= seq in self._dead and seq in self._attempts
        return self._dead.pop(seq, None)

    def _is_delayed(self, seq: int) -> bool:
        return self._delayed.is_for(self._client_id, seq)

    def _take_early(self, seq: int, time: str | None) -> None:
        if self._is_delayed(seq) and (pointer := self._events.pointer(seq)):
            self._add_stored(self._delayed.reference(seq, pointer), time)
            self._delayed.note_taken_early(seq)

    def _add_stored(self, event: Reference, time: str | None) -> None:
        self._events.refer(event.seq, event.pointer)
        self._delayed.exclude(self._client_id, event.seq)
        if time:
            self._added_at[event.seq] = time
        self.add([event.seq], [event.type], [event.key], {event.seq: event.options} if event.options else {})

    def _add_options(self, options: Mapping[int, EventOptions]) -> None:
        groups = {seq: sys.intern(own["group"]) for seq, own in options.items() if "group" in own}
        self._groups.add(list(groups), groups.values())
        for seq, own in options.items():
            if "expires" in own:
                self._expiries.add(seq, unstamp(own["expires"]))

    def _pop_pending(self, seqs: Sequence[int]) -> list[str | None]:
        types = self._pending.pop_many(seqs)
        if (by_type := self._by_type) is not None:
            for event_type, count in Counter(filter(None, types)).items():
                by_type[event_type] -= count
                if not by_type[event_type]:
                    del by_type[event_type]
        return types

    def _hold_or_join_lines(self, seqs: list[int], ranks: Iterable[int]) -> None:
        if self._held.is_holding:
            for seq, event_type, rank in zip(seqs, self._pending.get_many(seqs), ranks, strict=True):
                if self._held.must_wait(event_type or "", key := self._keys.get(seq)):
                    self._held.add(seq, key, rank)
            seqs = list(filterfalse(self._held.ranks.__contains__, seqs))
        self._join_lines(seqs)

    def _stop_holding(self, held: list[int]) -> None:
        if held:
            for seq in held:
                self._held.remove(seq)
            self._move_to_back(held)
            self._join_lines(held)

    def _move_to_back(self, seqs: list[int]) -> None:
        self._pending.add(seqs, filter(None, self._pending.pop_many(seqs)))

    def _join_lines(self, seqs: list[int]) -> None:
        """Put events in the lines of their keys, and offer those that stand behind no other."""
        self.offers.arrive(seqs, self._lines.join(seqs, map(self._keys.get, seqs)) if self._keys else seqs)
        for seq in filter(self._keys.__contains__, seqs) if self._attempts else ():
            self._review_blocking(self._lines.ahead.get(seq, seq))

    def _leave_lines(self, seqs: list[int]) -> None:
        """Take events out of the lines of their keys. A dead letter keeps its key, for when it is resent."""
        keys, dead = self._keys, self._dead
        leaving = [(seq, key) for seq in seqs if (key := keys.get(seq) if seq in dead else keys.pop(seq, None))]
        ahead = [self._lines.ahead.get(seq, seq) for seq, _ in leaving] if self._attempts else []
        firsts = self._lines.leave(leaving)
        self.offers.arrive(firsts, firsts)
        for seq in (*ahead, *firsts) if self._attempts else ():
            self._review_blocking(seq)

    def _review_blocking(self, seq: int) -> None:
        if seq in self._attempts and seq in self._pending and self._lines.holds_up(seq):
            self._blocking[seq] = None
        else:
            self._blocking.pop(seq, None)

    def _back_off(self, seq: int, now: ClockReading) -> None:
        """Wait out what is left of the back-off: all of it live, perhaps none after a restart."""
        attempts = self.attempts_at(seq)
        left = min(attempts.wait, attempts.ended + attempts.wait - now.wall)
        if left > 0:
            self._backing_off.start(seq, now.steady + left)
        else:
            self._retry(seq)

    def _retry(self, seq: int) -> None:
        self._backing_off.cancel(seq)
        self.offers.retry(seq)

    def _amend(self, seq: int, **changes: Any) -> None:
        if seq in self._attempts:
            self._attempts[seq] = self.attempts_at(seq)._replace(**changes).pack()

    def _stop_waiting(self, seqs: list[int]) -> None:
        for seq in seqs if self._backing_off.due else ():
            self._backing_off.cancel(seq)
        leases = self._leases.by_seq
        if self._keys:
            self._leave_lines([seq for seq in seqs if seq not in leases])
        for seq in seqs if self._held.ranks else ():
            self._held.remove(seq)
        for seq in seqs if self._blocking else ():
            self._blocking.pop(seq, None)
        self._expiries.remove(seqs)
        self.offers.forget(seqs)
