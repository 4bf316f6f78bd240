"""What a client id's options come to for one event, which may match several of its subscriptions."""

from collections.abc import Mapping
from typing import NamedTuple

from tardis.core.options import Options
from tardis.core.queue.matcher import PatternSet
from tardis_client.protocol import Shard
from tardis_client.protocol.durations import interval_of
from tardis_client.protocol.options import DEFAULT_BATCH_WAIT

WHOLE_ID = ""
"""The scope of the limits that hold for all of an id's events."""


class Limit(NamedTuple):
    """The limits of one scope, as this router enforces them. Among shards, that is its share."""

    scope: str
    """The pattern under which they are counted, or `WHOLE_ID`."""
    interval: float | None
    """The seconds between two starts."""
    max_in_flight: int | None
    max_per_group: int | None
    declared: tuple[str | None, int | None]
    """The rate and `max_in_flight` as the user wrote them."""


class Batching(NamedTuple):
    """Events with an equal one of these may share a batch."""

    scope: str
    size: int
    wait: float


class Rule(NamedTuple):
    """All that holds for the events of one pattern set."""

    priority: int = 0
    limits: tuple[Limit, ...] = ()
    batchings: tuple[tuple[str, Batching], ...] = ()
    """For each of its patterns that is taken in batches."""
    max_attempts: int | None = None
    backoff: tuple[float, float] | None = None
    timeout: float | None = None


class Rules:
    """An id's options at one moment. It is replaced when they change, and caches its answers.

    An event obeys the limits of all its subscriptions. It takes the highest priority, the longest back-off, the
    shortest timeout, and the highest `max_attempts`, of which none is higher than any.
    """

    def __init__(self, subscriptions: Mapping[str, Options], whole_id: Options, shard: Shard | None) -> None:
        self._subscriptions = subscriptions
        self._shard = shard or Shard(0, 1)
        self._cache: dict[PatternSet, Rule] = {}
        self.limits: dict[str, Limit] = {}
        """By pattern, and under `WHOLE_ID`. Patterns that were declared together share one while they agree."""
        shared: dict[Limit, Limit] = {}
        for pattern, options in sorted({WHOLE_ID: whole_id, **subscriptions}.items()):
            if options.has_limit:
                declared = self._limit(options.scope or pattern, options)
                self.limits[pattern] = shared.setdefault(declared, declared._replace(scope=pattern))
        self.priorities = {pattern: each.priority for pattern, each in subscriptions.items() if each.priority}
        self.batchings = {
            pattern: Batching(each.scope or pattern, each.batch, DEFAULT_BATCH_WAIT if wait is None else wait)
            for pattern, each in subscriptions.items()
            if each.batch
            for wait in [each.batch_wait]
        }
        self.has_timeouts = any(each.timeout for each in subscriptions.values())
        self.keep_stored_order = not (self.limits or self.priorities or self.batchings)

    def order_as(self, other: "Rules") -> bool:
        """Whether the two say the same about what is offered next."""
        return (self.limits, self.priorities, self.batchings) == (other.limits, other.priorities, other.batchings)

    def of(self, patterns: PatternSet) -> Rule:
        rule = self._cache.get(patterns)
        if rule is None:
            rule = self._cache[patterns] = self._combine(sorted(patterns & self._subscriptions.keys()))
        return rule

    def _combine(self, patterns: list[str]) -> Rule:
        options = [self._subscriptions[pattern] for pattern in patterns]
        attempts = [each.max_attempts or 0 for each in options]
        backoffs = [each.backoff for each in options if each.backoff]
        return Rule(
            priority=max((each.priority or 0 for each in options), default=0),
            limits=tuple(dict.fromkeys(self.limits[each] for each in (*patterns, WHOLE_ID) if each in self.limits)),
            batchings=tuple((each, self.batchings[each]) for each in patterns if each in self.batchings),
            max_attempts=max(attempts, default=None) if all(attempts) else None,
            backoff=(max(b[0] for b in backoffs), max(b[1] for b in backoffs)) if backoffs else None,
            timeout=min((each.timeout for each in options if each.timeout), default=None),
        )

    def _limit(self, scope: str, options: Options) -> Limit:
        number, shards = self._shard
        interval = interval_of(options.rate) * shards if options.rate else None
        # The first shards take the remainder. None goes without, or its events would never be delivered.
        in_flight = options.max_in_flight and max(1, (options.max_in_flight + shards - 1 - number) // shards)
        return Limit(scope, interval, in_flight, options.max_per_group, (options.rate, options.max_in_flight))
