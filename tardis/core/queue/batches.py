"""When the batches of a client id are to go although they are not full."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from tardis.core.clock import unstamp
from tardis.core.queue.rules import Batching

MARKS = 100
"""Times of arrival are kept to within this fraction of a wait."""
BEFORE_EXPIRY = 1.0
"""A batch goes this long before one of its events would expire."""
RETRIES_WITHIN = 0.1
"""The back-offs of one batch end nearly together. The first waits this long for the others."""

Taker = tuple[Batching, frozenset[str]]
"""A kind of batch, and the patterns of the nodes that gather it."""


class ArrivalTimes:
    """When a client id's recent events arrived, as far back as its longest `batch_wait`.

    Seqs rise with time, so a hundred marks for each wait are enough, however many events there are.
    """

    def __init__(self, added_at: Mapping[int, str], expiries: Mapping[int, float]) -> None:
        self._added_at = added_at
        self._expiries = expiries
        self._marks: dict[float, deque[tuple[int, float]]] = {}  # wait -> the first seq from each wall time on
        self._newest = self._marked = 0

    def set_waits(self, waits: Collection[float]) -> None:
        self._marks = {wait: self._marks.get(wait) or deque(maxlen=MARKS + 2) for wait in waits if wait}

    def arrive(self, seq: int) -> None:
        self._newest = max(self._newest, seq)

    def mark(self, now: float) -> None:
        """Take `now` for the time of what has arrived since the last call."""
        for wait, marks in self._marks.items() if self._marked < self._newest else ():
            if not marks or abs(now - marks[-1][1]) >= wait / MARKS:
                marks.append((self._marked + 1, now))
        self._marked = self._newest

    def end_waits(self) -> None:
        """Take all that has arrived to have waited long enough."""
        self._marked = self._newest

    def due(self, seqs: Collection[int], wait: float, now: float) -> float:
        """The wall time at which a batch with these events is to go. A clock that is set back does not put it off."""
        if not seqs or wait not in self._marks:
            return -math.inf if seqs else math.inf
        times, marks = [], self._marks[wait]
        if late := self._added_at.keys() & seqs:
            times.append(unstamp(min(map(self._added_at.__getitem__, late))))
        if len(late) < len(seqs):
            index = bisect_right(marks, (min(set(seqs) - late), math.inf))
            times.append(marks[index - 1][1] if index else -math.inf)
        expiry = min(map(self._expiries.__getitem__, self._expiries.keys() & seqs), default=math.inf)
        return min(min(times) + wait, expiry - BEFORE_EXPIRY) if min(times) <= now + wait / MARKS else -math.inf


@dataclass(slots=True)
class _Shortfall:
    missing: int
    due: float


class BatchWaits:
    """Remembers the batches that came short, and says when one is worth gathering again.

    Nothing is set apart for a batch while it fills. It is gathered afresh at each try, so tries must be few.
    """

    def __init__(self, arrivals: ArrivalTimes) -> None:
        self._arrivals = arrivals
        self._short: dict[Taker, _Shortfall] = {}
        self._retries_until: dict[str, float] = {}  # by scope

    def __bool__(self) -> bool:
        return bool(self._short)

    def arrive(self, scope: str, seqs: list[int], now: float) -> None:
        """Note events that could join a batch of this scope."""
        for (batching, _), short in self._short.items():
            if batching.scope == scope:
                short.missing -= len(seqs)
                short.due = min(short.due, self.due(batching, seqs, now))

    def note_retry(self, scope: str, now: float) -> None:
        if abs(now - self._retries_until.get(scope, -math.inf)) > RETRIES_WITHIN:
            self._retries_until[scope] = now + RETRIES_WITHIN

    def due(self, batching: Batching, seqs: Collection[int], now: float) -> float:
        """The wall time at which these events are to go as a batch that is not full."""
        due, retries = self._arrivals.due(seqs, batching.wait, now), self._retries_until.get(batching.scope, now)
        return max(due, retries) if now < retries <= now + RETRIES_WITHIN else due

    def filling_until(self, scope: str, now: float) -> float:
        """When the first batch of this scope that is filling goes, or infinity if none is."""
        dues = (short.due for (batching, _), short in self._short.items() if batching.scope == scope)
        return min((due for due in dues if due > now), default=math.inf)

    def is_worth_trying(self, taker: Taker, now: float) -> bool:
        short = self._short.get(taker)
        longest = 2 * taker[0].wait + RETRIES_WITHIN  # Beyond that, the clock has been set back.
        return short is None or short.missing <= 0 or not now < short.due <= now + longest

    def came_short(self, taker: Taker, missing: int, due: float) -> None:
        self._short[taker] = _Shortfall(missing, due)

    def went(self, scope: str) -> None:
        """Note that a batch has left, and perhaps taken events that were counted here."""
        self._short = {taker: short for taker, short in self._short.items() if taker[0].scope != scope}

    def try_all_again(self) -> None:
        self._short.clear()
