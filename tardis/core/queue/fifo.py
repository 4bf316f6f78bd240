"""A first-in, first-out queue of seqs."""

from array import array
from collections.abc import Callable, Iterable
from itertools import takewhile

LOOK_AHEAD = 4096
"""How far from the front `put_released` and `drop_while` look."""


class Fifo:
    """A queue of seqs that takes 8 bytes for each. A `deque` takes 40, and 600 when it is empty."""

    __slots__ = ("_seqs", "_start")

    def __init__(self, seqs: Iterable[int] = ()) -> None:
        self._seqs = array("Q", seqs)
        self._start = 0

    def __len__(self) -> int:
        return len(self._seqs) - self._start

    def first(self) -> int:
        return self._seqs[self._start]

    def front(self, most: int) -> list[int]:
        return self._seqs[self._start : self._start + most].tolist()

    def extend(self, seqs: list[int]) -> None:
        self._seqs.fromlist(seqs)

    def drop(self, count: int) -> None:
        """Remove this many from the front."""
        self._start += count
        if self._start * 2 >= len(self._seqs):
            del self._seqs[: self._start]
            self._start = 0

    def drop_while(self, is_stale: Callable[[int], bool]) -> None:
        places = range(self._start, min(len(self._seqs), self._start + LOOK_AHEAD))
        self.drop(len(list(takewhile(is_stale, map(self._seqs.__getitem__, places)))))

    def take(self, most: int) -> list[int]:
        taken = self.front(most)
        self.drop(len(taken))
        return taken

    def put_back(self, seqs: list[int]) -> None:
        """Put these at the front, in this order."""
        start = max(0, self._start - len(seqs))
        self._seqs[start : self._start] = array("Q", seqs)
        self._start = start

    def put_released(self, seqs: list[int]) -> None:
        """Put these at the front, behind the older ones there: a node gives back in several goes, oldest first."""
        newest = max(seqs, default=0)
        earlier = list(takewhile(newest.__gt__, self._seqs[self._start : self._start + LOOK_AHEAD]))
        self.drop(len(earlier))
        self.put_back(sorted(seqs + earlier))
