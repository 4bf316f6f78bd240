"""Time as the core sees it."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple


class Moment(NamedTuple):
    steady: float
    """Monotonic seconds, for leases, heartbeats and back-off. It means nothing across restarts."""
    wall: float
    """Seconds since 1970, for timestamps and scheduled times only. It may jump either way."""


@lru_cache(maxsize=16)
def stamp(wall: float) -> str:
    """RFC 3339 in UTC. The width is fixed, so stamps sort as text."""
    return datetime.fromtimestamp(wall, UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def unstamp(text: str) -> float:
    return datetime.fromisoformat(text).timestamp()
