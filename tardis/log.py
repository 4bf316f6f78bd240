"""Group commit: records gather while one batch is being synced, and go to the store as the next."""

import asyncio
import errno
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum, auto
from operator import itemgetter
from typing import Any, TypeVar

from tardis.core import subscriptions
from tardis.core.ledger import Ledger
from tardis.core.moment import stamp
from tardis.errors import Refusal
from tardis.place import SIZE_BITS, Place, Record, place_of
from tardis.runtime import Clock, Threads
from tardis.store import lines
from tardis.store.interface import Batch, Copies, Store

log = logging.getLogger("tardis.store")

Result = TypeVar("Result")
Name = TypeVar("Name")

RETRY_AFTER = 0.2
LINGER = 0.002
MAX_UNWRITTEN = 8 * 1024 * 1024
"""Publishers wait while this much is queued for the disk."""
CACHE_SIZE = 4 * 1024 * 1024
EXPIRE_AT_ONCE = 20_000


class Until(IntEnum):
    """Those who wait for one batch are told in this order."""

    SYNCED_AT_LAST = auto()
    """Waits through any failure."""
    SYNCED = auto()
    """Fails with `outcome_unknown` as soon as the journal cannot be written."""
    FILED = auto()
    """The same, and event files must be written too."""
    SYNCED_SOON = auto()
    """Like the first, with no hurry: alone, it waits up to `LINGER` for something to share its sync."""


Waiter = tuple[asyncio.Future[Any], Any, Until]


class Log:
    """No appended record is ever dropped: a batch that fails is written again until it is stored.

    That is what lets the ledger run ahead of the disk. Whatever is appended within one step of the event
    loop is in one batch, and so is stored together or not at all.
    """

    def __init__(self, store: Store, threads: Threads, clock: Clock) -> None:
        self.position = 0
        self.synced = 0
        self.journal_fault: OSError | None = None
        self.copies_fault: OSError | None = None
        self.writing_since: float | None = None
        self._store = store
        self._threads = threads
        self._clock = clock
        self._uptime_offset = 0.0
        self._lines: list[bytes] = []
        self._events: dict[int, bytes] = {}
        self._waiters: list[Waiter] = []
        self._at_batch_end: list[Callable[[], None]] = []
        self._copies = Copies()
        self._must_commit = False
        self._work = asyncio.Event()
        self._progress = asyncio.Event()
        # Two generations of recent events and fields of state, so that live delivery reads no disk.
        self._recent: dict[Place, bytes] = {}
        self._older: dict[Place, bytes] = {}
        self._recent_from = 0

    def begin(self, position: int, uptime: float) -> None:
        self.position = self.synced = self._recent_from = position
        self._uptime_offset = uptime - self._clock.now().steady

    def uptime(self) -> float:
        """Seconds that routers have served on this journal."""
        return round(self._uptime_offset + self._clock.now().steady, 3)

    def append(self, record: Record) -> Place:
        if "at" in record:
            return self.append_events([record], [record["seq"]])[0]
        line = lines.encode(record)
        place = place_of(self.position, len(line))
        self.position += len(line)
        self._lines.append(line)
        if "text" in record:
            self._recent[place] = line
        self._work.set()
        return place

    def append_events(self, records: Iterable[Record], seqs: Sequence[int]) -> list[Place]:
        starts, encoded = lines.encode_events(records, self.position)
        self.position = starts.pop()
        places = [start << SIZE_BITS | size for start, size in zip(starts, map(len, encoded), strict=True)]
        self._lines += encoded
        self._events.update(zip(seqs, encoded, strict=True))
        self._recent.update(zip(places, encoded, strict=True))
        self._work.set()
        return places

    def wake(self, *, commit: bool = False) -> None:
        """Have a batch considered. With `commit`, one is written even if it holds nothing but the time."""
        self._must_commit |= commit
        self._work.set()

    def after(self, until: Until, result: Result) -> asyncio.Future[Result]:
        """A future that gives `result` once everything appended so far is stored."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self._waiters.append((future, result, until))
        self._work.set()
        return future

    async def cut(self, take: Callable[[], Result]) -> tuple[int, Result]:
        """End a segment with the next batch. Once that is synced, gives its end and what `take` gave just there."""
        taken: list[tuple[int, Result]] = []
        self._at_batch_end.append(lambda: taken.append((self.position, take())))
        self.wake(commit=True)
        return (await self.after(Until.SYNCED_AT_LAST, taken))[0]

    async def has_room(self) -> None:
        while self.position - self.synced > MAX_UNWRITTEN and not self.journal_fault:
            await self._progress.wait()

    def cached(self, places: Mapping[Name, Place]) -> dict[Name, bytes]:
        """Recent records of events or fields. Every one that is not yet synced is among them."""
        recent, older = self._recent.get, self._older.get
        return {seq: line for seq, place in places.items() if (line := recent(place) or older(place))}

    def is_unfiled(self, seq: int) -> bool:
        return self.copies_fault is not None and seq in self._copies.events

    def refusal(self) -> Refusal | None:
        """Why new events cannot be taken now, if a write is failing."""
        fault = self.journal_fault or self.copies_fault
        if fault is None:
            return None
        code = "storage_full" if fault.errno in (errno.ENOSPC, errno.EDQUOT) else "storage_failed"
        return Refusal(code, f"the router cannot write to its disk: {fault.strerror}")

    async def run(self, ledger: Ledger, before_batch: Callable[[], None], filed: Callable[[list[bytes]], None]) -> None:
        """`before_batch` may add to a batch as it closes. `filed` gets event records once they are stored."""
        while True:
            await self._work.wait()
            before_batch()
            if self._can_linger(ledger):
                await self._linger(ledger, before_batch)
            batch = self._seal(ledger) if self._lines or self._must_commit else None
            waiters, self._waiters = self._waiters, []
            self._work.clear()
            copies = self._copies
            copies.expired += ledger.events.take_expired(EXPIRE_AT_ONCE)
            if batch or copies.expired or self.copies_fault or (waiters and self._store.shared):
                events = list(copies.events.values())
                waiters = await self._write(batch, waiters)
                filed(events[: len(events) - len(copies.events)])
            for future, result, until in sorted(waiters, key=itemgetter(2)):
                if until is Until.FILED and self.copies_fault:
                    _fail(future, self.copies_fault)
                elif not future.done():
                    future.set_result(result)
            if ledger.stirred or ledger.events.expired:
                self._work.set()
                await asyncio.sleep(0)

    def _can_linger(self, ledger: Ledger) -> bool:
        waiters = self._waiters
        return bool(waiters) and all(waiter[2] is Until.SYNCED_SOON for waiter in waiters) and not ledger.stirred

    async def _linger(self, ledger: Ledger, before_batch: Callable[[], None]) -> None:
        """Acks that took a sync of their own would make the next publish wait for two."""
        loop = asyncio.get_running_loop()
        timer = loop.call_later(LINGER, lambda: self.after(Until.SYNCED_AT_LAST, None))
        while self._can_linger(ledger):
            self._work.clear()
            await self._work.wait()
            before_batch()
        timer.cancel()

    def _seal(self, ledger: Ledger) -> Batch:
        now = self._clock.now()
        time = stamp(now.wall)
        commit = {"from": self.synced, "time": time, "uptime": self.uptime(), "last_seq": ledger.last_seq}
        if ledger.states.changes:
            commit["changes"] = ledger.states.changes
        ledger.record({"op": "commit", **commit}, now)
        batch = Batch(self.synced, b"".join(self._lines), time, ledger.last_seq, bool(self._at_batch_end))
        while self._at_batch_end:
            self._at_batch_end.pop()()
        self._copies.events |= self._events
        if ledger.subscriptions_changed:
            self._copies.roster = subscriptions.roster(ledger)
        self._lines, self._events = [], {}
        self._must_commit = ledger.subscriptions_changed = False
        return batch

    async def _write(self, batch: Batch | None, waiters: list[Waiter]) -> list[Waiter]:
        """Returns once the batch is synced, with those who still wait for it."""
        while True:
            self.writing_since = self._clock.now().steady
            journal_fault, copies_fault = await self._threads.writer(self._store_batch, batch)
            self.writing_since = None
            self._note_faults(journal_fault, copies_fault)
            if journal_fault is None and batch:
                self.synced += len(batch.data)
            self._progress.set()
            self._progress.clear()
            if journal_fault is None:
                break
            waiters = _fail_impatient(waiters, journal_fault)
            self._waiters = _fail_impatient(self._waiters, journal_fault)
            await asyncio.sleep(RETRY_AFTER)
        if batch and self.synced - self._recent_from > CACHE_SIZE:
            self._older, self._recent, self._recent_from = self._recent, {}, self.synced
        return waiters

    def _store_batch(self, batch: Batch | None) -> tuple[OSError | None, OSError | None]:
        """On the writer thread. Returns what went wrong with the journal, and with the copies."""
        try:
            if batch:
                self._store.append(batch)
            else:
                self._store.confirm()
        except OSError as error:
            return error, self.copies_fault
        try:
            if second := self._store.copies:
                second.update_copies(self._copies)
            else:
                self._copies.clear()
        except OSError as error:
            return None, error
        return None, None

    def _note_faults(self, journal: OSError | None, copies: OSError | None) -> None:
        before, fault = self.journal_fault or self.copies_fault, journal or copies
        if fault and not before:
            log.error("cannot write to %s: %s; publishes are refused until it works", self._store.location, fault)
        elif before and not fault:
            log.info("writing to %s works again", self._store.location)
        self.journal_fault, self.copies_fault = journal, copies


def _fail(future: asyncio.Future[Any], fault: OSError) -> None:
    if not future.done():
        message = f"the router cannot write to its disk ({fault.strerror}), so this may or may not be stored"
        future.set_exception(Refusal("outcome_unknown", f"{message}; send it again with the same id"))


def _fail_impatient(waiters: list[Waiter], fault: OSError) -> list[Waiter]:
    for future, _, until in waiters:
        if until in (Until.SYNCED, Until.FILED):
            _fail(future, fault)
    return [waiter for waiter in waiters if not waiter[0].done()]
