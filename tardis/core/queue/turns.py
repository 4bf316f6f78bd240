"""Whose turn it is among the queues of ready events."""

import heapq
from collections.abc import Callable, Iterable
from typing import NamedTuple

from tardis.core.queue.ready import Place

IN_A_ROW = 19
"""After so many leases of one priority, the lower ones that wait get one."""
REMEMBERED_GROUPS = 10_000

First = Callable[[], tuple[int, str, int] | None]
"""Gives the load, the group and the seq of a queue's first event, or None if the queue has nothing to offer now."""


class Candidate(NamedTuple):
    """The first event of a queue. Of two with one priority, the lesser goes first."""

    load: int
    last_turn: int
    seq: int
    number: int
    """It only keeps the fields after it from being compared."""
    group: str
    place: Place
    first: First


class Turns:
    """Remembers who was served lately, so that every priority, every group, and retries all get their turns."""

    def __init__(self) -> None:
        self.retry_next = False
        self._in_a_row: dict[int, int] = {}
        self._last_turns: dict[str, int] = {}
        self._turn = 0

    def last_turn(self, group: str) -> int:
        return self._last_turns.get(group, 0)

    def must_yield(self, priority: int) -> bool:
        return self._in_a_row.get(priority, 0) >= IN_A_ROW

    def note(self, place: Place, group: str, *, lower_ones_wait: bool) -> None:
        self.retry_next = not place.is_retry
        if self._in_a_row:
            self._in_a_row = {each: count for each, count in self._in_a_row.items() if each <= place.priority}
        if lower_ones_wait:
            self._in_a_row[place.priority] = self._in_a_row.get(place.priority, 0) + 1
        else:
            self._in_a_row.pop(place.priority, None)
        if len(self._last_turns) >= REMEMBERED_GROUPS:
            self._last_turns.clear()
        self._last_turns[group] = self._turn = self._turn + 1


class Selection:
    """Picks events from several queues, one after another.

    The highest priority goes first. Within one, it is the group with the lowest load, then the group that was served
    longest ago. Within a group, first attempts and retries take turns, and otherwise the oldest goes first.
    """

    def __init__(self, queues: Iterable[tuple[Place, First]], turns: Turns, *, has_groups: bool) -> None:
        self._turns = turns
        self._has_groups = has_groups
        heaps: dict[int, tuple[list[Candidate], list[Candidate]]] = {}
        for number, (place, first) in enumerate(queues):
            if candidate := self._candidate(number, place, first):
                heapq.heappush(heaps.setdefault(place.priority, ([], []))[place.is_retry], candidate)
        self._heaps = sorted(heaps.items(), reverse=True)

    def next(self) -> Candidate | None:
        """The event whose turn it is. It stays in its queue."""
        best = None
        for priority, (fresh, retries) in self._heaps:
            first, retry = self._least(fresh), self._least(retries)
            if first and retry:
                first = retry if (retry[:2], not self._turns.retry_next) <= (first[:2], False) else first
            best = first or retry or best
            if (first or retry) and not self._turns.must_yield(priority):
                break
        return best

    def end_turn(self, taken: Candidate) -> None:
        lower_ones_wait = any(any(heaps) for priority, heaps in self._heaps if priority < taken.place.priority)
        self._turns.note(taken.place, taken.group, lower_ones_wait=lower_ones_wait)

    def _least(self, heap: list[Candidate]) -> Candidate | None:
        """Picks change the queues and the loads, so an entry is brought up to date when it comes to the top."""
        while heap:
            *_, number, _, place, first = heap[0]
            if (current := self._candidate(number, place, first)) is None:
                heapq.heappop(heap)
                continue
            heapq.heapreplace(heap, current)
            if heap[0] is current:
                return current
        return None

    def _candidate(self, number: int, place: Place, first: First) -> Candidate | None:
        if (found := first()) is None:
            return None
        load, group, seq = found
        if self._has_groups:
            return Candidate(load, self._turns.last_turn(group), seq, number, group, place, first)
        return Candidate(0, 0, seq, number, group, place, first)
