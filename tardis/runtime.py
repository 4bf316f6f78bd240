"""The clock and the threads that the router runs on. The simulation replaces what is under them."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from tardis.core.moment import Moment

Result = TypeVar("Result")
Arguments = TypeVarTuple("Arguments")

LONGEST_STEP = 1.0


class Clock:
    """Steady time stands still while the router itself is frozen, so that nodes are not blamed for that.

    It is read at every tick, so a longer step than `LONGEST_STEP` means that the process was not running.
    """

    def __init__(self, monotonic: Callable[[], float] = time.monotonic, wall: Callable[[], float] = time.time) -> None:
        self._monotonic = monotonic
        self._wall = wall
        self._last = monotonic()
        self._steady = 0.0

    def now(self) -> Moment:
        last, self._last = self._last, self._monotonic()
        self._steady += min(self._last - last, LONGEST_STEP)
        return Moment(self._steady, self._wall())


class Worker:
    """One thread, which runs its jobs in the order given."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, f"tardis-{name}")

    def __call__(self, job: Callable[[*Arguments], Result], *arguments: *Arguments) -> asyncio.Future[Result]:
        return asyncio.get_running_loop().run_in_executor(self._executor, job, *arguments)

    def close(self) -> None:
        self._executor.shutdown(wait=False)


class Threads:
    """Apart, so that a search or a checkpoint never delays a write or a delivery."""

    def __init__(self) -> None:
        self.writer = Worker("writer")
        self.reader = Worker("reader")
        self.history = Worker("history")
        self.chores = Worker("chores")

    def close(self) -> None:
        for worker in (self.writer, self.reader, self.history, self.chores):
            worker.close()
