"""What a client id's leases count toward: its limits, its groups' turns, and its nodes' slots."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import TypeVar

from tardis.core.queue.groups import FULL, NO_GROUP
from tardis.core.queue.rates import Rates
from tardis.core.queue.rules import Limit

Counted = TypeVar("Counted", bound=Hashable)


@dataclass(slots=True)
class _Call:
    """One call of a handler, with an event or a batch. It counts until the last of its leases has ended."""

    node: str
    scopes: tuple[str, ...]
    scoped_groups: tuple[tuple[str, str], ...]
    leases: int


class InFlight:
    """Counts the leases on events that have a limit, a group or a batch. Any other lease costs nothing here.

    A batch counts once toward each limit and takes one slot. A group's load is the number of its leased events.
    """

    def __init__(self, leases: Sized) -> None:
        self._leases = leases
        self._calls: dict[int, _Call] = {}
        self._groups: dict[int, str] = {}
        self._loads: dict[str, int] = {}
        self._by_scope: dict[str, int] = {}
        self._by_scoped_group: dict[tuple[str, str], int] = {}
        self._slots: dict[str, int] = {}
        self._batched: dict[str, int] = {}  # For each node, the leases of its batches beyond one for each.

    def __bool__(self) -> bool:
        return bool(self._calls or self._groups)

    def start_groups(self, groups: Mapping[int, str]) -> None:
        """Count the leases on these events toward their groups' loads."""
        self._groups |= groups
        _count(self._loads, groups.values(), 1)

    def start_call(self, node: str, events: Mapping[int, tuple[Limit, ...]]) -> None:
        """Count one call of a handler, whose events have these limits. Their groups are counted already."""
        scopes = {limit.scope for limits in events.values() for limit in limits}
        scoped_groups = {
            (limit.scope, self._groups.get(seq, NO_GROUP))
            for seq, limits in events.items()
            for limit in limits
            if limit.max_per_group
        }
        call = _Call(node, tuple(scopes), tuple(scoped_groups), len(events))
        self._calls |= dict.fromkeys(events, call)
        self._count_call(call, 1)
        if len(events) > 1:
            _count(self._batched, [node], len(events) - 1)

    def end(self, seqs: Iterable[int]) -> set[str]:
        """Stop counting leases. Returns the groups that have gained room by it."""
        groups = set()
        for seq in seqs:
            groups.add(group := self._groups.pop(seq, NO_GROUP))
            if group:
                _count(self._loads, [group], -1)
            if call := self._calls.pop(seq, None):
                call.leases -= 1
                if call.leases:
                    _count(self._batched, [call.node], -1)
                else:
                    self._count_call(call, -1)
                    groups.update(group for _, group in call.scoped_groups)
        return groups

    def load(self, group: str) -> int:
        return self._loads.get(group, 0) if group else len(self._leases) - len(self._groups)

    def in_scope(self, scope: str) -> int:
        return self._by_scope.get(scope, 0)

    def in_group(self, scope: str, group: str) -> int:
        return self._by_scoped_group.get((scope, group), 0)

    def has_full_group(self, limit: Limit) -> bool:
        most = limit.max_per_group or math.inf
        return any(scope == limit.scope and count >= most for (scope, _), count in self._by_scoped_group.items())

    def slots_taken(self, node: str) -> int:
        """How many of the node's slots go to batches and to events under a limit."""
        return self._slots.get(node, 0)

    def batched(self, node: str) -> int:
        """How many more leases the node holds than it has calls to make."""
        return self._batched.get(node, 0)

    def _count_call(self, call: _Call, more: int) -> None:
        _count(self._slots, [call.node], more)
        _count(self._by_scope, call.scopes, more)
        _count(self._by_scoped_group, call.scoped_groups, more)


class Allowance:
    """What the limits leave room for at one moment, less what has been picked since. It changes no other count."""

    def __init__(self, in_flight: InFlight, rates: Rates, now: float) -> None:
        self._in_flight = in_flight
        self._rates = rates
        self._now = now
        self._room: dict[Limit, float] = {}
        self._picked_loads: dict[str, int] = {}
        self._picked: Counter[str | tuple[str, str]] = Counter()

    def has_room(self, limits: tuple[Limit, ...]) -> bool:
        return not limits or min(map(self.room, limits)) > 0

    def room(self, limit: Limit) -> float:
        """How many more handlers may start under this limit."""
        if (room := self._room.get(limit)) is None:
            room = self._room[limit] = self._room_under(limit)
        return room - self._picked[limit.scope]

    def time_to_room(self, limit: Limit) -> float | None:
        """The seconds until it lets a handler start, or None if one must end first."""
        is_full = self._in_flight.in_scope(limit.scope) >= (limit.max_in_flight or math.inf)
        return None if is_full else self._rates.next_start(limit, self._now) - self._now

    def load(self, limits: tuple[Limit, ...], group: str) -> int:
        """The group's load, or `FULL` if one of these limits has no room for it."""
        for scope, _, _, most, _ in limits:
            if most and self._in_flight.in_group(scope, group) + self._picked[scope, group] >= most:
                return FULL
        return self._in_flight.load(group) + self._picked_loads.get(group, 0)

    def pick(self, limits: tuple[Limit, ...], group: str) -> None:
        self._picked_loads[group] = self._picked_loads.get(group, 0) + 1
        for limit in limits:
            self._picked[limit.scope] += 1
            self._picked[limit.scope, group] += 1

    def forget_picks(self) -> None:
        self._picked_loads.clear()
        self._picked.clear()

    def _room_under(self, limit: Limit) -> float:
        by_rate = self._rates.starts_due(limit, self._now) if limit.interval else math.inf
        return min(by_rate, (limit.max_in_flight or math.inf) - self._in_flight.in_scope(limit.scope))


def _count(counts: dict[Counted, int], names: Iterable[Counted], more: int) -> None:
    for name in names:
        if total := counts.get(name, 0) + more:
            counts[name] = total
        else:
            del counts[name]
