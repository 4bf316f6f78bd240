"""One bound on the memory that large requests take together, from their first byte until they are dealt with."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from tardis.errors import Refusal

LARGEST_AT_ONCE = 16
"""The bound, in messages of the largest size."""
SMALL = 16 * 1024
"""A request of this size is always let in, so large uploads cannot keep acks out."""
SLOW_AFTER = 2.0


@dataclass(eq=False)
class Share:
    """What one body, or the frames of one WebSocket, take."""

    refuse: Callable[[Refusal], None]
    size: int = 0


class Budget:
    """When it runs out, an upload that is dragging on is refused first, so stalled peers cannot hold it."""

    def __init__(self, largest: int) -> None:
        self._free = LARGEST_AT_ONCE * largest
        self._arriving: dict[Share, float] = {}

    def resize(self, share: Share, size: int, *, arriving: bool) -> None:
        """To grow, it may refuse others, which then count as empty, or this share, which then stays as it was."""
        size = size if size > SMALL else 0
        while size - share.size > self._free:
            refusal = Refusal("limit_reached", "too many large requests are under way; try again")
            oldest = next(iter(self._arriving), share)
            if oldest is share or time.monotonic() - self._arriving[oldest] < SLOW_AFTER:
                self._arriving.pop(share, None)
                share.refuse(refusal)
                return
            self.release(oldest)
            oldest.refuse(refusal)
        self._free -= size - share.size
        share.size = size
        if arriving and size:
            self._arriving.setdefault(share, time.monotonic())
        else:
            self._arriving.pop(share, None)

    def release(self, share: Share) -> None:
        self.resize(share, 0, arriving=False)
