"""The one rule for which of a client id's events is offered next."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import filterfalse
from typing import NamedTuple

from tardis.core.options import Options
from tardis.core.queue.attempts import Attempts
from tardis.core.queue.batches import ArrivalTimes, BatchWaits
from tardis.core.queue.expiries import Expiries
from tardis.core.queue.fifo import Fifo
from tardis.core.queue.groups import NO_GROUP, Load
from tardis.core.queue.keys import KeyLines
from tardis.core.queue.leases import Lease
from tardis.core.queue.limits import Limits, Wait
from tardis.core.queue.matcher import Matcher, PatternSet
from tardis.core.queue.picker import Demand, Offer, Picker
from tardis.core.queue.priorities import InheritedPriorities
from tardis.core.queue.ready import ByPlace, Place, ReadyQueue
from tardis.core.queue.rules import Batching, Rule, Rules
from tardis.core.queue.turns import Turns
from tardis.core.seq_table import SeqTable

SORT_AT_ONCE = 8192
STALE_ALLOWED = 4096

_NO_RULES = Rules({}, Options(), None)


class Tables(NamedTuple):
    """The tables of a backlog that decide what is offered. They are only read here."""

    pending: SeqTable[str]
    reasons: tuple[Mapping[int, object], ...]
    """An event that is in one of these is not offered. That of the events behind another of their key is the last."""
    attempts: Mapping[int, bytes]
    added_at: Mapping[int, str]
    groups: SeqTable[str]
    leases: Mapping[int, Lease]
    lines: KeyLines
    expiries: Expiries


class Offers:
    """Decides which events a node is offered. Its backlog tells it of each event that may have become ready.

    An event is offered if it has no reason to wait, has not expired, suits the node, and its limits have room.
    `Selection` has the order among such events. With no options and no groups, that is the order of arrival, and they
    are taken straight from the line in which they arrived.

    Events that are suspected of killing their node stand in a queue of their own.
    """

    def __init__(self, tables: Tables) -> None:
        self.matcher = Matcher()
        self.rules = _NO_RULES
        self.limits = Limits(tables.leases, tables.groups, self.rules_of)
        self._tables = tables
        self._ready = ReadyQueue(self._by_place, tables.groups)
        self._suspects = ReadyQueue(self._by_place, tables.groups)
        self._priorities = InheritedPriorities(tables.lines.ahead, self._own_priorities)
        self._largest_batches: dict[int, int] = {}
        self._arrivals = ArrivalTimes(tables.added_at, tables.expiries.times)
        self._waits = BatchWaits(self._arrivals)
        self._new_followers: list[int] = []
        self._turns = Turns()
        self._now = 0.0
        self._is_for_suspects = False
        self._cut_short = False

    @property
    def largest_batches(self) -> Mapping[int, int]:
        """For the events of batches that failed, how large their next may be."""
        return self._largest_batches

    # What it is told

    def set_rules(self, matcher: Matcher, rules: Rules) -> None:
        same_patterns = matcher.subscribed | matcher.paused == self.matcher.subscribed | self.matcher.paused
        is_same = same_patterns and matcher.subscribed == self.matcher.subscribed and rules.order_as(self.rules)
        had_priorities, self.matcher, self.rules = bool(self.rules.priorities), matcher, rules
        self._arrivals.set_waits({batching.wait for batching in rules.batchings.values()})
        self._waits.try_all_again()
        if not is_same:
            self.limits.set_limits(list(rules.limits.values()))
            if self._ready.sorted or self._suspects.sorted or had_priorities or rules.priorities:
                self._start_over()

    def arrive(self, seqs: list[int], firsts: list[int]) -> None:
        """Note events that have joined the lines of their keys. The `firsts` stand behind no other."""
        self._ready.extend(firsts)
        if seqs:
            self._arrivals.arrive(seqs[-1])
        if len(firsts) < len(seqs) and (self.rules.priorities or self._waits):
            followers = list(filter(self._tables.lines.ahead.__contains__, seqs))
            self._priorities.joined(followers if self.rules.priorities else [])
            self._new_followers += followers if self._waits else []

    def note_time(self, now: float) -> None:
        """Start the `batch_wait` of the events that have arrived since the last call."""
        self._arrivals.mark(now)
        if self._new_followers:
            self._count_followers(now)

    def end_batch_waits(self) -> None:
        """After a restart, no event that was there before waits for its batch again."""
        self._arrivals.end_waits()

    def retry(self, seq: int) -> None:
        self._ready.append_retry(seq)

    def start_leases(self, seqs: list[int], lease: Lease) -> None:
        self.limits.start(seqs, lease)
        # When the journal is read back, nothing else takes leased events out of the queue.
        leases, pending = self._tables.leases, self._tables.pending
        self._ready.trim(lambda seq: seq in leases or seq not in pending)

    def end_leases(self, seqs: list[int]) -> None:
        groups = self.limits.end(seqs)
        if self._ready.sorted or self._suspects.sorted:
            self._reconsider({NO_GROUP} if groups is None else groups)

    def limit_batches(self, sizes: Iterable[tuple[int, int]]) -> None:
        """From now on, have each of these events in batches of at most this size."""
        self._largest_batches.update(sizes)

    def release(self, seqs: list[int]) -> None:
        """Offer these next."""
        self._waits.try_all_again()
        self._ready.put_released(list(filterfalse(self._tables.lines.ahead.__contains__, seqs)), sort=self._sorts)

    def forget(self, seqs: list[int]) -> None:
        """Note that these are no longer pending."""
        self._priorities.forget(seqs)
        for seq in seqs if self._largest_batches else ():
            self._largest_batches.pop(seq, None)
        # Only nodes drain the queues, and an id may have none.
        if not self._tables.pending and (self._ready or self._suspects or self._priorities.waiting):
            self._start_over()

    def drop_stale_entries(self) -> None:
        """Keep the queues small while events leave in other ways than through a node."""
        if len(self._ready) + self._priorities.waiting > 2 * len(self._tables.pending) + STALE_ALLOWED:
            self._start_over()

    # Offering

    def prepare(self, now: float) -> bool:
        """Sort what has arrived, before offers are made. Returns whether there is more to sort."""
        self._now = now
        if not self._sorts:
            return False
        self._ready.extend(self._priorities.pass_on(SORT_AT_ONCE // 4))
        self._suspects.sort_some(SORT_AT_ONCE)
        for place, seqs in self._ready.sort_some(SORT_AT_ONCE).items():
            for _, (scope, size, _) in self.rules.of(place.patterns).batchings:
                if place.is_retry:
                    self._waits.note_retry(scope, now)
                if self._waits:
                    self._waits.arrive(scope, self._tables.lines.with_followers(seqs, size), now)
        return self._ready.has_unsorted or self._suspects.has_unsorted or self._priorities.waiting > 0

    def queued(self, *, suspects: bool = False) -> int:
        """An upper bound on how many events `take` would give, not counting those that follow one into a batch."""
        return len(self._suspects if suspects else self._ready)

    def take(self, demand: Demand, *, suspects: bool = False) -> Offer:
        """The next events for a node. The caller leases each, or puts it back."""
        queue, suits, offer = self._suspects if suspects else self._ready, self._suits(demand.patterns), Offer([])
        self._is_for_suspects = suspects
        if queue.sorted:
            allowance = self.limits.allowance(self._now)
            picker = Picker(queue, self, demand, suits, self.rules, allowance, self._waits, self._now)
            offer = picker.pick(self._turns)
            self._cut_short |= picker.was_cut_short
            if picker.was_cut_short or self._sorts:
                return offer
        elif self._sorts:
            return offer
        taken = dict.fromkeys(offer.seqs)
        one, many = partial(self._is_ready_for, suits), partial(self._are_ready_for, suits)
        self._cut_short |= not queue.pop_unsorted(taken, demand.most, one, many)
        return Offer(list(taken))

    def put_back(self, seqs: list[int]) -> None:
        """Undo the last `take`, or its end."""
        queue = self._suspects if self._is_for_suspects else self._ready
        if firsts := list(filterfalse(self._tables.lines.ahead.__contains__, seqs)):
            queue.put_released(firsts, sort=self._sorts)
            self._reconsider({group or NO_GROUP for group in self._tables.groups.get_many(firsts)})

    def was_cut_short(self) -> bool:
        """Whether a `take` since the last call gave up early, to keep the router responsive."""
        was, self._cut_short = self._cut_short, False
        return was

    def next_time(self, now: float) -> float:
        """The wall time at which a rate or a batch's wait next lets an event go."""
        times = []
        for place in (*self._ready.sorted, *self._suspects.sorted) if not self.rules.keep_stored_order else ():
            rule = self.rules.of(place.patterns)
            times.append(self.limits.next_start(rule.limits, now))
            times += [self._waits.filling_until(batching.scope, now) for _, batching in rule.batchings]
        return min((time for time in times if time > now), default=math.inf)

    def wait_for(self, rule: Rule, group: str | None, now: float) -> Wait | None:
        """What holds back ready events under this rule and of this group, or with None, those of any group."""
        if wait := self.limits.wait_for(rule.limits, group, now):
            return wait
        filling = [(self._waits.filling_until(batching.scope, now), batching) for _, batching in rule.batchings]
        return next((Wait("batch", each.size, each.scope, due) for due, each in filling if due < math.inf), None)

    def rules_of(self, seqs: list[int]) -> list[Rule]:
        """The rule of each event. One that is no longer pending is under the limits of the whole id alone."""
        types = self._tables.pending.get_many(seqs)
        rules = {each: self.rules.of(self.matcher.matching(each) if each else frozenset()) for each in set(types)}
        return list(map(rules.__getitem__, types))

    # What a picker asks

    @property
    def has_groups(self) -> bool:
        return bool(self._tables.groups)

    def place_if_ready(self, seq: int) -> Place | None:
        """Its place if it may be offered from the queue in use. A suspect is moved to its own queue here."""
        event_type = self._type_if_free(seq, self._tables.reasons)
        if event_type is None:
            return None
        if (is_suspect := self._is_suspect(seq)) and not self._is_for_suspects:
            self._suspects.extend([seq])
        return self._place_of(seq, event_type) if is_suspect == self._is_for_suspects else None

    def follower_of(self, seq: int) -> tuple[int, Place, str] | None:
        follower = self._tables.lines.behind.get(seq)
        event_type = follower and self._type_if_free(follower, self._tables.reasons[:-1])
        if not follower or not event_type or self._is_suspect(follower):
            return None
        return follower, self._place_of(follower, event_type), self._tables.groups.get(follower) or NO_GROUP

    @property
    def _sorts(self) -> bool:
        """Whether anything but the order of arrival has a say."""
        return not self.rules.keep_stored_order or bool(self._tables.groups)

    def _count_followers(self, now: float) -> None:
        """Count toward the batches that are filling each new event that could follow its key's first into one."""
        seqs, self._new_followers = self._new_followers, []
        by_batching: dict[Batching, list[int]] = {}
        for seq, rule in zip(seqs, self.rules_of(seqs), strict=True):
            for _, batching in rule.batchings:
                by_batching.setdefault(batching, []).append(seq)
        for (scope, size, _), some in by_batching.items():
            firsts = self._tables.lines.firsts_of(some, size)
            free = {first for first in set(firsts.values()) if self._type_if_free(first, self._tables.reasons)}
            self._waits.arrive(scope, [seq for seq in some if firsts[seq] in free], now)

    def _own_priorities(self, seqs: list[int]) -> list[int]:
        return [rule.priority for rule in self.rules_of(seqs)]

    def _suits(self, declared: frozenset[str]) -> Callable[[PatternSet], bool]:
        """A test of an event's patterns: whether the node declared one, and none is paused."""
        paused = self.matcher.paused
        return lambda patterns: not declared.isdisjoint(patterns) and paused.isdisjoint(patterns)

    def _type_if_free(self, seq: int, reasons: Iterable[Mapping[int, object]]) -> str | None:
        for table in reasons:
            if seq in table:
                return None
        return None if self._tables.expiries.has_passed(seq, self._now) else self._tables.pending.get(seq)

    def _is_suspect(self, seq: int) -> bool:
        return seq in self._tables.attempts and Attempts.unpack(self._tables.attempts[seq]).suspect

    def _is_ready_for(self, suits: Callable[[PatternSet], bool], seq: int) -> bool | None:
        place = self.place_if_ready(seq)
        return None if place is None else suits(place.patterns)

    def _are_ready_for(self, suits: Callable[[PatternSet], bool], seqs: list[int]) -> bool:
        """Whether all are free, suit the node and have never failed, which takes a few set operations."""
        tables = self._tables
        if self._is_for_suspects or tables.expiries.next_time() <= self._now:
            return False
        for table in (*tables.reasons, tables.attempts):
            if table and not table.keys().isdisjoint(seqs):
                return False
        types = set(tables.pending.get_many(seqs))
        return None not in types and all(map(suits, map(self.matcher.matching, filter(None, types))))

    def _place_of(self, seq: int, event_type: str) -> Place:
        patterns = self.matcher.matching(event_type)
        priority = self._priorities.raised.get(seq, self.rules.of(patterns).priority)
        return Place(patterns, priority, seq in self._tables.attempts, self._largest_batches.get(seq))

    def _by_place(self, seqs: list[int]) -> ByPlace:
        tables = (self._tables.attempts, self._priorities.raised, self._largest_batches)
        unusual = set[int]().union(*(table.keys() & seqs for table in tables if table))
        by_place: ByPlace = {}
        by_type: dict[str, list[int]] = {}  # The lists are those of `by_place`.
        for seq, event_type in zip(seqs, self._tables.pending.get_many(seqs), strict=True):
            if event_type and seq in unusual:
                by_place.setdefault(self._place_of(seq, event_type), []).append(seq)
            elif event_type:
                if event_type not in by_type:
                    by_type[event_type] = by_place.setdefault(self._place_of(seq, event_type), [])
                by_type[event_type].append(seq)
        return by_place

    def _reconsider(self, groups: set[str]) -> None:
        allowance = self.limits.allowance(self._now)

        def load_at(place: Place) -> Load:
            return partial(allowance.load, self.rules.of(place.patterns).limits)

        if self._ready.reconsider(groups, load_at) | self._suspects.reconsider(groups, load_at):
            self._waits.try_all_again()

    def _start_over(self) -> None:
        """Make every entry anew from the backlog's tables."""
        pending, ahead = self._tables.pending, self._tables.lines.ahead
        self._ready.start_over(Fifo(filterfalse(ahead.__contains__, pending) if ahead else pending))
        self._suspects.start_over(Fifo())
        self._priorities.clear()
        self._priorities.joined(list(ahead) if self.rules.priorities else [])
        self._waits.try_all_again()
