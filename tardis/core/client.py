"""What lasts of a client id when all its nodes are gone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tardis.core.backlog import Backlog
from tardis.core.events import EventTable
from tardis.core.ready import Lane
from tardis.core.routes import CACHED_TYPES, Patterns
from tardis_client.protocol import matches

SHOWN_TYPES = 100
"""How many of the types that an id publishes, or receives, are counted one by one."""


class Subscription(NamedTuple):
    since: str | None
    """The time from which it caught up, if it did."""
    max_attempts: int | None
    made_at: str


class Reach(NamedTuple):
    """The past events that one new subscription is owed, or that a replay asks for."""

    pattern: str
    since: str
    last_seq: int
    until: str = "9999"

    def covers(self, seq: int, event_type: str, published_at: str) -> bool:
        return seq <= self.last_seq and self.since <= published_at < self.until and matches(self.pattern, event_type)


@dataclass
class CatchUp:
    reaches: list[Reach]
    end: int
    """The journal position of the subscription. Later events reach the id live."""
    replay: bool = False
    """A replay also gives events that the id had before, and live events do not wait for it."""
    cursor: int = 0
    added: int = 0


@dataclass
class Counts:
    published: int = 0
    delivered: int = 0
    acked: int = 0
    failed: int = 0
    types: dict[str, int] = field(default_factory=dict)
    """Published, by type."""
    received: dict[str, int] = field(default_factory=dict)


class ClientId:
    def __init__(self, name: str, events: EventTable) -> None:
        self.name = name
        self.subscriptions: dict[str, Subscription] = {}
        self.paused: frozenset[str] = frozenset()
        self.counts = Counts()
        self.catch_ups: list[CatchUp] = []
        self.caught_up: list[Reach] = []
        """What earlier catch-ups gave, which no event's own record says."""
        self.backlog = Backlog(events, self.lane_for)
        self._patterns: Patterns | None = None
        self._lanes: dict[str, Lane] = {}

    def lane_for(self, event_type: str) -> Lane:
        lane = self._lanes.get(event_type)
        if lane is None:
            if self._patterns is None:
                self._patterns = Patterns()
                for pattern in self.subscriptions.keys() | self.paused:
                    self._patterns.add(pattern)
            if len(self._lanes) >= CACHED_TYPES // 10:
                self._lanes.clear()
            lane = self._lanes[event_type] = frozenset(self._patterns.matching(event_type))
        return lane

    def subscriptions_for(self, event_type: str) -> set[str]:
        return self.subscriptions.keys() & self.lane_for(event_type)

    def add_catch_up(self, catch_up: CatchUp) -> None:
        self.catch_ups.append(catch_up)
        self.catch_ups.sort(key=lambda queued: queued.replay)  # Live events wait for the others.
        self.backlog.holding |= not catch_up.replay

    def patterns_changed(self) -> None:
        self._patterns = None
        self._lanes.clear()
        self.backlog.ready.forget_lanes()
        self.backlog.suspects.forget_lanes()

    def max_attempts(self, event_type: str) -> int | None:
        """Where several subscriptions match, the most patient one decides."""
        limits = [self.subscriptions[pattern].max_attempts for pattern in self.subscriptions_for(event_type)]
        return None if None in limits else max(filter(None, limits), default=None)


def count_type(counts: dict[str, int], event_type: str, more: int) -> None:
    if event_type in counts:
        counts[event_type] += more
    elif len(counts) < SHOWN_TYPES:
        counts[event_type] = more
