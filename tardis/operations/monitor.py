"""What takes time to see: rates, how long events have waited, and backlogs that keep growing."""

import asyncio
from collections import deque
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from tardis.core.client import ClientId
from tardis.core.moment import stamp
from tardis.operations.selection import read_events
from tardis.place import Record
from tardis.router import Router

EVERY = 2.0
SAMPLES = 300
GROWTH_EVERY = 5
"""A backlog is noted at every fifth sample, and is growing once it has risen three times running."""
GROWTH_STEPS = 3
GROWTH_AT_LEAST = 50


class Oldest(NamedTuple):
    seq: int
    since: str


def due_now(client: ClientId) -> int:
    """Pending events that are not scheduled for later."""
    return len(client.backlog.pending) - len(client.backlog.delayed.due)


class Monitor:
    """A look reads at most one event for each client id."""

    def __init__(self, router: Router) -> None:
        self.samples: deque[Record] = deque(maxlen=SAMPLES)
        self.oldest: dict[ClientId, Oldest] = {}
        self._router = router
        self._backlogs: dict[ClientId, list[int]] = {}

    def is_growing(self, client: ClientId) -> bool:
        sizes = self._backlogs.get(client, [])
        rising = len(sizes) > GROWTH_STEPS and all(earlier < later for earlier, later in pairwise(sizes))
        return rising and due_now(client) - sizes[0] >= GROWTH_AT_LEAST

    def waiting_since(self, client: ClientId) -> str | None:
        oldest = self.oldest.get(client)
        return oldest.since if oldest and due_now(client) else None

    async def run(self) -> None:
        router, clients = self._router, self._router.ledger.clients
        before, then, turn = self._counts(), router.clock.now().steady, 0
        while True:
            with suppress(OSError):  # The age is then out of date; delivery reports the fault.
                await self._find_oldest()
            await asyncio.sleep(EVERY)
            counts, now = self._counts(), router.clock.now()
            rates = {
                name: round(
                    sum(new[i] - before.get(c, (0, 0, 0))[i] for c, new in counts.items()) / (now.steady - then), 1
                )
                for i, name in enumerate(("published", "acked", "failed"))
            }
            pending = sum(len(client.backlog.pending) for client in counts)
            self.samples.append({"time": stamp(now.wall), **rates, "pending": pending})
            if turn % GROWTH_EVERY == 0:
                self._backlogs = {
                    c: [*self._backlogs.get(c, [])[-GROWTH_STEPS:], size]
                    for c in clients.values()
                    if (size := due_now(c))
                }
            before, then, turn = counts, now.steady, turn + 1

    def _counts(self) -> dict[ClientId, tuple[int, int, int]]:
        return {c: (c.counts.published, c.counts.acked, c.counts.failed) for c in self._router.ledger.clients.values()}

    async def _find_oldest(self) -> None:
        """Events join at the back, so the oldest stays the oldest for as long as it is pending."""
        oldest, changed = {}, {}
        for client in filter(due_now, self._router.ledger.clients.values()):
            known, backlog = self.oldest.get(client), client.backlog
            if known and known.seq in backlog.pending:
                oldest[client] = known
            elif seq := backlog.oldest_due():
                changed[client] = seq
        now = stamp(self._router.clock.now().wall)  # A delayed event may have been sent early.
        since = {
            event["seq"]: min(now, max(event["published_at"], event.get("due", ""), event.get("time", "")))
            async for event in read_events(self._router, sorted(set(changed.values())))
        }
        self.oldest = oldest | {client: Oldest(seq, since[seq]) for client, seq in changed.items() if seq in since}
