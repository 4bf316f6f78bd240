"""Reading records back from the store, repairing what is damaged on the way, and saying so."""

import logging
from collections.abc import Mapping, Sequence

from tardis.core.actions import act_on
from tardis.core.ledger import Ledger
from tardis.core.moment import stamp
from tardis.log import Log, Until
from tardis.place import Place, Record, position_of
from tardis.runtime import Clock, Threads
from tardis.store import lines
from tardis.store.interface import Mended, Range, Scan, Store

log = logging.getLogger("tardis.store")


class Archive:
    """Nothing that fails its checksum is returned, and every repair or loss ends up in `Ledger.repairs`."""

    def __init__(self, store: Store, threads: Threads, clock: Clock, journal: Log, ledger: Ledger) -> None:
        self._store = store
        self._threads = threads
        self._clock = clock
        self._log = journal
        self._ledger = ledger

    async def events(self, places: Mapping[int, Place]) -> dict[int, bytes]:
        """The events' records by seq. One that is left out could be read from neither of its copies."""
        cached = self._log.cached
        found = {seq: line for seq, place in places.items() if (line := cached(place))}
        if len(found) < len(places):
            wanted = {seq: place for seq, place in places.items() if seq not in found}
            read = await self._threads.reader(self._store.read, list(wanted.values()))
            if len(read) < len(wanted):
                read |= (await self.mend([seq for seq, place in wanted.items() if place not in read])).lines
            for seq, place in wanted.items():
                if place in read:
                    found[seq] = read[place]
                elif (moved := self._ledger.events.place(seq)) not in (None, place):
                    found |= await self.events({seq: moved})
        return found

    async def mend(self, seqs: Sequence[int]) -> Mended:
        """Make the two copies of these events agree, where they are still needed and already written."""
        events = self._ledger.events
        wanted = [
            (seq, place)
            for seq in seqs
            if (place := events.place(seq)) is not None
            and position_of(place) < self._log.synced
            and (seq in events.live or not self._is_gone((position_of(place), position_of(place) + 1)))
        ]
        mended = await self._threads.writer(self._store.mend, wanted)
        if mended.in_journal:
            self.report(f"{_events(mended.in_journal)} damaged in the journal and rebuilt from the event files")
        self._set_aside({seq for seq, place in wanted if place not in mended.lines and events.place(seq) == place})
        return mended

    async def records(self, places: Sequence[Place]) -> dict[Place, Record]:
        """Records that have no second copy, such as failed attempts. Those that cannot be read are left out."""
        if any(position_of(place) >= self._log.synced for place in places):
            await self._log.after(Until.SYNCED, None)
        found = await self._threads.reader(self._store.read, places) if places else {}
        return {place: lines.decode(line) for place, line in found.items()}

    async def scan(self, start: int, end: int, needles: Sequence[bytes] = ()) -> Scan:
        """One slice of history. `end` must be synced."""
        scan = await self._threads.history(self._store.scan, start, end, needles)
        self.note_missing(scan.missing)
        return scan

    async def scan_back(self, end: int, needles: Sequence[bytes]) -> Scan:
        scan = await self._threads.history(self._store.scan_back, end, needles)
        self.note_missing(scan.missing)
        return scan

    def note_missing(self, ranges: Sequence[Range]) -> bool:
        """Report the stretches of the journal that were not yet known to be gone. Returns whether any was."""
        news = [stretch for stretch in ranges if not self._is_gone(stretch)]
        if news:
            self._ledger.record({"op": "gap", "ranges": news, "horizon": ""}, self._clock.now())
            self.report(
                f"{sum(end - start for start, end in news):,} bytes of the journal, from position "
                f"{news[0][0]:,}, are damaged or missing. Pending events there are rebuilt from their "
                "files, if they have them; history there is gone, and finished events may be delivered again"
            )
        return bool(news)

    def report(self, message: str, *, lost: bool = False) -> None:
        log.log(logging.ERROR if lost else logging.WARNING, "%s", message)
        now = self._clock.now()
        self._ledger.record({"op": "repair", "time": stamp(now.wall), "message": message, "lost": lost}, now)

    def _set_aside(self, lost: set[int]) -> None:
        """As dead letters, events with no readable copy stay named and counted, and hold up nothing."""
        buried: set[int] = set()
        for client in self._ledger.clients.values() if lost else ():
            if seqs := sorted(client.backlog.pending.keys() & lost):
                act_on(self._ledger, "bury", client, seqs, self._clock.now())
                buried.update(seqs)
        if buried:
            named = ", ".join(map(str, sorted(buried)[:20])) + (", ..." if len(buried) > 20 else "")
            self.report(f"{_events(len(buried))} damaged beyond repair and set aside as dead: seq {named}", lost=True)

    def _is_gone(self, stretch: Range) -> bool:
        return any(start <= stretch[0] and stretch[1] <= end for start, end in self._ledger.gaps)


def _events(count: int) -> str:
    return "1 event was" if count == 1 else f"{count:,} events were"
