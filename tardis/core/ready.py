"""The order in which a client id's events are offered to its nodes."""

import heapq
from collections import deque
from collections.abc import Callable
from itertools import chain, islice, takewhile

Lane = frozenset[str]
"""Those of a client id's patterns, subscribed or paused, that an event matches. A lane suits the same nodes."""

SKIPS_AT_ONCE = 20_000


class ReadyQueue:
    """First attempts and retries take turns, so neither starves the other.

    An entry is a hint. Nothing is removed when an event is acked late or discarded; `lane_of` answers
    None for it when its turn comes. Events that the asking node cannot take are set aside by lane, so
    each is passed over once, however long it waits for a node that declares it.
    """

    def __init__(
        self, lane_of: Callable[[int], Lane | None], lanes_of: Callable[[list[int]], set[Lane] | None] = lambda _: None
    ) -> None:
        """`lanes_of` is a short cut for many events at once. None from it means: ask about each."""
        self.fresh: deque[int] = deque()
        self.retries: deque[int] = deque()
        self.cut_short = False
        """Whether `pop` gave up early, to keep the router responsive, and should be called again."""
        self._aside: dict[Lane, deque[int]] = {}
        self._lane_of = lane_of
        self._lanes_of = lanes_of
        self._retry_next = False

    def __len__(self) -> int:
        return len(self.fresh) + len(self.retries) + sum(map(len, self._aside.values()))

    def pop(self, most: int, suits: Callable[[Lane], bool]) -> list[int]:
        taken: dict[int, None] = {}
        if self._aside and not self._pop_aside(taken, most, suits):
            self.cut_short = True
            return list(taken)
        fresh, retries, lane_of = self.fresh, self.retries, self._lane_of
        if not retries:
            front = list(islice(fresh, most - len(taken)))
            if (lanes := self._lanes_of(front)) is not None and all(map(suits, lanes)):
                taken |= dict.fromkeys([fresh.popleft() for _ in front])
        skips = 0
        while len(taken) < most and (fresh or retries):
            self._retry_next = not self._retry_next
            seq = (retries if retries and (self._retry_next or not fresh) else fresh).popleft()
            lane = lane_of(seq)
            if lane is not None and suits(lane):
                taken[seq] = None
                continue
            if lane is not None:
                self._aside.setdefault(lane, deque()).append(seq)
            skips += 1
            if skips == SKIPS_AT_ONCE:
                self.cut_short = True
                break
        return list(taken)

    def put_back(self, seqs: list[int]) -> None:
        self.fresh.extendleft(reversed(seqs))

    def give_back(self, seqs: list[int]) -> None:
        """A node gives back in several goes, and the later ones must not get ahead of the earlier."""
        newest = max(seqs, default=0)
        earlier = list(takewhile(lambda seq: seq < newest, islice(self.fresh, SKIPS_AT_ONCE)))
        self.put_back(sorted([*seqs, *(self.fresh.popleft() for _ in earlier)]))

    def trim(self, is_stale: Callable[[int], bool]) -> None:
        for _ in list(takewhile(is_stale, islice(self.fresh, SKIPS_AT_ONCE))):
            self.fresh.popleft()

    def clear(self) -> None:
        self.fresh.clear()
        self.retries.clear()
        self._aside.clear()

    def forget_lanes(self) -> None:
        """Call when the client id's patterns change, since lanes are made of them."""
        self.put_back(sorted(chain.from_iterable(self._aside.values())))
        self._aside.clear()

    def _pop_aside(self, taken: dict[int, None], most: int, suits: Callable[[Lane], bool]) -> bool:
        """Returns False if it gave up early."""
        skips = 0
        lanes = [lane for lane in self._aside if suits(lane)]
        heads = sorted((self._aside[lane][0], index) for index, lane in enumerate(lanes))
        while heads and len(taken) < most:
            seq, index = heapq.heappop(heads)
            waiting = self._aside[lanes[index]]
            waiting.popleft()
            if waiting:
                heapq.heappush(heads, (waiting[0], index))
            else:
                del self._aside[lanes[index]]
            if self._lane_of(seq) is not None:
                taken[seq] = None
            elif (skips := skips + 1) == SKIPS_AT_ONCE:
                return False
        return True
