"""Reading records back from the store, repairing what is damaged on the way, and saying so."""

import asyncio
import logging
from collections.abc import Callable, Collection, Mapping, Sequence

from tardis.core.actions import act_on
from tardis.core.clock import stamp
from tardis.core.ledger import Ledger
from tardis.core.state import damage
from tardis.core.state.states import overlaps
from tardis.engine.journal_writer import JournalWriter, Until
from tardis.engine.runtime import Clock, Threads
from tardis.pointers import Pointer, position_of, size_of
from tardis.records import Json, Range
from tardis.store import lines
from tardis.store.findings import NAMED, Finding, events_named, listed, ranges_of
from tardis.store.interface import Repaired, Scan, Store
from tardis.store.lines import Needles
from tardis.words import some

log = logging.getLogger("tardis.store")


class JournalReader:
    """Reads records back: from the writer's cache if they are recent, and otherwise from the store.

    Nothing that fails its checksum is returned, and every repair or loss ends up in `Ledger.repairs`.
    """

    def __init__(self, store: Store, threads: Threads, clock: Clock, writer: JournalWriter, ledger: Ledger) -> None:
        self.damaged = asyncio.Event()
        """Set when the journal is found damaged: where there is some damage there may be more."""
        self.watchers: list[Callable[[Finding], None]] = []
        self._named_lost: set[int] = set()
        self._store = store
        self._threads = threads
        self._clock = clock
        self._writer = writer
        self._ledger = ledger

    async def events(self, pointers: Mapping[int, Pointer]) -> dict[int, bytes]:
        """The events' records by seq. One that is left out could be read from neither of its copies."""
        found = self._writer.cached(pointers)
        if len(found) < len(pointers):
            wanted = {seq: pointer for seq, pointer in pointers.items() if seq not in found}
            read = await self._threads.reader(self._store.read, list(wanted.values()))
            if len(read) < len(wanted):
                read |= (await self.repair([seq for seq, pointer in wanted.items() if pointer not in read])).lines
            for seq, pointer in wanted.items():
                if pointer in read:
                    found[seq] = read[pointer]
                elif (moved := self._ledger.events.pointer(seq)) not in (None, pointer):
                    found |= await self.events({seq: moved})
        return found

    async def fields(self, client: str, pointers: Mapping[tuple[str, str], Pointer]) -> dict[tuple[str, str], bytes]:
        """Records of state, by key and field name. One that cannot be read is left out, and its key is marked."""
        found = self._writer.cached(pointers)
        if len(found) == len(pointers):
            return found
        wanted = {name: pointer for name, pointer in pointers.items() if name not in found}
        read = await self._threads.reader(self._store.read, list(wanted.values()))
        lost, moved = {}, {}
        for (key, name), pointer in wanted.items():
            state = self._ledger.states.get(client, key)
            if pointer in read:
                found[key, name] = read[pointer]
            elif state and state.fields.get(name) == pointer:
                lost[position_of(pointer), position_of(pointer) + size_of(pointer)] = client, key
            elif state and name in state.fields:
                moved[key, name] = state.fields[name]
        if lost:
            self.damaged.set()
            self._mark_states(set(lost.values()), list(lost))
        return found | await self.fields(client, moved)

    def finish_unstored(self, missing: Sequence[Range]) -> None:
        """At a start: drop the events that a replayed record refers to, and whose own record damage has taken.

        No file brought them back, so they were finished, and their acks went with them. The store has reported that.
        """
        damaged = [stretch for stretch in missing if stretch[1] > self._store.checkpoints()[1]]
        if not damaged:
            return
        events, is_damaged = self._ledger.events, overlaps(damaged)
        gone = [seq for seqs in events.seqs() for seq, pointer in events.pointers(seqs).items() if is_damaged(pointer)]
        for client in self._ledger.clients.values() if gone else ():
            act_on(self._ledger, "discard", client, [seq for seq in gone if seq in client.backlog], self._clock.now())

    async def assess_states(self, missing: Sequence[Range], last_seq: int, changes: int) -> None:
        """At a start: mark the keys whose commits the replay may have met only in part, or not at all.

        `last_seq` and `changes` are the checkpoint's. Damage that was reported while the router ran counts too,
        since it is only now that the ledger lacks what was there.
        """
        states, position = self._ledger.states, self._store.checkpoints()[1]
        damaged = [stretch for stretch in missing if stretch[1] > position and stretch not in states.assessed]
        if not damaged or not (states.changes or states.tables):
            return
        assessment = damage.Assessment(last_seq, changes, damaged)
        while position < self._writer.synced:
            scan = await self._threads.history(self._store.scan, position, self._writer.synced)
            position = scan.next
            for at, line in scan.lines:
                assessment.see(at, lines.decode_record(line))
        keys, vanished = assessment.verdict(self._ledger, self._clock.now())
        self._ledger.record({"op": "state_assessed", "ranges": damaged}, self._clock.now())
        self._mark_states(keys.union(states.within(missing)), missing)
        if vanished:
            problem = f"whole commits may be gone from {self._describe(damaged)}"
            self.report(Finding(problem, "a key whose state began there may now have none", lost=True))

    async def repair(self, seqs: Sequence[int]) -> Repaired:
        """Make the two copies of these events agree, where they are still needed and already written."""
        events = self._ledger.events
        written = {seq: at for seq in seqs if (at := events.pointer(seq)) and position_of(at) < self._writer.synced}
        past = {seq for seq, pointer in written.items() if not events.is_live(seq) and self._ledger.is_gone(pointer)}
        wanted = [(seq, pointer) for seq, pointer in written.items() if seq not in past]
        if second := self._store.copies:
            repaired = await self._threads.writer(second.repair, wanted)
            if past:
                await self._threads.writer(second.convert, list(past))
        else:
            repaired = Repaired(
                await self._threads.reader(self._store.read, [pointer for _, pointer in wanted]), [], {}
            )
        if repaired.in_journal:
            self.damaged.set()
            patched = set(repaired.in_journal)
            where = self._describe([(position_of(p), position_of(p) + 1) for seq, p in wanted if seq in patched])
            self.report(Finding(f"{where} lost {events_named(ranges_of(patched))}", "rebuilt from the event files"))
        self._set_aside(
            {seq for seq, pointer in wanted if pointer not in repaired.lines and events.pointer(seq) == pointer}
        )
        return repaired

    async def records(self, pointers: Sequence[Pointer]) -> dict[Pointer, Json]:
        """Records that have no second copy, such as failed attempts. Those that cannot be read are left out."""
        if any(position_of(pointer) >= self._writer.synced for pointer in pointers):
            await self._writer.after(Until.SYNCED, None)
        return {pointer: lines.decode(line) for pointer, line in (await self.lines(pointers)).items()}

    async def lines(self, pointers: Sequence[Pointer]) -> dict[Pointer, bytes]:
        """Synced records as they are stored. Those that cannot be read are left out."""
        return await self._threads.reader(self._store.read, pointers) if pointers else {}

    async def scan(self, start: int, end: int, needles: Needles = ()) -> Scan:
        """One slice of history. `end` must be synced."""
        return await self._noted(await self._threads.history(self._store.scan, start, end, needles))

    async def scan_back(self, end: int, needles: Needles) -> Scan:
        return await self._noted(await self._threads.history(self._store.scan_back, end, needles))

    def note_missing(self, ranges: Sequence[Range]) -> bool:
        """Report the stretches of the journal that were not yet known to be gone. Returns whether any was."""
        news = [stretch for stretch in ranges if not self._is_gone(stretch)]
        if news:
            self._ledger.record({"op": "gap", "ranges": news, "horizon": ""}, self._clock.now())
            self.damaged.set()
            problem = (
                f"{sum(end - start for start, end in news):,} bytes are damaged or missing in "
                f"{self._describe(news)}, from position {news[0][0]:,}"
            )
            remedy = "history there is gone, and finished events may be delivered again"
            self.report(Finding(problem, remedy))
            self._mark_states(set(self._ledger.states.within(news)), news)
        return bool(news)

    def report(self, what: Finding | str) -> None:
        """Log and record a finding. Plain text is a remark on a repair, not a problem of its own."""
        lost, now = isinstance(what, Finding) and what.lost, self._clock.now()
        log.log(logging.ERROR if lost else logging.WARNING, "%s", str(what))
        self._ledger.record({"op": "repair", "time": stamp(now.wall), "message": str(what), "lost": lost}, now)
        if isinstance(what, Finding):
            for watcher in self.watchers:
                watcher(what)

    async def _noted(self, scan: Scan) -> Scan:
        news = [stretch for stretch in scan.missing if not self._is_gone(stretch)]
        if self.note_missing(news):
            await self._threads.writer(self._store.set_aside, news)
        return scan

    def _set_aside(self, unreadable: set[int]) -> None:
        """Make dead letters of events with no readable copy, so that they stay counted and hold up nothing."""
        lost = {seq for seq in unreadable if self._ledger.events.is_live(seq)}
        for client in self._ledger.clients.values() if lost else ():
            if seqs := [seq for seq in sorted(lost) if client.backlog.state_of(seq) not in (None, "dead")]:
                act_on(self._ledger, "bury", client, seqs, self._clock.now())
                self._named_lost.difference_update(seqs)
        if news := lost - self._named_lost:
            self._named_lost |= news
            problem = f"there is no whole copy of {events_named(ranges_of(news))}"
            remains = ", with what is left in damaged/" if self._store.copies else ""
            self.report(Finding(problem, f"set aside as dead{remains}", lost=True))

    def _mark_states(self, keys: Collection[damage.Key], lost: Sequence[Range]) -> None:
        if keys:
            damage.mark(self._ledger, named := sorted(keys), lost, self._clock.now())
            names = listed([f"{key!r} of {client!r}" for client, key in named[:NAMED]], len(keys))
            problem = f"the state of {some(len(keys), 'key')} may be incomplete ({names})"
            self.report(Finding(problem, "each is marked as damaged until a commit clears the mark", lost=True))

    def _describe(self, stretches: Sequence[Range]) -> str:
        return listed(list(dict.fromkeys(map(self._store.describe, stretches))))

    def _is_gone(self, stretch: Range) -> bool:
        return any(start <= stretch[0] and stretch[1] <= end for start, end in self._ledger.gaps)
