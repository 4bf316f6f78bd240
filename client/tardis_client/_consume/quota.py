"""How much a process may handle before it is replaced."""

import math
import sys


class Quota:
    """Counts the events that all of a process's clients start, and admits no more once a limit is reached."""

    def __init__(self) -> None:
        self.is_set = False
        self._started = 0
        self._max_events = self._max_memory = math.inf

    def set_limits(self, max_events: int | None, max_memory: float | None) -> None:
        self._max_events, self._max_memory = max_events or math.inf, max_memory or math.inf
        self.is_set = bool(max_events or max_memory)

    def admit(self, events: int) -> bool:
        """Whether a handler may start on so many events, which are then counted."""
        if self.used_up():
            return False
        self._started += events
        return True

    def used_up(self) -> str | None:
        """The option whose limit is reached, if one is. A process starts one event at least, however large it is."""
        if self._started >= self._max_events:
            return "--max-events"
        is_too_large = self._started and self._max_memory < math.inf and _peak_memory() > self._max_memory
        return "--max-memory" if is_too_large else None


def _peak_memory() -> int:
    """The most bytes that the process has had resident."""
    if sys.platform == "win32":
        raise OSError("Windows has no --max-memory")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


QUOTA = Quota()
