"""A test's view of a router: what has happened, whether anything is still to happen, and skipping to it."""

import asyncio
import heapq
import math
import time
from typing import NamedTuple

from tardis.core.client import ClientId
from tardis.core.moment import unstamp
from tardis.log import Until
from tardis.router import Router
from tardis.store import lines
from tardis_client import Event
from tardis_client.census import Census
from tardis_client.protocol import MAX_DELAY, matches

POLL = 0.001
SHOWN_FAILURES = 5


class Failure(NamedTuple):
    """One failed attempt."""

    client_id: str
    event: Event
    attempt: int
    error: str
    dead: bool

    def __str__(self) -> str:
        fate = ", and it is a dead letter" if self.dead else ""
        what = f"{self.event.type!r} (id {self.event.id!r})"
        return f"{self.client_id!r} failed on {what} at attempt {self.attempt}{fate}:\n{self.error}"


class Outcome(NamedTuple):
    failures: list[Failure]
    complaint: str
    """Why the test must fail, if it must."""


class SkippingWall:
    def __init__(self) -> None:
        self.skipped = 0.0

    def __call__(self) -> float:
        return time.time() + self.skipped


class Timeline:
    """It runs on the router's loop. Skipping moves the wall clock and the back-offs, and never the steady clock,
    on which leases and nodes time out.
    """

    def __init__(self, router: Router, wall: SkippingWall, census: Census) -> None:
        self.wall = wall
        self._router = router
        self._census = census
        self._read_to = 0
        self._reading = asyncio.Lock()
        self._events: dict[int, Event] = {}
        self._failures: list[Failure] = []  # not yet reported
        self._due: list[float] = []  # a heap, from the journal: a delayed broadcast is in no backlog
        self._waiting_for = ""

    async def published(self, pattern: str) -> list[Event]:
        await self._read_journal()
        return [event for event in self._events.values() if matches(pattern, event.type)]

    async def wait_until_handled(self, allow_failures: bool, timeout: float) -> Outcome:
        return await self._advance(0, allow_failures, timeout, for_absent=True)

    async def skip(self, duration: float, allow_failures: bool, timeout: float) -> Outcome:
        if not 0 <= duration <= MAX_DELAY:
            raise ValueError(f"cannot skip {duration:g} s; time goes forward, by ten years at most at once")
        return await self._advance(duration, allow_failures, timeout, for_absent=False)

    async def _advance(self, left: float, allow_failures: bool, timeout: float, *, for_absent: bool) -> Outcome:
        complaints = []
        try:
            async with asyncio.timeout(timeout):
                await self._come_to_rest(allow_failures, for_absent)
                while left > 0 and (allow_failures or not self._failures):
                    step = min(left, self._until_next())
                    left -= step
                    await self._move_on(step)
                    await self._come_to_rest(allow_failures, for_absent)
        except TimeoutError:
            unskipped = f", with {left:g} s left to skip" if left else ""
            complaints.append(f"not done in {timeout:g} s{unskipped}: {self._waiting_for}")
        failures, self._failures = self._failures, []
        if not allow_failures:
            complaints += map(str, failures[:SHOWN_FAILURES])
            if len(failures) > SHOWN_FAILURES:
                complaints.append(f"and {len(failures) - SHOWN_FAILURES} more failures")
        return Outcome(failures, "\n".join(complaints))

    async def _come_to_rest(self, allow_failures: bool, for_absent: bool) -> None:
        """Rest is a look at the clients and the backlogs during which nothing was added to the journal."""
        router = self._router
        while True:
            position = router.log.position
            await self._read_journal()
            if self._failures and not allow_failures:
                return
            self._waiting_for = "a client in this process is still connecting, publishing or handling a broadcast"
            clients_rest = await self._census.is_at_rest()
            work = [text for client in router.ledger.clients.values() if (text := self._work(client, for_absent))]
            if work:
                self._waiting_for = "; ".join(work)
            elif clients_rest:
                self._waiting_for = "new events keep coming"
                if position == router.log.position:
                    return
            await asyncio.sleep(POLL)

    def _work(self, client: ClientId, for_absent: bool) -> str | None:
        """What the id has yet to do now. Only `for_absent` counts what no connected node would take."""
        backlog, now = client.backlog, self._router.clock.now()
        if client.catch_ups:
            return f"{client.name!r} is catching up"
        declared = {p for node in self._router.delivery.nodes(client) if node.takers for p in node.patterns}
        for seq, event_type in backlog.pending.items():
            if lease := backlog.leases.get(seq):
                if for_absent or not lease.pulled:
                    return f"{client.name!r} is still handling {event_type!r}"
            elif seq in backlog.delayed.due or seq in backlog.backing_off.due:
                delayed, backing_off = backlog.delayed.due.get(seq), backlog.backing_off.due.get(seq)
                if (delayed or math.inf) <= now.wall or (backing_off is not None and backing_off <= now.steady):
                    return f"{event_type!r} is coming due for {client.name!r}"
            elif seq not in backlog.lines.ahead and client.paused.isdisjoint(lane := client.lane_for(event_type)):
                if not declared.isdisjoint(lane):
                    return f"{client.name!r} has yet to take {event_type!r}"
                if for_absent:
                    return f"{event_type!r} is pending for {client.name!r}, which has no running node that handles it"
        return None

    def _until_next(self) -> float:
        now = self._router.clock.now()
        waits = [self._due[0] - now.wall] if self._due else []
        for client in self._router.ledger.clients.values():
            waits += [due - now.steady for due in client.backlog.backing_off.due.values()]
        return max(0, min(waits, default=math.inf))

    async def _move_on(self, step: float) -> None:
        router = self._router
        self.wall.skipped += step
        for client in router.ledger.clients.values():
            timers = client.backlog.backing_off
            for seq, due in list(timers.due.items()):
                timers.cancel(seq)
                timers.start(seq, due - step)
            router.ledger.stirred[client] = None
        await router.log.after(Until.SYNCED, None)  # As a batch closes, the stirred ids set their alarms anew.
        now = router.clock.now()
        router.commits.expire(now)
        router.delivery.tick(now)
        router.broadcast.tick(now)
        router.log.wake()
        while self._due and self._due[0] <= now.wall:
            heapq.heappop(self._due)

    async def _read_journal(self) -> None:
        router = self._router
        async with self._reading:
            await router.log.after(Until.SYNCED, None)
            end = router.log.synced
            while self._read_to < end:
                scan = await router.archive.scan(self._read_to, end)
                self._read_to = scan.next
                for _, line in scan.lines:
                    self._note(line)

    def _note(self, line: bytes) -> None:
        if lines.has_op(line, b"event"):
            record = lines.decode(line)
            self._events[record["seq"]] = Event(record)
            if "due" in record:
                heapq.heappush(self._due, unstamp(record["due"]))
        elif lines.has_op(line, b"fail"):
            record = lines.decode(line)
            event, error = self._events[record["seq"]], record["error"] or record["outcome"]
            self._failures.append(Failure(record["client"], event, record["attempt"], error, record["dead"]))
