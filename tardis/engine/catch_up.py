"""Giving client ids past events: those that a new subscription is owed, and replays."""

import asyncio
import logging
import math
from typing import NamedTuple

from tardis.core import catch_ups
from tardis.core.catch_ups import Owed
from tardis.core.client import ClientId
from tardis.core.history import CatchUp, PastEvent
from tardis.core.ledger import Ledger
from tardis.core.quota import DiskQuota
from tardis.engine.journal_reader import JournalReader
from tardis.engine.journal_writer import JournalWriter, Until
from tardis.engine.runtime import Clock
from tardis.errors import Refusal
from tardis.pointers import Pointer, pointer_to, position_of, size_of
from tardis.store import lines
from tardis.store.interface import Store
from tardis.store.segments import SLICE

log = logging.getLogger("tardis.delivery")

PAUSE = 0.5
EVENTS_AT_ONCE = 500
REFERENCE_SIZE = 64
"""About what the journal takes for each event that a catch-up gives."""


class Slice(NamedTuple):
    """The events that entered history in one part of the journal."""

    events: list[PastEvent]
    lines: dict[Pointer, bytes]
    end: int


class CatchUps:
    """Runs every catch-up and replay, one slice of the journal at a time and for each client id in turn.

    An event is given by reference to its record, so any number of ids share one payload.
    """

    def __init__(
        self, store: Store, clock: Clock, writer: JournalWriter, ledger: Ledger, reader: JournalReader, quota: DiskQuota
    ) -> None:
        self._store = store
        self._clock = clock
        self._writer = writer
        self._ledger = ledger
        self._reader = reader
        self._quota = quota
        self._work = asyncio.Event()
        self._referred: list[tuple[int, int]] = []  # where events were given, and the oldest record among them

    def wake(self) -> None:
        if self._ledger.catching_up:
            self._work.set()

    def cursor(self, running: CatchUp) -> int:
        """Where it reads next: it skips the segments that ended before the time it reaches back to."""
        since = min((span.since for span in running.spans), default=None)
        for segment in self._store.segments():
            if since is not None and segment.end > running.cursor and (segment.time or since) >= since:
                return min(max(segment.start, running.cursor), running.end)
        return running.end

    def oldest_given_since(self, checkpoint: int) -> float:
        """The position of the oldest record that was made pending after the newest checkpoint."""
        self._referred = [(at, oldest) for at, oldest in self._referred if at >= checkpoint]
        return min((oldest for _, oldest in self._referred), default=math.inf)

    async def next_slice(self, running: CatchUp) -> Slice:
        cursor = self.cursor(running)
        if cursor >= running.end:
            return Slice([], {}, cursor)
        scan = await self._reader.scan(cursor, running.end)
        events: list[PastEvent] = []
        found, end, size = {}, scan.next, 0
        for position, line in scan.lines:
            if size > SLICE or len(events) >= EVENTS_AT_ONCE:  # A short `due` record can stand for many large events.
                end = position
                break
            if lines.is_event(line):
                found[pointer_to(position, len(line))] = line
            if lines.has_op(line, b"event") or lines.has_op(line, b"due"):
                events += (
                    past := catch_ups.past_events(
                        self._ledger, lines.decode_record(line), pointer_to(position, len(line))
                    )
                )
                size += sum(size_of(event.reference.pointer) for event in past)
        found |= await self._reader.lines([e.reference.pointer for e in events if e.reference.pointer not in found])
        return Slice(events, found, end)

    def owed(self, client: ClientId, running: CatchUp, read: Slice) -> Owed:
        """It leaves out the records that are gone, also those that clean-up has given up since they were read."""
        retained = [event for event in read.events if not self._ledger.is_gone(pointer_to(event.position, 0))]
        owed, expired = catch_ups.owed(client, running, retained, self._clock.now())
        return Owed([e for e in owed if e.pointer in read.lines and not self._ledger.is_gone(e.pointer)], expired)

    async def run(self) -> None:
        while True:
            advanced = False
            for client in list(self._ledger.catching_up):
                await self._writer.after(Until.SYNCED_AT_LAST, None)
                advanced |= await self._advance(client)
            if self._ledger.catching_up and not advanced:
                await asyncio.sleep(PAUSE)
            self._work.clear()
            self.wake()
            await self._work.wait()

    async def _advance(self, client: ClientId) -> bool:
        """Returns False if the id's catch-up has to wait for the disk."""
        if not client.catch_ups or client.catch_ups[0].end > self._writer.synced:
            return True
        running = client.catch_ups[0]
        try:
            read = await self.next_slice(running)
        except OSError as error:
            log.error("cannot read history for %r: %s", client.name, error)
            read = None
        if not client.catch_ups or client.catch_ups[0] is not running:
            return True
        if read is None or not self._give(client, self.owed(client, running, read), read):
            catch_ups.stall(self._ledger, client, self._clock.now())
            return False
        if read.end >= running.end:
            self._say_done(client, running)
        return True

    def _give(self, client: ClientId, owed: Owed, read: Slice) -> bool:
        """Returns False if there is no room. A finished event's file may be gone, and a pending one needs it back."""
        if owed.events:
            events = self._ledger.events
            unfiled = {e.seq: read.lines[e.pointer] for e in owed.events if not events.has_file(e.seq, e.pointer)}
            try:
                self._quota.take_files(len(unfiled), sum(map(len, unfiled.values())), REFERENCE_SIZE * len(owed.events))
            except Refusal:
                return False
            self._writer.file_again(unfiled)
            self._referred.append((self._writer.position, position_of(min(each.pointer for each in owed.events))))
        catch_ups.advance(self._ledger, client, owed, read.end, self._clock.now())
        return True

    def _say_done(self, client: ClientId, done: CatchUp) -> None:
        patterns = [pattern for span in done.spans for pattern in (span.types if done.replay else span.patterns)]
        what = f"{'replay' if done.replay else 'catch-up'} of {patterns}"
        level = logging.INFO if done.added else logging.DEBUG
        log.log(level, "%s for %r added %d earlier events", what, client.name, done.added)
        if done.expired:
            log.info("%s for %r passed over %d events that had expired", what, client.name, done.expired)
        if any(span.since < self._ledger.horizon for span in done.spans):
            log.warning("%s for %r: history reaches back only to %s", what, client.name, self._ledger.horizon)
