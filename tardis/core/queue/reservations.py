"""Keeping room for an event whose limits cross, as those of `mail.*` and `*.urgent` do for `mail.urgent`."""

from functools import partial
from itertools import permutations

from tardis.core.queue.groups import GroupQueue
from tardis.core.queue.in_flight import Allowance
from tardis.core.queue.rules import Limit

LONGEST_IDLE = 1.0
"""A slot under `max_in_flight` stays free for up to this long, until another limit's rate allows a start."""


class Reservations:
    """The limits whose last room is kept, at one moment, for an event that waits for another limit.

    Such an event needs room under both at once. Later events that are under only one of them would take each opening
    as it came, and it would starve. Room is kept only where that costs little, so a slow limit stops no quick one.
    """

    def __init__(self, queues: list[tuple[int, GroupQueue, tuple[Limit, ...]]], allowance: Allowance) -> None:
        """Each of the `queues` comes with its priority and its limits."""
        self._allowance = allowance
        self._kept_for: dict[Limit, tuple[int, int]] = {}  # The rank of the event: a lesser one goes first.
        sets = {limits for _, _, limits in queues}
        for priority, queue, limits in queues if len(sets) > 2 else ():
            for kept, awaited in permutations(limits, 2):
                is_contested = any(awaited in other and kept not in other for other in sets)
                waits = is_contested and self._can_wait(kept, awaited)
                if first := waits and queue.first(partial(allowance.load, limits)):
                    rank = -priority, first[2]
                    self._kept_for[kept] = min(rank, self._kept_for.get(kept, rank))

    def hold_back(self, limits: tuple[Limit, ...], priority: int, seq: int) -> bool:
        """Whether this event would take room that is kept for one before it."""
        for limit in limits if self._kept_for else ():
            if limit in self._kept_for and self._kept_for[limit] < (-priority, seq) and self._allowance.room(limit) < 2:
                return True
        return False

    def _can_wait(self, kept: Limit, awaited: Limit) -> bool:
        if self._allowance.room(awaited) > 0:
            return False
        if (seconds := self._allowance.time_to_room(awaited)) is not None:
            return seconds <= (kept.interval or LONGEST_IDLE)
        return not kept.interval and (kept.max_in_flight or 0) > 1  # Its other slots go on working.
