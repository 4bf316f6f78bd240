"""Passing an event's priority on to those that stand before it in its key's line."""

from collections.abc import Callable, Iterable, Mapping
from itertools import compress
from operator import gt

from tardis.core.queue.fifo import Fifo


class InheritedPriorities:
    """Gives each event the highest priority that waits behind it, so that order by key delays nothing urgent.

    Priorities then never rise toward the back of a line. So passing one on stops at the first event that has it.
    """

    def __init__(self, ahead: Mapping[int, int], own_priorities: Callable[[list[int]], list[int]]) -> None:
        self._ahead = ahead
        self._own_priorities = own_priorities
        self._raised: dict[int, int] = {}
        self._joined = Fifo()
        self._to_pass_on: list[int] = []

    @property
    def raised(self) -> Mapping[int, int]:
        return self._raised

    @property
    def waiting(self) -> int:
        """How many events have yet to pass their priority on."""
        return len(self._joined) + len(self._to_pass_on)

    def joined(self, seqs: list[int]) -> None:
        """Note events that have come to stand behind another."""
        self._joined.extend(seqs)

    def forget(self, seqs: Iterable[int]) -> None:
        for seq in seqs if self._raised else ():
            self._raised.pop(seq, None)

    def clear(self) -> None:
        self._raised.clear()
        self._joined, self._to_pass_on = Fifo(), []

    def pass_on(self, steps: int) -> list[int]:
        """Take up to so many steps. Returns the events at the front of a line whose priority has risen."""
        if not self._to_pass_on and self._joined:  # Most have no higher priority than the one before them.
            seqs = list(filter(self._ahead.__contains__, self._joined.take(steps)))
            ahead_of_each = self._own_priorities(list(map(self._ahead.__getitem__, seqs)))
            self._to_pass_on = list(compress(seqs, map(gt, self._own_priorities(seqs), ahead_of_each)))
        firsts: list[int] = []
        while self._to_pass_on and (steps := steps - 1) >= 0:
            seq = self._to_pass_on.pop()
            if (ahead := self._ahead.get(seq)) is not None and (priority := self._of(seq)) > self._of(ahead):
                self._raised[ahead] = priority
                (self._to_pass_on if ahead in self._ahead else firsts).append(ahead)
        return firsts

    def _of(self, seq: int) -> int:
        return self._raised[seq] if seq in self._raised else self._own_priorities([seq])[0]
