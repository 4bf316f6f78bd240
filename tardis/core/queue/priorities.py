"""Passing an event's priority on to those that stand before it in its key's line."""

from collections.abc import Callable, Iterable, Mapping

from tardis.core.queue.fifo import Fifo


class InheritedPriorities:
    """Gives each event the highest priority that waits behind it, so that order by key delays nothing urgent.

    Priorities then never rise toward the back of a line. So passing one on stops at the first event that has it.
    """

    def __init__(self, ahead: Mapping[int, int], own_priority: Callable[[int], int]) -> None:
        self._ahead = ahead
        self._own_priority = own_priority
        self._raised: dict[int, int] = {}
        self._to_pass_on = Fifo()

    @property
    def raised(self) -> Mapping[int, int]:
        return self._raised

    @property
    def waiting(self) -> int:
        """How many events have yet to pass their priority on."""
        return len(self._to_pass_on)

    def joined(self, seqs: list[int]) -> None:
        """Note events that have come to stand behind another."""
        self._to_pass_on.extend(seqs)

    def forget(self, seqs: Iterable[int]) -> None:
        for seq in seqs if self._raised else ():
            self._raised.pop(seq, None)

    def clear(self) -> None:
        self._raised.clear()
        self._to_pass_on = Fifo()

    def pass_on(self, steps: int) -> list[int]:
        """Take up to so many steps. Returns the events at the front of a line whose priority has risen."""
        firsts = []
        while self._to_pass_on and (steps := steps - 1) >= 0:
            (seq,) = self._to_pass_on.take(1)
            if (ahead := self._ahead.get(seq)) is not None and (priority := self._of(seq)) > self._of(ahead):
                self._raised[ahead] = priority
                if ahead in self._ahead:
                    self._to_pass_on.put_back([ahead])
                else:
                    firsts.append(ahead)
        return firsts

    def _of(self, seq: int) -> int:
        return self._raised[seq] if seq in self._raised else self._own_priority(seq)
