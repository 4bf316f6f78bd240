"""Publishing the rows of an outbox, each once."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, Self

from tardis_client._outbox.lease import RelayLease
from tardis_client._outbox.rounds import ROUND_ROWS, ROUND_SIZE, in_lines, next_round
from tardis_client._outbox.table import Execute, LeaseTable, OutboxTable, Row
from tardis_client._program.text import printable
from tardis_client.client import Client
from tardis_client.errors import CannotConnect, TardisError, TimedOut
from tardis_client.protocol import Frame
from tardis_client.protocol.events import content_digests

log = logging.getLogger("tardis_client.outbox")

LOOK_EVERY = 0.025
"""An empty table is read this often. Unlike a notification, that costs a commit nothing, and works with any driver."""
TROUBLE_WAIT = 1.0
STATEMENT_WITHIN = 30.0
READY_FOR = 10.0
REMIND_EVERY = 60.0
CLOCKS_DIFFER = 300.0
"""How far the dates of two relays' machines may be apart."""

_FOR_GOOD = ("invalid", "too_large", "forbidden", "id_conflict")
"""The refusals that are about the row itself, so that sending it again would not help."""


class _RelayClient(Client):
    """A client that can also ask what its id has published."""

    async def stored_among(self, events: Sequence[Frame], age: float) -> set[str]:
        """The ids of those events that the client id has published within so many seconds."""
        columns = ([event.get(name, "") for event in events] for name in ("type", "key", "payload"))
        missing = dict(zip((event["id"] for event in events), content_digests(*columns), strict=True))
        stored = set[str]()
        for ask in self._each_router():
            page: Frame = {"next": None}
            while missing:
                page = await ask({"op": "lookup", "events": missing, "age": age, "cursor": page["next"]})
                stored.update(page["stored"])
                missing = {event_id: digest for event_id, digest in missing.items() if event_id not in stored}
                if page["next"] is None:
                    break
        return stored


class OutboxRelay:
    """Sends the committed rows of an outbox to the router, and deletes each once the router has it.

    A row is marked before it is sent, and a marked row is looked up before it is sent again. The router recognises a
    resend by its id only for some minutes, while a lookup reaches as far back as its history.
    """

    def __init__(self, execute: Execute, client_id: str, **address: Any) -> None:
        self._client = _RelayClient(client_id, **address)
        self._table = OutboxTable(partial(_in_time, execute))
        self._lease = RelayLease(LeaseTable(partial(_in_time, execute)))
        self._round_size = ROUND_SIZE
        self._worked_at = -math.inf
        self._closing = asyncio.Event()
        self._running: asyncio.Future[None] | None = None
        self._logged: dict[str, float] = {}

    @property
    def is_ready(self) -> bool:
        """Whether the router and the database have both answered lately. A worker's `/readyz` goes by this."""
        return time.monotonic() - self._worked_at < READY_FOR

    async def run(self) -> None:
        """Send rows until this is cancelled or the relay is closed. It waits out a router or a database that is away.

        Raises `CannotConnect` if the URL, the token or the certificate is wrong.
        """
        self._closing, self._running = asyncio.Event(), asyncio.get_running_loop().create_future()
        try:
            async with self._client:
                while not self._closing.is_set():
                    if wait := await self._take_turn():
                        with suppress(TimeoutError):
                            await asyncio.wait_for(self._closing.wait(), wait)
        finally:
            with suppress(Exception):  # Without this, another relay only takes some seconds longer.
                await self._lease.release()
            self._running.set_result(None)

    async def drain(self) -> None:
        """Send all the rows that can be sent now, and return. Unlike `run`, it raises whatever goes wrong."""
        async with self._client:
            try:
                while rows := await self._table.sendable(ROUND_ROWS):
                    await self._client.ready()
                    if not await self._send_round(rows):
                        await asyncio.sleep(LOOK_EVERY)
            finally:
                await self._lease.release()

    async def close(self) -> None:
        """Finish the rows that are being sent, and stop."""
        await asyncio.sleep(0)  # A task that was just made to call `run` gets to do so first.
        self._closing.set()
        if self._running:
            await asyncio.shield(self._running)

    async def __aenter__(self) -> Self:
        self._task = asyncio.create_task(self.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
        await self._task

    async def _take_turn(self) -> float:
        """Send a round of rows, if there are any. Returns how long to wait before the next."""
        try:
            try:
                await self._client.ready(TROUBLE_WAIT)
            except TimedOut:
                return 0  # The client has logged why.
            began = time.monotonic()
            rows = await self._table.sendable(ROUND_ROWS)
            took = time.monotonic() - began
            has_sent = bool(rows) and await self._send_round(rows)
            self._worked_at = time.monotonic()
            if has_sent:
                return 0
            if self._is_time_to_log("set aside") and (count := await self._table.count_set_aside()):
                log.warning("rows of tardis_outbox that the router refused, and that block their keys: %d", count)
            return min(TROUBLE_WAIT, max(LOOK_EVERY, 2 * took))  # Many blocked rows make the read slow.
        except CannotConnect:
            raise
        except Exception as error:  # Each driver has its own errors for a database that is away.
            cause = printable(f"{type(error).__name__}: {str(error).partition(chr(10))[0]}")
            if self._is_time_to_log(type(error).__name__):
                log.warning("the relay cannot go on now, and keeps trying: %s", cause)
            return TROUBLE_WAIT

    async def _send_round(self, rows: list[Row]) -> bool:
        """Send some of these rows, which are the first. Returns False if another relay is at work."""
        term = self._lease.term
        if not await self._lease.hold():
            return False
        if self._lease.term != term:
            return True  # Another relay may have sent these since they were read.
        async with self._lease.renewing():
            if not (rows := await self._without_withdrawn(next_round(rows, self._round_size))):
                return True
            await self._table.mark(ids := [row.id for row in rows], time.time())
            events = await self._table.events(ids)
            done = await self._stored_before(rows, events)
        try:
            if self._lease.term == term:
                unsent = [row for row in rows if row.id not in done and (row.is_cancel or row.id in events)]
                await self._send_lines(unsent, events, done)
        finally:
            await self._table.delete(done)
        return True

    async def _without_withdrawn(self, rows: list[Row]) -> list[Row]:
        withdrawn = set(await self._table.withdrawn_timers(rows[-1].id) if any(row.timer for row in rows) else ())
        await self._table.delete(withdrawn)
        return [row for row in rows if row.id not in withdrawn]

    async def _send_lines(self, rows: list[Row], events: Mapping[int, Frame], done: set[int]) -> None:
        """Send all lines side by side. If the link is too slow for so much, the next round is smaller."""
        lines = (self._send_line(line, events, done) for line in in_lines(rows))
        for error in filter(None, await asyncio.gather(*lines, return_exceptions=True)):
            if isinstance(error, TimedOut):
                self._round_size = sum(row.size for row in rows) // 4
            raise error
        self._round_size = min(ROUND_SIZE, self._round_size * 5 // 4 + 1024)

    async def _stored_before(self, rows: Sequence[Row], events: Mapping[int, Frame]) -> set[int]:
        """The rows that an earlier try has brought to the router."""
        marks = {row.id: row.sent_at for row in rows if row.sent_at is not None and row.id in events}
        if not marks:
            return set()
        age = max(0, time.time() - min(marks.values())) + CLOCKS_DIFFER
        stored = await self._client.stored_among([events[row_id] for row_id in marks], age)
        return {row_id for row_id in marks if events[row_id]["id"] in stored}

    async def _send_line(self, line: list[Row], events: Mapping[int, Frame], done: set[int]) -> None:
        """Send rows of which none may be stored unless all before it are. Each that is stored is added to `done`."""
        try:
            await self._send(line, events)
            done.update(row.id for row in line)
        except TardisError as error:
            if isinstance(error, CannotConnect) or error.code not in _FOR_GOOD:
                raise
            if len(line) == 1:
                await self._set_aside(line[0], error)
                return
            first, second = line[: len(line) // 2], line[len(line) // 2 :]
            await self._send_line(first, events, done)
            if first[-1].id in done:
                await self._send_line(second, events, done)

    async def _send(self, rows: list[Row], events: Mapping[int, Frame]) -> None:
        """Nothing is sent after the lease has ended, as by a relay that was frozen."""
        first, timeout = rows[0], self._lease.time_left()
        if timeout <= 0:
            raise TimedOut("the round took longer than the relay's lease", "timeout")
        if first.is_cancel:
            await self._client.cancel(first.timer or "", key=first.event_key, timeout=timeout)
        elif len(rows) == 1:
            await self._client.publish(**events[first.id], timeout=timeout)
        else:
            await self._client.publish_many([events[row.id] for row in rows], timeout=timeout)

    async def _set_aside(self, row: Row, error: TardisError) -> None:
        cause = printable(f"{error.code}: {error}")
        await self._table.set_aside(row.id, cause, maybe_stored=error.maybe_stored)
        blocks = not row.is_cancel and (row.event_key or row.timer)
        log.error(
            "row %d of tardis_outbox is set aside%s: %s. Delete it, or set its error to null to send it again",
            row.id,
            f", and later events of {blocks!r} wait for it" if blocks else "",
            cause,
        )

    def _is_time_to_log(self, subject: str) -> bool:
        if subject in self._logged and time.monotonic() - self._logged[subject] < REMIND_EVERY:
            return False
        self._logged[subject] = time.monotonic()
        return True


async def _in_time(execute: Execute, statement: str, values: Mapping[str, Any]) -> Sequence[Sequence[Any]]:
    """Run a statement, but leave it behind if it hangs, as after a failover. The next then takes another connection."""
    task = asyncio.ensure_future(execute(statement, values))
    try:
        await asyncio.wait([task], timeout=STATEMENT_WITHIN)
    finally:
        has_hung = task.cancel()
    if has_hung:
        raise TimeoutError(f"the database has not answered for {STATEMENT_WITHIN:g} s")
    return task.result()
