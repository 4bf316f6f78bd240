"""A test's view of a router: what has happened, whether anything is still to happen, and skipping to it."""

import asyncio
import time
from typing import NamedTuple

from tardis.core.client import ClientId
from tardis.engine.operator import Operator
from tardis.store import lines
from tardis_client import Event
from tardis_client._node.fixture_clients import FixtureClients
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
    """How a wait or a skip ended."""

    failures: list[Failure]
    complaint: str
    """Why the test must fail, if it must."""


class SkippingWall:
    """A wall clock that is ahead of the real one by all that the test has skipped."""

    def __init__(self) -> None:
        self._skipped = 0.0

    def skip(self, seconds: float) -> None:
        self._skipped += seconds

    def __call__(self) -> float:
        return time.time() + self._skipped


class Timeline:
    """Follows a router's journal for a test, waits for it to come to rest, and moves its time on.

    It runs on the router's loop. Skipping moves the wall clock and the back-offs, and never the steady clock,
    on which leases and nodes time out.
    """

    def __init__(self, operator: Operator, wall: SkippingWall, clients: FixtureClients) -> None:
        self.wall = wall
        self._operator = operator
        self._clients = clients
        self._read_to = 0
        self._reading = asyncio.Lock()
        self._events: dict[int, Event] = {}
        self._failures: list[Failure] = []  # not yet reported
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
                    self.wall.skip(step)
                    await self._operator.skip(step)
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
        operator = self._operator
        while True:
            position = operator.position
            await self._read_journal()
            if self._failures and not allow_failures:
                return
            self._waiting_for = "a client in this process is still connecting, publishing or handling a broadcast"
            clients_rest = await self._clients.is_at_rest()
            work = [text for client in operator.clients() if (text := self._work(client, for_absent))]
            if operator.release_due():
                work.append("a delayed event is coming due")
            if work:
                self._waiting_for = "; ".join(work)
            elif clients_rest:
                self._waiting_for = "new events keep coming"
                if position == operator.position:
                    return
            await asyncio.sleep(POLL)

    def _work(self, client: ClientId, for_absent: bool) -> str | None:
        """What the id has yet to do now. Only `for_absent` counts what no connected node would take."""
        backlog, now = client.backlog, self._operator.now()
        if client.catch_ups:
            return f"{client.name!r} is catching up"
        if backlog.next_expiry() <= now.wall:
            return f"an event of {client.name!r} is expiring"
        for event_type, schedule in client.schedules.items():
            is_held = schedule.last and backlog.is_pending(schedule.last["seq"])
            if schedule.next_at and schedule.next_at <= now.wall and not is_held:
                return f"{event_type!r} is coming due"
        declared = {p for node in self._operator.nodes(client) if node.requests for p in node.patterns}
        for seq in backlog.pending():
            event_type = backlog.type_of(seq) or ""
            match backlog.state_of(seq):
                case "in_flight" if for_absent or not backlog.leases[seq].pulled:
                    return f"{client.name!r} is still handling {event_type!r}"
                case "backing_off" if (backlog.due_at(seq, now) or 0) <= now.wall:
                    return f"{event_type!r} is coming due for {client.name!r}"
                case "waiting" if not declared.isdisjoint(backlog.subscriptions_for(event_type)):
                    if (wait := backlog.wait_of(seq, now)) is None:
                        return f"{client.name!r} has yet to take {event_type!r}"
                    if for_absent or (wait.until is not None and wait.until <= now.wall):
                        return f"{event_type!r} waits for {wait.option}={wait.value!r} of {client.name!r}; try skip()"
                case "waiting" if for_absent:
                    return f"{event_type!r} is pending for {client.name!r}, which has no running node that handles it"
        return None

    def _until_next(self) -> float:
        now = self._operator.now()
        waits = [self._operator.delayed().next_time() - now.wall]
        for client in self._operator.clients():
            ticks = [each.next_at for each in client.schedules.values() if each.next_at and each.next_at > now.wall]
            next_time = min(client.backlog.next_expiry(), client.backlog.offers.next_time(now.wall), *ticks)
            waits += [client.backlog.next_retry() - now.steady, next_time - now.wall]
        return max(0, min(waits))

    async def _read_journal(self) -> None:
        operator = self._operator
        async with self._reading:
            await operator.sync()
            end = operator.synced
            while self._read_to < end:
                scan = await operator.scan(self._read_to, end)
                self._read_to = scan.next
                for _, line in scan.lines:
                    self._note(line)

    def _note(self, line: bytes) -> None:
        if lines.has_op(line, b"event"):
            record = lines.decode(line)
            self._events[record["seq"]] = Event(record)
        elif lines.has_op(line, b"fail"):
            record = lines.decode(line)
            event, error = self._events[record["seq"]], record["error"] or record["outcome"]
            self._failures.append(Failure(record["client"], event, record["attempt"], error, record["dead"]))
