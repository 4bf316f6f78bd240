"""Giving client ids past events: those that a new subscription is owed, and replays."""

import asyncio
import logging
from dataclasses import dataclass, field

from tardis.archive import Archive
from tardis.core import subscriptions
from tardis.core.client import CatchUp, ClientId
from tardis.core.intake import Room
from tardis.core.ledger import Ledger
from tardis.log import Log, Until
from tardis.place import Record
from tardis.runtime import Clock
from tardis.store import lines
from tardis.store.interface import Store

log = logging.getLogger("tardis.delivery")

PAUSE = 0.5


@dataclass
class _Cancels:
    """The events that a stretch of the journal says were withdrawn."""

    start: int
    end: int
    seqs: set[int] = field(default_factory=set)


class CatchUps:
    """One slice of the journal at a time, for each id in turn. A slice's events and its cursor share a batch."""

    def __init__(self, store: Store, clock: Clock, journal: Log, ledger: Ledger, archive: Archive, room: Room) -> None:
        self._store = store
        self._clock = clock
        self._log = journal
        self._ledger = ledger
        self._archive = archive
        self._room = room
        self._work = asyncio.Event()
        self._cancels: _Cancels | None = None  # kept from slice to slice, so that the search is made once

    def wake(self) -> None:
        if self._ledger.catching_up:
            self._work.set()

    def cursor(self, running: CatchUp) -> int:
        """Where it reads next: it skips the segments that ended before the time it reaches back to."""
        since = min((reach.since for reach in running.reaches), default=None)
        for segment in self._store.segments():
            if since is not None and segment.end > running.cursor and (segment.time or since) >= since:
                return min(max(segment.start, running.cursor), running.end)
        return running.end

    async def next_slice(self, running: CatchUp) -> tuple[int, list[Record]]:
        """The events first stored in its next slice of the journal, and where that ends."""
        cursor = self.cursor(running)
        if cursor >= running.end:
            return cursor, []
        scan = await self._archive.scan(cursor, running.end)
        events = [lines.decode(line) for _, line in scan.lines if lines.has_op(line, b"event")]
        if cursor < self._ledger.cancels_end:
            withdrawn = await self._withdrawn([event for event in events if "due" in event], cursor)
            events = [event for event in events if event["seq"] not in withdrawn]
        return scan.next, events

    async def run(self) -> None:
        while True:
            for client in list(self._ledger.catching_up):
                await self._log.after(Until.SYNCED_AT_LAST, None)
                try:
                    await self._advance(client)
                except OSError as error:
                    log.error("cannot read history for %r: %s", client.name, error)
                    await asyncio.sleep(PAUSE)
            if not self._ledger.catching_up:
                self._cancels = None
            self._work.clear()
            self.wake()
            await self._work.wait()

    async def _advance(self, client: ClientId) -> None:
        if not client.catch_ups or client.catch_ups[0].end > self._log.synced:
            return
        running = client.catch_ups[0]
        cursor, events = await self.next_slice(running)
        if not client.catch_ups or client.catch_ups[0] is not running:
            return
        owed = subscriptions.owed(client, running, events)
        if owed and self._room.check():
            await asyncio.sleep(PAUSE)  # Copies take disk like any new event, so they wait for room too.
            return
        subscriptions.catch_up(self._ledger, client, owed, cursor, self._clock.now())
        if cursor >= running.end:
            self._say_done(client, running)

    async def _withdrawn(self, events: list[Record], start: int) -> set[int]:
        """Those that were cancelled, or may have been in history that clean-up has dropped.

        One that an id still holds was not, though it may be during the search.
        """
        ledger, delayed = self._ledger, {event["seq"] for event in events}
        if self._cancels is None or start < self._cancels.start:
            self._cancels = _Cancels(start, start)
        found, unsure = self._cancels, set(delayed)
        while finished := {seq for seq in unsure if seq not in ledger.events.live}:
            unsure -= finished
            end = await self._log.after(Until.SYNCED_AT_LAST, ledger.cancels_end)
            while found.end < end:
                scan = await self._archive.scan(found.end, end, [b'"op":"cancel"'])
                for _, line in scan.lines:
                    found.seqs.update(lines.decode(line)["seqs"] if lines.has_op(line, b"cancel") else ())
                found.end = max(found.end, scan.next)
        withdrawn = delayed & found.seqs
        if any(start <= gap < ledger.cancels_end for gap, _ in ledger.gaps):
            # These are past history already, and are here only because something else pins their segment.
            withdrawn |= {event["seq"] for event in events if event["published_at"] <= ledger.horizon} - unsure
        return withdrawn

    def _say_done(self, client: ClientId, done: CatchUp) -> None:
        what = f"{'replay' if done.replay else 'catch-up'} of {[reach.pattern for reach in done.reaches]}"
        level = logging.INFO if done.added else logging.DEBUG
        log.log(level, "%s for %r added %d earlier events", what, client.name, done.added)
        if any(reach.since < self._ledger.horizon for reach in done.reaches):
            log.warning("%s for %r: history reaches back only to %s", what, client.name, self._ledger.horizon)
