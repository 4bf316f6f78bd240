"""Checkpoints, and dropping the history that is too old, too large, or in the way on a full disk."""

import asyncio
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence

from tardis.archive import Archive
from tardis.catch_up import CatchUps
from tardis.config import Storage
from tardis.core.attempts import Attempts
from tardis.core.intake import write_again
from tardis.core.ledger import Ledger
from tardis.core.moment import stamp
from tardis.core.snapshot import Snapshot
from tardis.log import Log, Until
from tardis.place import Place, position_of, size_of
from tardis.runtime import Clock, Threads
from tardis.store import lines
from tardis.store.interface import Segment, Store

MOSTLY_DEAD = 0.25
"""A segment whose needed records take less than this share is emptied by copying them forward."""
RECHECK_PINNED = 60.0


class Cleanup:
    """A segment goes only if it lies before the older checkpoint and the newer one needs nothing in it.

    Either checkpoint, with the segments that are left, then still leads to the whole of the present state.
    """

    def __init__(
        self,
        settings: Storage,
        store: Store,
        threads: Threads,
        clock: Clock,
        journal: Log,
        ledger: Ledger,
        archive: Archive,
        catch_ups: CatchUps,
    ) -> None:
        self.checkpoints_owed = 0
        """Set to 2 after a repair, which puts the damage behind both checkpoints."""
        self.lock = asyncio.Lock()
        """Held for each step. Whoever else holds it can rely on the checkpoints and segments staying."""
        self._settings = settings
        self._store = store
        self._threads = threads
        self._clock = clock
        self._log = journal
        self._ledger = ledger
        self._archive = archive
        self._catch_ups = catch_ups
        self._needed: Counter[int] | None = None  # segment start -> bytes, at the newer checkpoint
        self._carried: set[int] = set()  # Once is enough: what is left after that could not be read.
        self._checkpoint_size = 0
        self._checkpoint_at = self._rolled_at = clock.now().steady
        self._rest = 0.0

    async def step(self, *, short_of_room: bool) -> None:
        now = self._clock.now().steady
        if now - self._rolled_at > max(1, self._settings.history / 8):
            self._rolled_at = now
            self._store.end_segment()
        if short_of_room and self._ledger.events.kept:
            self._ledger.record({"op": "expire_files"}, self._clock.now())
        if self._checkpoint_is_due(self._unwanted(short_of_room), now):
            await self._checkpoint()
        if self._needed is None:
            return
        older = self._store.checkpoints()[0]
        unwanted = [segment for segment in self._unwanted(short_of_room) if segment.end <= older]
        await self._drop([segment for segment in unwanted if not self._needed[segment.start]])
        thin = [s for s in unwanted if 0 < self._needed[s.start] < MOSTLY_DEAD * (s.end - s.start)]
        thin = [segment for segment in thin if segment.start not in self._carried]
        if thin and not self._log.refusal():
            await self._carry_forward(thin)

    def _unwanted(self, short_of_room: bool) -> list[Segment]:
        """The segments whose finished events are past `history` or `history_size`."""
        needed = self._needed or Counter()
        segments = self._store.segments()
        too_old = stamp(max(0, self._clock.now().wall - self._settings.history))
        excess = sum(s.end - s.start - needed[s.start] for s in segments) - self._settings.history_size
        wanted_from = min(
            (self._catch_ups.cursor(c) for client in self._ledger.catching_up for c in client.catch_ups),
            default=self._log.position,
        )
        unwanted = []
        for segment in segments[:-1]:
            if short_of_room or (segment.end <= wanted_from and (excess > 0 or "" < segment.time < too_old)):
                unwanted.append(segment)
                if needed[segment.start] < MOSTLY_DEAD * (segment.end - segment.start):
                    excess -= segment.end - segment.start - needed[segment.start]
        return unwanted

    def _checkpoint_is_due(self, unwanted: Sequence[Segment], now: float) -> bool:
        older, newer = self._store.checkpoints()
        grown = self._log.position - newer
        if self.checkpoints_owed or grown > max(2 * self._settings.segment_size, 2 * self._checkpoint_size):
            return True
        if not unwanted or now - self._checkpoint_at < self._rest:
            return False
        if self._needed is None or unwanted[-1].end > older:
            return True
        # What pins these segments may have been finished since.
        pinned = any(self._needed[segment.start] for segment in unwanted)
        return pinned and grown > 0 and now - self._checkpoint_at > min(RECHECK_PINNED, self._settings.history)

    async def _checkpoint(self) -> None:
        began = self._clock.now().steady
        if self._log.position == self._store.checkpoints()[1]:
            self._log.wake(commit=True)  # Two checkpoints cannot stand at one position.
            await self._log.after(Until.SYNCED_AT_LAST, None)
        position, snapshot = self._log.position, Snapshot(self._ledger)
        await self._log.after(Until.SYNCED_AT_LAST, None)
        try:
            self._checkpoint_size, self._needed = await self._threads.chores(self._save, position, snapshot)
            self.checkpoints_owed = max(0, self.checkpoints_owed - 1)
        finally:
            self._checkpoint_at = self._clock.now().steady
            self._rest = 10 * (self._checkpoint_at - began)

    def _save(self, position: int, snapshot: Snapshot) -> tuple[int, Counter[int]]:
        size = self._store.save_checkpoint(position, snapshot.records())
        starts = [-1, *(segment.start for segment in self._store.segments())]
        needed: Counter[int] = Counter()
        for place in snapshot.needed():
            needed[starts[bisect_right(starts, position_of(place)) - 1]] += size_of(place)
        return size, needed

    async def _drop(self, segments: list[Segment]) -> None:
        if segments:
            ranges, horizon = [(s.start, s.end) for s in segments], max(s.time for s in segments)
            self._ledger.record({"op": "gap", "ranges": ranges, "horizon": horizon}, self._clock.now())
            await self._log.after(Until.SYNCED_AT_LAST, None)
            await self._threads.writer(self._store.drop, segments)
            self._carried.difference_update(segment.start for segment in segments)

    async def _carry_forward(self, segments: list[Segment]) -> None:
        """Copy what these segments still hold to the journal's end. The next checkpoint then frees them."""
        for segment in segments:
            start = segment.start
            while start < segment.end:
                scan = await self._archive.scan(start, segment.end)
                start = scan.next
                for position, line in scan.lines:
                    self._carry(position, line)
                await self._log.after(Until.SYNCED_AT_LAST, None)
            self._carried.add(segment.start)
        self.checkpoints_owed = max(1, self.checkpoints_owed)

    def _carry(self, position: int, line: bytes) -> None:
        ledger, now = self._ledger, self._clock.now()
        if lines.is_event(line):
            event = lines.decode(line)
            if event["seq"] in ledger.events.live and _is_at(ledger.events.place(event["seq"]), position):
                write_again(ledger, event, now)
        elif lines.has_op(line, b"fail") or lines.has_op(line, b"fail_copy"):
            failure = lines.decode(line)
            client = ledger.clients.get(failure["client"])
            attempts = client.backlog.attempts_at(failure["seq"]) if client else Attempts()
            if any(_is_at(place, position) for _, place in attempts.notes):
                del failure["crc"]
                ledger.record(failure | {"op": "fail_copy"}, now)


def _is_at(place: Place | None, position: int) -> bool:
    return place is not None and position_of(place) == position
