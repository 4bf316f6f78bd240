"""A client id's limits at work: what its leases use up, and what an event waits for."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from tardis.core.clock import unstamp
from tardis.core.queue.in_flight import Allowance, InFlight
from tardis.core.queue.leases import Lease
from tardis.core.queue.rates import Rates
from tardis.core.queue.rules import Limit, Rule
from tardis.core.seq_table import SeqTable
from tardis.records import Json

LimitName = Literal["rate", "max_in_flight", "max_per_group", "batch"]


class Wait(NamedTuple):
    """A limit that holds events back."""

    option: LimitName
    value: str | int
    scope: str
    until: float | None = None
    """The wall time at which it lets the next one go, if time is all that it takes."""


class Limits:
    """Keeps the counts on which an id's limits depend in step with its leases."""

    def __init__(
        self, leases: Mapping[int, Lease], groups: SeqTable[str], rules_of: Callable[[list[int]], list[Rule]]
    ) -> None:
        self._leases = leases
        self._groups = groups
        self._rules_of = rules_of
        self._in_flight = InFlight(leases)
        self._rates = Rates()
        self._in_force: list[Limit] = []

    def set_limits(self, limits: list[Limit]) -> None:
        self._in_force = limits
        self._rates.keep_only({limit.scope for limit in limits if limit.interval})
        self.count_again()

    def count_again(self) -> None:
        self._in_flight = InFlight(self._leases)
        for lease, seqs in self._by_grant(list(self._leases)).items():
            self._count(seqs, lease)

    def start(self, seqs: list[int], lease: Lease) -> None:
        """Note new leases."""
        self._count(seqs, lease)
        if self._in_force:
            self._rates.spend(self._starts(seqs, lease), lease.grant, unstamp(lease.started))

    def refund(self, seqs: list[int]) -> None:
        """Note, before their leases end, that these events were never started."""
        for lease, some in self._by_grant(seqs).items() if self._in_force else ():
            self._rates.refund(self._starts(some, lease), lease.grant)

    def end(self, seqs: list[int]) -> set[str] | None:
        """Note that leases have ended. Returns the groups that have gained room, or None if none was counted."""
        return self._in_flight.end(seqs) if self._in_flight else None

    def allowance(self, now: float) -> Allowance:
        return Allowance(self._in_flight, self._rates, now)

    def slots_taken(self, node: str) -> int:
        return self._in_flight.slots_taken(node)

    def batched(self, node: str) -> int:
        return self._in_flight.batched(node)

    def next_start(self, limits: tuple[Limit, ...], now: float) -> float:
        """The wall time from which all these rates let a handler start."""
        return max((self._rates.next_start(limit, now) for limit in limits if limit.interval), default=now)

    def wait_for(self, limits: tuple[Limit, ...], group: str | None, now: float) -> Wait | None:
        """Which of these limits holds back the events of this group, or with None, those of any group."""
        in_flight = self._in_flight
        for limit in limits:
            scope, _, most, per_group, (_, declared) = limit
            if most and in_flight.in_scope(scope) >= most:
                return Wait("max_in_flight", declared or most, scope)
            is_full = per_group and group is not None and in_flight.in_group(scope, group) >= per_group
            if per_group and (is_full or (group is None and in_flight.has_full_group(limit))):
                return Wait("max_per_group", per_group, scope)
        waits = [
            Wait("rate", limit.declared[0] or "", limit.scope, self._rates.next_start(limit, now))
            for limit in limits
            if self._rates.is_in_use(limit, now)
        ]
        return max(waits, key=lambda wait: wait.until or 0, default=None)

    def as_record(self) -> Json:
        return self._rates.as_record()

    def restore(self, record: Json) -> None:
        self._rates.restore(record)

    def _count(self, seqs: list[int], lease: Lease) -> None:
        if self._groups:
            groups = zip(seqs, self._groups.get_many(seqs), strict=True)
            self._in_flight.start_groups({seq: group for seq, group in groups if group})
        if not (self._in_force or lease.batch):
            return
        limits = {seq: rule.limits for seq, rule in zip(seqs, self._rules_of(seqs), strict=True)}
        for call in [limits] if lease.batch else [{seq: own} for seq, own in limits.items() if own]:
            self._in_flight.start_call(lease.node, call)

    def _starts(self, seqs: list[int], lease: Lease) -> list[tuple[Limit, int]]:
        counts = Counter(limit for rule in self._rules_of(seqs) for limit in rule.limits)
        return [(limit, 1 if lease.batch else count) for limit, count in counts.items()]

    def _by_grant(self, seqs: list[int]) -> dict[Lease, list[int]]:
        firsts: dict[str, Lease] = {}
        by_grant: dict[Lease, list[int]] = {}
        for seq in seqs:
            by_grant.setdefault(firsts.setdefault(self._leases[seq].grant, self._leases[seq]), []).append(seq)
        return by_grant
