"""The router's wall clock, as a node can know it."""

import asyncio
import math

from tardis_client.protocol import Frame


class RouterClock:
    """Follows the time that the router writes in its frames, so that expiry does not depend on this machine's date.

    A reply is stamped after its request was sent and before it arrives, which bounds the distance between the two
    clocks. Within those bounds the router's is taken to be as far ahead as it can be.
    """

    def __init__(self) -> None:
        self._time = asyncio.get_running_loop().time
        self._ahead_by = math.inf
        self._least_ahead_by = -math.inf

    def now(self) -> float:
        return self._time() + self._ahead_by

    def delay_since(self, stamp: float) -> float:
        """The time since the router sent a frame with this stamp, less what the network always takes."""
        return self._time() + self._least_ahead_by - stamp

    def note(self, frame: Frame, asked_at: float = -math.inf) -> None:
        """Take in a frame that has just arrived. `asked_at` is when the request that it answers was sent."""
        if stamp := frame.get("clock"):
            self._ahead_by = max(min(self._ahead_by, stamp - asked_at), least := stamp - self._time())
            if not least < self._least_ahead_by <= self._ahead_by:
                self._least_ahead_by = least
