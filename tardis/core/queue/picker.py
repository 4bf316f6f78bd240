"""Picking the events of one hand-over from the sorted queues."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Protocol

from tardis.core.queue.batches import BatchWaits
from tardis.core.queue.groups import FULL, GroupQueue
from tardis.core.queue.in_flight import Allowance
from tardis.core.queue.matcher import PatternSet
from tardis.core.queue.ready import SKIPS_AT_ONCE, Place, ReadyQueue
from tardis.core.queue.reservations import Reservations
from tardis.core.queue.rules import Batching, Limit, Rules
from tardis.core.queue.turns import Candidate, First, Selection, Turns


class Demand(NamedTuple):
    """What one node can take now."""

    patterns: frozenset[str]
    most: int
    """Calls of a handler, each with an event or a batch."""
    slots: int
    """How many of them may be batches or under a limit, since those must find a free slot."""
    batches: Mapping[str, int] = {}
    """The patterns that it takes in batches, and how large those may be."""
    room: int = 0
    """For the events of a batch."""


class Offer(NamedTuple):
    """Events for one node: each for a call of its own, or all for one."""

    seqs: list[int]
    is_batch: bool = False


class ReadyEvents(Protocol):
    """What a `Picker` asks about events, and where it leaves those that it has not kept."""

    @property
    def has_groups(self) -> bool: ...

    def place_if_ready(self, seq: int) -> Place | None: ...

    def follower_of(self, seq: int) -> tuple[int, Place, str] | None:
        """The next event of its key, with its place and group, if that waits for nothing else."""

    def put_back(self, seqs: list[int]) -> None: ...


class _Queue(NamedTuple):
    """A sorted queue that suits the node."""

    queue: GroupQueue
    limits: tuple[Limit, ...]
    batching: Batching | None


class Picker:
    """Takes from the sorted queues what one node is to get, within every limit. It is used once."""

    def __init__(
        self,
        ready: ReadyQueue,
        events: ReadyEvents,
        demand: Demand,
        suits: Callable[[PatternSet], bool],
        rules: Rules,
        allowance: Allowance,
        waits: BatchWaits,
        now: float,
    ) -> None:
        self._ready = ready
        self._events = events
        self._demand = demand
        self._suits = suits
        self._rules = rules
        self._allowance = allowance
        self._waits = waits
        self._now = now
        self._slots = demand.slots
        self._skips = 0
        self._unfilled: set[Batching] = set()
        self._queues = {
            place: _Queue(queue, rules.of(place.patterns).limits, self._batching(place))
            for place, queue in ready.sorted.items()
            if suits(place.patterns)
        }
        self._reservations = Reservations(
            [(place.priority, queue, limits) for place, (queue, limits, _) in self._queues.items() if limits], allowance
        )

    @property
    def was_cut_short(self) -> bool:
        return self._skips >= SKIPS_AT_ONCE

    def pick(self, turns: Turns) -> Offer:
        """Single events for as long as it is their turn, or else one batch."""
        selection = self._select(self._queues, turns)
        taken: dict[int, None] = {}
        while len(taken) < self._demand.most and not self.was_cut_short and (first := selection.next()):
            _, limits, batching = self._queues[first.place]
            if batching is None:
                if self._take(first, taken):
                    self._allowance.pick(limits, first.group)
                    self._slots -= bool(limits)
                    selection.end_turn(first)
            elif taken:
                break
            elif batch := self._fill(batching):
                selection.end_turn(first)
                return Offer(batch, is_batch=True)
            else:
                self._unfilled.add(batching)
        return Offer(list(taken))

    def _select(self, queues: Mapping[Place, _Queue], turns: Turns) -> Selection:
        firsts = [(place, self._first_of(place, queue)) for place, queue in queues.items()]
        return Selection(firsts, turns, has_groups=self._events.has_groups)

    def _first_of(self, place: Place, entry: _Queue) -> First:
        queue, limits, batching = entry
        load_of = partial(self._allowance.load, limits)

        def first() -> tuple[int, str, int] | None:
            if limits and not (self._slots > 0 and self._allowance.has_room(limits)):
                return None
            found = None if batching and not self._may_fill(batching) else queue.first(load_of)
            return None if found and self._reservations.hold_back(limits, place.priority, found[2]) else found

        return first

    def _take(self, first: Candidate, taken: dict[int, None]) -> bool:
        """Take the event out of its queue. Returns False if the entry was out of date."""
        place = None if first.seq in taken else self._events.place_if_ready(first.seq)
        self._ready.pop_sorted(first.place, first.group, ends_turn=place == first.place)
        if place == first.place:
            taken[first.seq] = None
            return True
        self._skips += 1  # If it has another place, it was given an entry there when that came about.
        return False

    def _batching(self, place: Place) -> Batching | None:
        """How this node takes such events: in batches no larger than it and the subscription say, or singly."""
        for pattern, (scope, size, wait) in self._rules.of(place.patterns).batchings:
            if own := self._demand.batches.get(pattern):
                if place.largest_batch:
                    return Batching(scope, min(size, own, place.largest_batch), 0)
                return Batching(scope, min(size, own), wait)
        return None

    def _may_fill(self, batching: Batching) -> bool:
        fits = self._slots > 0 and batching.size <= self._demand.room
        taker = batching, self._demand.patterns
        return fits and batching not in self._unfilled and self._waits.is_worth_trying(taker, self._now)

    def _fill(self, batching: Batching) -> list[int]:
        """A batch that is full or has waited long enough, or else nothing.

        Each event brings those behind it in its key's line. So a batch holds few keys, and leaves the rest to others.
        """
        alike = {place: entry for place, entry in self._queues.items() if entry.batching == batching}
        selection, batch, firsts = self._select(alike, Turns()), dict[int, None](), []
        while len(batch) < batching.size and not self.was_cut_short and (first := selection.next()):
            if self._take(first, batch):
                firsts.append(seq := first.seq)
                self._allowance.pick((), first.group)
                while len(batch) < batching.size and (seq := self._follower(seq, batching)):
                    batch[seq] = None
        missing = batching.size - len(batch)
        due = self._waits.due(batching, batch, self._now) if missing else self._now
        if not missing or (due <= self._now and not self.was_cut_short):
            self._waits.went(batching.scope)
            return list(batch)
        self._events.put_back(firsts)
        self._allowance.forget_picks()
        self._waits.came_short((batching, self._demand.patterns), 0 if self.was_cut_short else missing, due)
        return []

    def _follower(self, seq: int, batching: Batching) -> int:
        """The next event of its key, if that can join the batch, and otherwise 0."""
        if (found := self._events.follower_of(seq)) is None:
            return 0
        follower, place, group = found
        limits = self._rules.of(place.patterns).limits
        is_within_limits = not limits or (
            self._allowance.has_room(limits) and self._allowance.load(limits, group) < FULL
        )
        return follower if is_within_limits and self._suits(place.patterns) and self._batching(place) == batching else 0
