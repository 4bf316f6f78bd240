"""When a client id's events expire."""

import math
from collections.abc import Container, Iterable, Mapping

from tardis.core.timers import Timers


class Expiries:
    """The wall times at which pending events expire. One that is leased then expires when its lease ends."""

    def __init__(self) -> None:
        self._timers: Timers[int] = Timers()
        self._leased: set[int] = set()  # Their time has come.

    @property
    def times(self) -> Mapping[int, float]:
        return self._timers.due

    def add(self, seq: int, time: float) -> None:
        self._timers.start(seq, time)

    def remove(self, seqs: Iterable[int]) -> None:
        for seq in seqs if self._timers.due else ():
            self._timers.cancel(seq)
            self._leased.discard(seq)

    def has_passed(self, seq: int, now: float) -> bool:
        return self._timers.due.get(seq, math.inf) <= now

    def next_time(self) -> float:
        """The time before which no event that is not leased expires."""
        return self._timers.next_time() if self._timers.due else math.inf

    def take_expired(self, now: float, most: int, leased: Container[int]) -> list[int]:
        """Events that have expired and are not leased. The caller has each of them removed."""
        expired = self._timers.take_due(now, most)
        self._leased.update(filter(leased.__contains__, expired))
        return [seq for seq in expired if seq not in leased]

    def end_leases(self, seqs: Iterable[int]) -> None:
        for seq in sorted(self._leased.intersection(seqs)) if self._leased else ():
            self._leased.remove(seq)
            self._timers.start(seq, self._timers.due[seq])
