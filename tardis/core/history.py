"""Parts of history: what a catch-up or a replay asks for, and how far it has come."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

from tardis import records
from tardis.core.events import Reference
from tardis.core.queue.matcher import Matcher
from tardis.core.seq_set import SeqSet
from tardis.records import Json

NO_END = "9999"


class PastEvent(NamedTuple):
    """An event at the point where it entered history: when it was published, or if delayed, when it came due."""

    reference: Reference
    position: int
    time: str
    given_to: Sequence[str]
    """The client ids that had been given it by then, or for which it had been discarded."""


@dataclass(frozen=True)
class Format1Delays:
    """Which delayed events of format 1 came due. With no `due` record, they enter history where they are stored."""

    end: int = 0
    """The journal position at which format 1 ends."""
    stopped: str = ""
    """The time of its last batch."""
    cancelled: frozenset[int] = frozenset()

    def came_due(self, event: records.Event) -> bool:
        return event["at"] < self.end and event["due"] <= self.stopped and event["seq"] not in self.cancelled

    def as_record(self) -> records.Upgrade:
        return {"op": "upgrade", "end": self.end, "stopped": self.stopped, "cancelled": sorted(self.cancelled)}

    @classmethod
    def from_record(cls, record: records.Upgrade) -> Self:
        return cls(record["end"], record["stopped"], frozenset(record["cancelled"]))


@dataclass(frozen=True)
class Span:
    """The past events that match one of `patterns` and one of `types`, between two times."""

    patterns: Sequence[str]
    """Subscriptions of the id that asks."""
    since: str
    last_seq: int
    end: int
    """The journal position at which it was asked for. Later events reach the id as they come."""
    until: str = NO_END
    types: Sequence[str] = ("*",)
    """What a replay narrows it to."""

    def matches(self, event_type: str) -> bool:
        return all(matcher.matching(event_type) for matcher in self._matchers)

    def covers(self, event: PastEvent) -> bool:
        is_early_enough = event.position < self.end and event.reference.seq <= self.last_seq
        return is_early_enough and self.since <= event.time < self.until and self.matches(event.reference.type)

    def as_record(self) -> Json:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _matchers(self) -> tuple[Matcher, Matcher]:
        return Matcher(self.patterns), Matcher(self.types)


@dataclass
class CatchUp:
    """A reading of history for one client id: for its new subscriptions, or for a replay."""

    spans: list[Span]
    end: int
    """The position of the record that began it, which is also its name."""
    replay: bool = False
    """A replay also gives events that the id had before, and new events do not wait for it."""
    cursor: int = 0
    added: int = 0
    stalled: bool = False
    """It cannot go on until the disk has room, or can be read."""
    expired: int = 0
    only: SeqSet | None = None
    """The events to which a confirmed replay is held."""

    def advance(self, cursor: int, added: int, expired: int, *, stalled: bool = False) -> None:
        """Note how far it has read, and how many events in all it has given, and passed over as expired."""
        self.cursor, self.added, self.expired, self.stalled = cursor, added, expired, stalled

    def drop_patterns(self, patterns: Collection[str]) -> list[Span]:
        """Read no further for these subscriptions. Returns what has been read for them."""
        read = [replace(s, patterns=[p for p in s.patterns if p in patterns], end=self.cursor) for s in self.spans]
        left = [replace(s, patterns=[p for p in s.patterns if p not in patterns]) for s in self.spans]
        self.spans = [span for span in left if span.patterns]
        return [span for span in read if span.patterns and span.end]

    def as_record(self) -> Json:
        record: Json = vars(self) | {"spans": [span.as_record() for span in self.spans]}
        del record["only"]
        return record if self.only is None else record | {"only": self.only.as_record()}

    @classmethod
    def from_record(cls, record: Json) -> Self:
        only = SeqSet.from_record(record["only"]) if "only" in record else None
        return replace(cls(**record), spans=[Span(**span) for span in record["spans"]], only=only)
