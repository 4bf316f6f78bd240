"""What lasts of a client id when all its nodes are gone."""

from dataclasses import dataclass, field
from typing import NamedTuple

from tardis.core.backlog import Backlog
from tardis.core.events import EventTable
from tardis.core.ready import Lane
from tardis.core.routes import CACHED_TYPES, Patterns
from tardis_client.protocol import matches

SHOWN_TYPES = 100
"""How many of the types that an id publishes are counted one by one."""


class Subscription(NamedTuple):
    since: str | None
    """The time from which it caught up, if it did."""
    max_attempts: int | None


class Reach(NamedTuple):
    """The past events that one new subscription is owed."""

    pattern: str
    since: str
    last_seq: int

    def covers(self, seq: int, event_type: str, published_at: str) -> bool:
        return seq <= self.last_seq and published_at >= self.since and matches(self.pattern, event_type)


@dataclass
class CatchUp:
    reaches: list[Reach]
    end: int
    """The journal position of the subscription. Later events reach the id live."""
    cursor: int = 0
    added: int = 0


@dataclass
class Counts:
    published: int = 0
    delivered: int = 0
    acked: int = 0
    failed: int = 0
    types: dict[str, int] = field(default_factory=dict)


class ClientId:
    def __init__(self, name: str, events: EventTable) -> None:
        self.name = name
        self.subscriptions: dict[str, Subscription] = {}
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
                for pattern in self.subscriptions:
                    self._patterns.add(pattern)
            if len(self._lanes) >= CACHED_TYPES // 10:
                self._lanes.clear()
            lane = self._lanes[event_type] = frozenset(self._patterns.matching(event_type))
        return lane

    def patterns_changed(self) -> None:
        self._patterns = None
        self._lanes.clear()
        self.backlog.ready.forget_lanes()
        self.backlog.suspects.forget_lanes()

    def max_attempts(self, event_type: str) -> int | None:
        """Where several subscriptions match, the most patient one decides."""
        limits = [self.subscriptions[pattern].max_attempts for pattern in self.lane_for(event_type)]
        return None if None in limits else max(filter(None, limits), default=None)

    def count_published(self, event_type: str) -> None:
        types = self.counts.types
        self.counts.published += 1
        if event_type in types or len(types) < SHOWN_TYPES:
            types[event_type] = types.get(event_type, 0) + 1
