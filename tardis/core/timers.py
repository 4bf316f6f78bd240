"""Events, or states, that wait for a time."""

import heapq
import math
from typing import Generic, TypeVar

Who = TypeVar("Who", int, tuple[str, str])


class Timers(Generic[Who]):
    """A heap, with no task or callback for each event. An entry counts only while `due` agrees with it."""

    def __init__(self) -> None:
        self.due: dict[Who, float] = {}
        self._heap: list[tuple[float, Who]] = []

    def start(self, seq: Who, when: float) -> None:
        self.due[seq] = when
        heapq.heappush(self._heap, (when, seq))

    def cancel(self, seq: Who) -> bool:
        if self.due.pop(seq, None) is None:
            return False
        if len(self._heap) > 2 * len(self.due) + 64:
            self._heap = list(zip(self.due.values(), self.due, strict=True))
            heapq.heapify(self._heap)
        return True

    def next_time(self) -> float:
        return self._heap[0][0] if self._heap else math.inf

    def take_due(self, now: float, most: int) -> list[Who]:
        """Those whose time has come, earliest first. The caller cancels each as it acts on it."""
        taken: dict[Who, None] = {}
        while self._heap and self._heap[0][0] <= now and len(taken) < most:
            when, seq = heapq.heappop(self._heap)
            if self.due.get(seq) == when:
                taken[seq] = None
        return list(taken)
