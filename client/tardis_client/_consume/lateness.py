"""Whether it is too late to start an event that a node holds."""

import asyncio

from tardis_client._connection.clock import RouterClock
from tardis_client.protocol import MAX_CREDIT, Frame


class NotStarted(Exception):
    """Raised in place of handling an event that has expired meanwhile. It goes back with no attempt counted."""


class Lateness:
    """Judges the events of one router by that router's clock."""

    def __init__(self, clock: RouterClock) -> None:
        self._clock = clock
        self._given_back: set[int] = set()

    def has_expired(self, fields: Frame) -> bool:
        """For an event with `start_by`. It also notes that time on the loop's clock, as `deadline`."""
        left: float = fields["start_by"] - self._clock.now()
        fields["deadline"] = asyncio.get_running_loop().time() + left
        return left <= 0

    def misses_its_turn(self, fields: Frame) -> bool:
        """Whether an event with `start_within` would start too close to the next under its rate.

        That is said of an event only once in a row, or it could never start on a node that is always late.
        """
        if fields["seq"] in self._given_back or self._clock.delay_since(fields["sent"]) <= fields["start_within"]:
            self._given_back.discard(fields["seq"])
            return False
        if len(self._given_back) >= MAX_CREDIT:  # Other nodes have had most of them.
            self._given_back.clear()
        self._given_back.add(fields["seq"])
        return True
