"""`FileStore`, which serves a running router from a data directory. What it does at a start is in `recovery.py`."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Self

from tardis.pointers import Pointer, position_of, size_of
from tardis.records import Json, Range, Record
from tardis.store import event_file
from tardis.store.files import event_files
from tardis.store.files.checkpoints import CheckpointFiles
from tardis.store.files.directory import Directory
from tardis.store.files.disk import Disk
from tardis.store.files.event_files import EventFiles
from tardis.store.files.inspection import inspect
from tardis.store.files.journal import RESERVE_FILE, FileJournal
from tardis.store.files.record_files import RecordFiles
from tardis.store.files.recovery import Recovery
from tardis.store.files.roster import RosterFile
from tardis.store.findings import MADE_AGAIN, Finding
from tardis.store.interface import Batch, CopyChanges, FreeSpace, Recovered, Repaired, Scan, Segment
from tardis.store.layout import CHECKPOINT_FOLDER, FORMAT_FILE, ROSTER_FILE, Head, backup_pieces, file_name
from tardis.store.lines import Needles

log = logging.getLogger("tardis.store")

RESERVE_SIZE = 8 * 1024 * 1024
RESERVE_INODES = 64


class FileStore:
    """Implements `Store` and `SecondCopies`. The journal is the truth, and the other files hold copies."""

    shared = False

    def __init__(self, disk: Disk, root: str, *, event_files: bool, segment_size: int, min_free: int) -> None:
        self.location = root
        self.findings: list[Finding] = []
        self.directory = Directory(disk, root)
        self.journal = FileJournal(self.directory, segment_size)
        self.files = EventFiles(self.directory)
        self.saved = CheckpointFiles(self.directory)
        self._records = RecordFiles(self.directory)
        self._roster = RosterFile(self.directory)
        self._disk = disk
        self._event_files = event_files
        self._min_free = min_free
        self.directory.open()
        self._has_files = event_files
        self._reached = (0, 0)  # the journal's end and its last seq
        self._copied = 0  # how far `update_copies` has come
        self._overdue_from: int | None = None  # where the events begin whose files the last stop left unwritten
        self._overdue_revived: set[int] = set()  # older events that catch-ups made pending from there on

    @property
    def copies(self) -> Self:
        return self

    def close(self) -> None:
        self.directory.close()

    def recover(self, restore: Callable[[Iterable[Json]], None], apply: Callable[[Record, Pointer], None]) -> Recovered:
        try:
            found = inspect(self.directory, self.journal, self.saved, self.files, self._roster)
            self._reached, self._copied = (found.end, found.last_seq), found.end
            if found.filed < found.end or not self._event_files:
                self._overdue_from = found.filed
            recovery = Recovery(
                self.directory,
                self.journal,
                self.saved,
                self.files,
                self._records,
                self._roster,
                found,
                event_files=self._event_files,
            )
            damaged = recovery.run(restore, apply)
            self._has_files |= event_files.FOLDER in self._disk.names(self.location)
        except OSError as error:
            raise self.directory.unusable(error) from None
        self._overdue_revived = recovery.overdue_revived
        self.findings += recovery.findings + [Finding(fault, MADE_AGAIN) for fault in found.faults]
        return Recovered(found.end, found.last_seq, self.journal.holes(found.start) + damaged, found.roster)

    def append(self, batch: Batch) -> None:
        self.journal.append(batch)
        self._reached = batch.start + len(batch.data), batch.last_seq

    def confirm(self) -> None:
        """Do nothing, since the directory's lock keeps other routers out and each sync checks that lock."""

    def update_copies(self, copies: CopyChanges) -> None:
        """The head comes last, even after a failure: a start takes the roster's lines before it to be complete."""
        try:
            self._update_files(copies)
            self._copied = self._reached[0] if copies.unfiled_from is None else copies.unfiled_from
        finally:
            try:
                if copies.roster is not None:
                    self._roster.update(copies.roster)
                    copies.roster = None
            finally:
                self._write_head()

    def delete_expired(self) -> Iterator[None]:
        self.files.mark_idle()
        yield
        while self.files.delete_some():
            yield

    def end_period(self) -> bool:
        return self.files.end_period()

    def stale_folders(self) -> list[int]:
        return self.files.stale_folders()

    def delete_stale(self, folder: int) -> bool:
        return self.files.delete_stale(folder)

    def read(self, pointers: Sequence[Pointer]) -> dict[Pointer, bytes]:
        return self.journal.read(pointers)

    def repair(self, events: Sequence[tuple[int, Pointer]]) -> Repaired:
        found = self.journal.read([pointer for _, pointer in events])
        patches, rewritten, overdue = {}, {}, 0
        for seq, pointer in events:
            if pointer not in found:
                file, position = self.files.read(seq), position_of(pointer)
                if file and file.position == position:
                    found[pointer] = file.line
                    patches[seq] = position, file.line
                else:
                    self.set_aside([(position, position + size_of(pointer))])
                    with suppress(OSError):
                        self.directory.set_aside(f"event-{seq}", self.files.content(seq))
            elif self._event_files and self.files.content(seq) != event_file.from_line(found[pointer]):
                self.files.write({seq: found[pointer]})
                if position_of(pointer) < self._filed() and seq not in self._overdue_revived:
                    rewritten[seq] = self.files.name(seq)
                else:
                    overdue += 1
        if patches:
            try:
                self.journal.patch(list(patches.values()))
            except OSError as error:  # The events can still be served, from their files.
                log.error("cannot write %d events back into the journal: %s", len(patches), error)
                patches = {}
        self.convert(list(patches))
        return Repaired(found, list(patches), rewritten, overdue)

    def convert(self, seqs: Sequence[int]) -> None:
        for seq in seqs if self._event_files and self._overdue_from is not None else ():
            self.files.convert(seq)

    def note_all_repaired(self) -> None:
        if self._event_files and self._overdue_from is not None:
            self._overdue_from, self._overdue_revived = None, set()
            self._write_head()

    def describe(self, stretch: Range) -> str:
        return self.journal.describe(stretch[0])

    def set_aside(self, stretches: Sequence[Range]) -> None:
        self.journal.set_aside(stretches)

    def find_damage(self, *, thorough: bool) -> tuple[list[Finding], list[Range]]:
        names = [f"{CHECKPOINT_FOLDER}/{file_name(at)}" for at in self.saved.recheck(thorough=thorough)]
        if self.directory.read_format() is None:
            self.directory.write_format()
            names.append(FORMAT_FILE)
        if not self._roster.recheck():
            names.append(ROSTER_FILE)
        return [Finding(f"{name} is missing or damaged", MADE_AGAIN) for name in names], self.journal.truncated()

    def scan(self, start: int, end: int, needles: Needles = ()) -> Scan:
        return self.journal.scan(start, end, needles)

    def scan_back(self, end: int, needles: Needles) -> Scan:
        return self.journal.scan_back(end, needles)

    def copied_seqs(self) -> Iterator[list[int]]:
        return self.files.seqs()

    def segments(self) -> Sequence[Segment]:
        return self.journal.segments

    def end_segment(self) -> None:
        self.journal.end_segment()

    def drop(self, segments: Sequence[Segment]) -> None:
        self.journal.drop([segment.start for segment in segments])

    def checkpoints(self) -> tuple[int, int]:
        older, newer = [0, 0, *self.saved.good][-2:]
        return older, newer

    def save_checkpoint(self, position: int, records: Iterable[Json]) -> int:
        return self.saved.save(position, records)

    def measure(self) -> FreeSpace:
        free = self._disk.space(self.location)
        size = min(RESERVE_SIZE, self._min_free // 4)
        if size and free.size > self._min_free and self.directory.size(self.directory.path(RESERVE_FILE)) < size:
            with suppress(OSError):  # Tried again at the next measurement.
                self._disk.replace(self.directory.path(RESERVE_FILE), [bytes(size)])
            free = self._disk.space(self.location)
        block = free.block if self._event_files else 0
        return FreeSpace(
            free.size - self._min_free, (free.files - RESERVE_INODES) * (1 - 1 / event_files.FILES_IN_FOLDER), block
        )

    def backup(self, end: int, last_seq: int, roster: Json) -> tuple[int, Iterator[tuple[str, bytes]]]:
        sizes = {position: self.directory.size(self.saved.path(position)) for position in self.saved.good}
        return backup_pieces(self.journal, sizes, self.saved.content, end, last_seq, roster)

    def _update_files(self, copies: CopyChanges) -> None:
        expired, copies.expired = copies.expired, []
        if not self._event_files:
            copies.records = []
        if self._has_files:
            self.files.expire(expired)
        self.files.write(copies.events)
        self._records.drop_before(self.saved.newest)
        if copies.records:
            self._records.write(copies.records)
            copies.records = []

    def _filed(self) -> int:
        """The position before which every event has had its file written."""
        return self._copied if self._overdue_from is None else self._overdue_from

    def _write_head(self) -> None:
        if not self._roster.is_whole:
            return  # A start takes a torn roster for damage, unless the head lags.
        with suppress(OSError):  # The journal is safe, and a head that lags does no harm.
            self.directory.write_head(Head(*self._reached, self.saved.newest, self._filed()))
