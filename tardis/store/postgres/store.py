"""The store as tables in one schema."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from zlib import crc32

from tardis.errors import CannotStart
from tardis.pointers import Pointer
from tardis.records import Json, Range, Record
from tardis.store.checkpoints import records_in
from tardis.store.findings import MADE_AGAIN, Finding, only_copy
from tardis.store.interface import Batch, FreeSpace, JournalLost, Recovered, Scan, Segment
from tardis.store.layout import backup_pieces
from tardis.store.lines import Needles
from tardis.store.postgres import tables
from tardis.store.postgres.checkpoints import CheckpointTables
from tardis.store.postgres.epoch import Epoch
from tardis.store.postgres.journal import TableJournal
from tardis.store.postgres.lease import LeaderLease
from tardis.store.postgres.tables import CHECKPOINT, SEGMENT, table

log = logging.getLogger("tardis.store")

FULL = "the journal in PostgreSQL has nearly reached storage.max_size; let backlogs drain, or raise it"


class PostgresStore:
    """Implements `Store` for one epoch, which the lease must have begun before `recover`."""

    copies = None
    shared = True

    def __init__(self, lease: LeaderLease, *, segment_size: int, room: int, synced: int = 0) -> None:
        """`room` is the most that the tables may hold, and `synced` is where this router's last epoch ended."""
        self.location = lease.address.location
        self.findings: list[Finding] = []
        self._epoch = Epoch(lease)
        self.reached = (0, 0)
        """The journal's end and its last seq, as far as they are synced."""
        self._journal = TableJournal(self._epoch, segment_size)
        self._saved = CheckpointTables(self._epoch)
        self._room = room
        self._synced = synced

    def close(self) -> None:
        self._epoch.close()

    def watch(self) -> None:
        """Cut off statements that are overdue, and raise `JournalLost` if the epoch is over. It does not block."""
        self._epoch.watch()

    def end_epoch(self, cause: str) -> None:
        """Make every call raise `JournalLost` from now on, including those that wait for the database."""
        self._epoch.end(cause)

    def recover(self, restore: Callable[[Iterable[Json]], None], apply: Callable[[Record, Pointer], None]) -> Recovered:
        try:
            self._epoch.open()
            return self._recover(restore, apply)
        except FileNotFoundError as error:  # The next leader has dropped a table.
            raise JournalLost(str(error.strerror)) from None
        except OSError as error:
            raise CannotStart(f"cannot use {self.location}: {error.strerror}") from None

    def append(self, batch: Batch) -> None:
        self._journal.append(batch)
        self.reached = batch.start + len(batch.data), batch.last_seq

    def confirm(self) -> None:
        self._journal.confirm()

    def read(self, pointers: Sequence[Pointer]) -> dict[Pointer, bytes]:
        return self._journal.read(pointers)

    def scan(self, start: int, end: int, needles: Needles = ()) -> Scan:
        return self._journal.scan(start, end, needles)

    def scan_back(self, end: int, needles: Needles) -> Scan:
        return self._journal.scan_back(end, needles)

    def describe(self, stretch: Range) -> str:
        return self._journal.describe(stretch[0])

    def set_aside(self, stretches: Sequence[Range]) -> None:
        try:
            for start, end in stretches:
                self._keep_damaged(f"journal-{start}", self._journal.bytes_at(start, end))
        except OSError as error:
            log.error("cannot keep a copy of the journal's damaged part: %s", error)

    def find_damage(self, *, thorough: bool) -> tuple[list[Finding], list[Range]]:
        segments, saved = self._journal.segments, self._saved  # The writer may add a segment while we look.
        there = self._tables()
        bad = [at for at in saved.sizes if at not in there[CHECKPOINT] or (thorough and not saved.whole(at))]
        saved.forget(bad)
        starts = set(there[SEGMENT])
        return [self._set_checkpoint_aside(at) for at in bad], [s[:2] for s in segments if s.start not in starts]

    def segments(self) -> Sequence[Segment]:
        return self._journal.segments

    def end_segment(self) -> None:
        self._journal.end_segment()

    def drop(self, segments: Sequence[Segment]) -> None:
        self._journal.drop([segment.start for segment in segments])

    def checkpoints(self) -> tuple[int, int]:
        older, newer = [0, 0, *self._saved.sizes][-2:]
        return older, newer

    def save_checkpoint(self, position: int, records: Iterable[Json]) -> int:
        return self._saved.save(position, records)

    def measure(self) -> FreeSpace:
        """Subtract what the tables hold from the room that was given, since SQL cannot tell how full a disk is."""
        used = sum(s.end - s.start for s in self._journal.segments) + sum(self._saved.sizes.values())
        return FreeSpace(self._room - used, 0, 0, FULL)

    def backup(self, end: int, last_seq: int, roster: Json) -> tuple[int, Iterator[tuple[str, bytes]]]:
        return backup_pieces(self._journal, self._saved.sizes, self._saved.content, end, last_seq, roster)

    def _recover(
        self, restore: Callable[[Iterable[Json]], None], apply: Callable[[Record, Pointer], None]
    ) -> Recovered:
        journal, there = self._journal, self._tables()
        [(reached, last_seq)] = self._epoch.run("select reached, last_seq from lease")
        journal.find_segments(there[SEGMENT])
        start, newest = 0, b""
        for position in there[CHECKPOINT]:
            if content := self._saved.load(position):
                start, newest = position, content
            else:
                self.findings.append(self._set_checkpoint_aside(position))
        if newest:
            restore(records_in(newest))
        end = max([reached, *there[CHECKPOINT], *(segment.end for segment in journal.segments)])
        if end < self._synced:
            problem = f"the database has lost the last {self._synced - end:,} bytes that it had committed"
            remedy = "events that were acked there are gone; promote only synchronous standbys"
            self.findings.append(Finding(problem, remedy, lost=True))
        damaged = journal.replay(start, end, apply)
        self.set_aside(damaged)
        if damaged:
            self.findings.append(only_copy(self.describe(damaged[0])))
        self._epoch.confirm()
        self.reached = end, last_seq
        return Recovered(end, last_seq, journal.holes(start) + damaged, None)

    def _tables(self) -> dict[str, list[int]]:
        with self._epoch.session() as session:
            there = tables.positions(session)
        self._epoch.confirm()
        return there

    def _set_checkpoint_aside(self, position: int) -> Finding:
        name = table(CHECKPOINT, position)
        self._keep_damaged(name, self._saved.content(position))
        with suppress(OSError):  # The next checkpoint drops it.
            self._epoch.drop([name])
        return Finding(f"table {name} is missing or damaged", MADE_AGAIN)

    def _keep_damaged(self, name: str, data: bytes) -> None:
        if data := data.strip(b"\0"):
            with self._epoch.transaction() as session:
                values = {"name": f"{name}.{crc32(data):08x}", "data": data}
                session.run("insert into damaged values (%(name)s, %(data)b) on conflict do nothing", values)
