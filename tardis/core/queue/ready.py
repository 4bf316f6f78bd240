"""A client id's ready events, in the order in which they became ready."""

from collections.abc import Callable, Mapping, Set
from typing import NamedTuple

from tardis.core.queue.fifo import Fifo
from tardis.core.queue.groups import NO_GROUP, GroupQueue, Load
from tardis.core.queue.matcher import PatternSet
from tardis.core.seq_table import SeqTable

SKIPS_AT_ONCE = 4096


class Place(NamedTuple):
    """What ready events have in common that wait in one queue. A node or a limit admits all of them or none."""

    patterns: PatternSet
    priority: int = 0
    is_retry: bool = False
    largest_batch: int | None = None
    """For events of a batch that failed, the size of its halves."""


ByPlace = dict[Place, list[int]]


class ReadyQueue:
    """The events to offer next. They arrive in one line, and are sorted from there into a queue for each place.

    Sorting costs time, so it is left out where stored order is all that counts. Then only the events that a node
    cannot take are sorted, and each is passed over once, however long it waits for a node that declares it.

    An entry is a hint. Nothing is removed when an event is acked late or discarded, so whoever takes one checks it.
    """

    def __init__(self, by_place: Callable[[list[int]], ByPlace], groups: SeqTable[str]) -> None:
        """`by_place` leaves out the events that are not pending."""
        self._by_place = by_place
        self._groups = groups
        self._fresh = Fifo()
        self._retries = Fifo()
        self._retry_next = False
        self._sorted: dict[Place, GroupQueue] = {}
        self._count_sorted = 0

    def __len__(self) -> int:
        return len(self._fresh) + len(self._retries) + self._count_sorted

    @property
    def sorted(self) -> Mapping[Place, GroupQueue]:
        """None of them is empty."""
        return self._sorted

    @property
    def has_unsorted(self) -> bool:
        return len(self) > self._count_sorted

    def extend(self, seqs: list[int]) -> None:
        self._fresh.extend(seqs)

    def append_retry(self, seq: int) -> None:
        self._retries.extend([seq])

    def put_released(self, seqs: list[int], *, sort: bool) -> None:
        """Put events at the front, in order."""
        if sort:
            self._sort(seqs, GroupQueue.put_released)
        else:
            self._fresh.put_released(seqs)

    def sort_some(self, most: int) -> ByPlace:
        """Sort the oldest entries of the line, and return them."""
        return self._sort(self._retries.take(most) + self._fresh.take(most), GroupQueue.extend)

    def pop_sorted(self, place: Place, group: str, *, ends_turn: bool) -> None:
        queue = self._sorted[place]
        queue.pop(group, ends_turn=ends_turn)
        self._count_sorted -= 1
        if not queue:
            del self._sorted[place]

    def reconsider(self, groups: Set[str], load_at: Callable[[Place], Load]) -> bool:
        """Take note that the load of these groups has fallen. Returns whether any of them was full."""
        were_full = [queue.reconsider(groups, load_at(place)) for place, queue in self._sorted.items() if queue.is_busy]
        return any(were_full)

    def pop_unsorted(
        self,
        taken: dict[int, None],
        most: int,
        suits: Callable[[int], bool | None],
        all_suit: Callable[[list[int]], bool],
    ) -> bool:
        """Fill `taken` from the line, first attempts and retries in turn. Returns False if it gave up early.

        `suits` gives None for an event that is not ready. `all_suit` is a short cut, and may say False when in doubt.
        """
        fresh, retries, passed, skips = self._fresh, self._retries, [], 0
        if not retries and all_suit(front := fresh.front(most - len(taken))):
            fresh.drop(len(front))
            taken |= dict.fromkeys(front)
        while len(taken) < most and (fresh or retries) and skips < SKIPS_AT_ONCE:
            self._retry_next = not self._retry_next
            (seq,) = (retries if retries and (self._retry_next or not fresh) else fresh).take(1)
            if verdict := suits(seq):
                taken[seq] = None
                continue
            skips += 1
            if verdict is not None:
                passed.append(seq)
        if passed:
            self._sort(passed, GroupQueue.extend)
        return skips < SKIPS_AT_ONCE

    def trim(self, is_stale: Callable[[int], bool]) -> None:
        self._fresh.drop_while(is_stale)

    def start_over(self, line: Fifo) -> None:
        """Forget every entry, and have these instead."""
        self._fresh, self._retries, self._sorted, self._count_sorted = line, Fifo(), {}, 0

    def _sort(self, seqs: list[int], put: Callable[[GroupQueue, str, list[int]], None]) -> ByPlace:
        by_place = self._by_place(seqs)
        for place, own in by_place.items():
            queue = self._sorted.get(place) or self._sorted.setdefault(place, GroupQueue())
            by_group: dict[str, list[int]] = {} if self._groups else {NO_GROUP: own}
            for seq, group in zip(own, self._groups.get_many(own), strict=True) if self._groups else ():
                by_group.setdefault(group or NO_GROUP, []).append(seq)
            for group, some in by_group.items():
                put(queue, group, some)
            self._count_sorted += len(own)
        return by_place
