"""How long the batches of a client id have been filling."""

import math
from collections import Counter

from tardis.core.queue.rules import Batching


class BatchWaits:
    """Says when a batch is to go although it is not full, and when it is worth counting its events again.

    Nothing is set apart for a batch while it fills. It is gathered afresh at each try, so tries must be few.
    """

    def __init__(self) -> None:
        self._since: dict[str, float] = {}  # by scope, on the wall clock
        self._arrivals: Counter[str] = Counter()
        self._followers = 0
        self._full_at: dict[Batching, int] = {}  # The batch cannot be full with fewer arrivals than this.

    def arrive(self, scope: str, count: int, now: float) -> None:
        """Note ready events of this scope, with those that stand behind them in their keys' lines."""
        self._since.setdefault(scope, now)
        self._arrivals[scope] += count

    def arrive_in_line(self, count: int) -> None:
        """Note events that stand behind another of their key, and so may follow it into a batch of any scope."""
        self._followers += count

    def due(self, batching: Batching, now: float) -> float:
        """When the wait ends. A clock that is set back does not lengthen it."""
        since = self._since.get(batching.scope, -math.inf)
        return since + batching.wait if batching.wait and since <= now else -math.inf

    def is_worth_trying(self, batching: Batching, now: float) -> bool:
        return self._count(batching) >= self._full_at.get(batching, 0) or self.due(batching, now) <= now

    def came_short(self, batching: Batching, missing: int) -> None:
        self._full_at[batching] = self._count(batching) + missing

    def try_all_again(self) -> None:
        self._full_at.clear()

    def begin_next(self, batching: Batching, now: float | None) -> None:
        """Begin the wait of the next batch, or with None, have it begin when an event arrives."""
        self._full_at.pop(batching, None)
        if batching.wait and now is None:
            self._since.pop(batching.scope, None)
        elif batching.wait and now is not None:
            self._since[batching.scope] = now

    def _count(self, batching: Batching) -> int:
        return self._arrivals[batching.scope] + self._followers
