"""The store as one directory of readable files."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Self

from tardis.place import Place, Record, position_of, size_of
from tardis.store import backup, checkpoints, event_files, journal, salvage
from tardis.store.checkpoints import Checkpoints, checkpoint_name
from tardis.store.directory import FORMAT_FILE, HEAD_FILE, ROSTER_FILE, Directory, Head
from tardis.store.disk import NO_ROOM, Disk
from tardis.store.event_files import EventFiles
from tardis.store.findings import MADE_AGAIN, Finding, events_named, listed, runs_of
from tardis.store.interface import Batch, Copies, Mended, Range, Recovered, Scan, Segment, Space
from tardis.store.journal import RESERVE_FILE, Journal
from tardis.store.stream import SLICE
from tardis.store.survey import Survey, flaws, survey

log = logging.getLogger("tardis.store")

RESERVE_SIZE = 8 * 1024 * 1024
RESERVE_INODES = 64


class FileStore:
    """Implements `Store` and `SecondCopies`. The journal is the truth; event files and `clients.json` are copies."""

    shared = False

    def __init__(self, disk: Disk, root: str, *, event_files: bool, segment_size: int, min_free: int) -> None:
        self.location = root
        self.findings: list[Finding] = []
        self.directory = Directory(disk, root)
        self.journal = Journal(self.directory, segment_size)
        self.files = EventFiles(self.directory)
        self.saved = Checkpoints(self.directory)
        self._disk = disk
        self._event_files = event_files
        self._min_free = min_free
        self.directory.open()
        self._has_files = event_files

    @property
    def copies(self) -> Self:
        return self

    def close(self) -> None:
        self.directory.close()

    def recover(self, restore: Callable[[Iterable[Record]], None], apply: Callable[[Record, Place], None]) -> Recovered:
        try:
            found = survey(self.directory, self.journal, self.saved, self.files)
            try:
                damaged = self._make_fit(found)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                self._disk.remove(self.directory.path(RESERVE_FILE))
                damaged = self._make_fit(found)
            self._replay(found, damaged, restore, apply)
            self._has_files |= event_files.FOLDER in self._disk.names(self.location)
        except OSError as error:
            raise self.directory.unusable(error) from None
        self.findings += [Finding(fault, MADE_AGAIN) for fault in found.faults]
        return Recovered(found.end, found.last_seq, self.journal.holes(found.start) + damaged, found.roster)

    def append(self, batch: Batch) -> None:
        self.journal.append(batch)
        with suppress(OSError):  # The batch is safe, and a head that lags does no harm.
            self.directory.write_head(Head(batch.start + len(batch.data), batch.last_seq, self.checkpoints()[1]))

    def confirm(self) -> None:
        """The directory's lock sees to that."""

    def update_copies(self, copies: Copies) -> None:
        expired, copies.expired = copies.expired, []
        if not self._event_files:
            copies.events.clear()
        if self._has_files:
            self.files.expire(expired)
        unwanted = [seq for seq in expired if seq in copies.events]
        self.files.write(copies.events)
        self.files.expire(unwanted)  # Writing them took them off the spare list.
        if copies.roster is not None:
            self.directory.write_roster(copies.roster)
            copies.roster = None

    def delete_expired(self) -> Iterator[None]:
        self.files.age()
        yield
        while self.files.delete_some():
            yield

    def read(self, places: Sequence[Place]) -> dict[Place, bytes]:
        return self.journal.read(places)

    def mend(self, events: Sequence[tuple[int, Place]]) -> Mended:
        found = self.journal.read([place for _, place in events])
        patches, rewritten = {}, []
        for seq, place in events:
            if place not in found:
                file, position = self.files.read(seq), position_of(place)
                if file and file.position == position:
                    found[place] = file.line
                    patches[seq] = position, file.line
                else:
                    self.set_aside([(position, position + size_of(place))])
                    with suppress(OSError):
                        self.directory.set_aside(f"event-{seq}", self.files.content(seq))
            elif self._event_files and self.files.content(seq) != found[place]:
                self.files.write({seq: found[place]})
                rewritten.append(self.files.name(seq))
        if patches:
            try:
                self.journal.patch(list(patches.values()))
            except OSError as error:  # The events can still be served, from their files.
                log.error("cannot write %d events back into the journal: %s", len(patches), error)
                patches = {}
        return Mended(found, list(patches), rewritten)

    def describe(self, stretch: Range) -> str:
        return self.journal.describe(stretch[0])

    def set_aside(self, stretches: Sequence[Range]) -> None:
        try:
            for start, end in stretches:
                self.directory.set_aside(f"journal-{start}", self.journal.bytes_at(start, end))
        except OSError as error:
            log.error("cannot keep a copy of the journal's damaged part: %s", error)

    def patrol(self, *, thorough: bool) -> tuple[list[Finding], list[Range]]:
        names = [f"{checkpoints.FOLDER}/{checkpoint_name(at)}" for at in self.saved.recheck(thorough=thorough)]
        if self.directory.read_format() is None:
            self.directory.write_format()
            names.append(FORMAT_FILE)
        if self.directory.read_roster() is None:
            names.append(ROSTER_FILE)
        return [Finding(f"{name} is missing or damaged", MADE_AGAIN) for name in names], self.journal.cut_off()

    def scan(self, start: int, end: int, needles: Sequence[bytes] = ()) -> Scan:
        return self.journal.scan(start, end, needles)

    def scan_back(self, end: int, needles: Sequence[bytes]) -> Scan:
        return self.journal.scan_back(end, needles)

    def copied_seqs(self) -> Iterator[list[int]]:
        return self.files.seqs()

    def segments(self) -> Sequence[Segment]:
        return self.journal.segments

    def end_segment(self) -> None:
        self.journal.roll = True

    def drop(self, segments: Sequence[Segment]) -> None:
        self.journal.drop([segment.start for segment in segments])

    def checkpoints(self) -> tuple[int, int]:
        older, newer = [0, 0, *self.saved.good][-2:]
        return older, newer

    def save_checkpoint(self, position: int, records: Iterable[Record]) -> int:
        return self.saved.save(position, records)

    def measure(self) -> Space:
        free = self._disk.space(self.location)
        size = min(RESERVE_SIZE, self._min_free // 4)
        if size and free.size > self._min_free and self.directory.size(self.directory.path(RESERVE_FILE)) < size:
            with suppress(OSError):  # Tried again at the next measurement.
                self._disk.replace(self.directory.path(RESERVE_FILE), [bytes(size)])
            free = self._disk.space(self.location)
        block = free.block if self._event_files else 0
        return Space(
            free.size - self._min_free, (free.files - RESERVE_INODES) * (1 - 1 / event_files.FILES_IN_FOLDER), block
        )

    def backup(self, end: int, last_seq: int, roster: Record) -> tuple[int, Iterator[tuple[str, bytes]]]:
        sizes = {position: self.directory.size(self.saved.path(position)) for position in self.saved.good}
        return backup.pieces(self.journal, sizes, self.saved.content, end, last_seq, roster)

    def _make_fit(self, found: Survey) -> list[Range]:
        """Returns what is still damaged in the part to be replayed."""
        self._prepare(found)
        damaged = flaws(self.journal, found.start, found.end)
        if not damaged:
            return []
        log.warning("the journal is damaged; looking through the event files for what it held")
        where = listed(list(dict.fromkeys(map(self.describe, damaged))))
        if seqs := salvage.rebuild(self.journal, self.files, found):
            self.findings.append(Finding(f"{where} lost {events_named(runs_of(seqs))}", "rebuilt from the event files"))
            damaged = flaws(self.journal, found.start, found.end)
        self.set_aside(damaged)
        after_seq = next(self.saved.records(found.start))["last_seq"] if found.start else 0
        files = self.files if self._event_files else None
        self.findings += list(salvage.account(self.directory, self.journal, files, found, damaged, after_seq))
        return damaged

    def _prepare(self, found: Survey) -> None:
        """Make the directory fit to write to. A crash at any point here leaves it as recoverable as it was."""
        disk, directory = self._disk, self.directory
        for folder in (journal.FOLDER, checkpoints.FOLDER):
            disk.make_directory(directory.path(folder))
        with suppress(PermissionError):  # A parent that we may not read is not one in which we made it.
            disk.sync_directory(os.path.dirname(self.location))
        disk.sync_directory(self.location)
        self.journal.settle_tail(found.confirmed, found.end)
        self.saved.clear_away()
        if directory.read_format() is None:
            directory.write_format()
        if found.roster is None:
            directory.set_aside_file(ROSTER_FILE)
            if not found.end:
                directory.write_roster({})
        if directory.read_head() is None:
            directory.set_aside_file(HEAD_FILE)
        directory.write_head(Head(found.end, found.last_seq, found.start))

    def _replay(
        self,
        found: Survey,
        damaged: list[Range],
        restore: Callable[[Iterable[Record]], None],
        apply: Callable[[Record, Place], None],
    ) -> None:
        if found.start:
            if (size := self._disk.size(self.saved.path(found.start))) > SLICE:
                log.info("reading a checkpoint of %d MiB", size >> 20)
            restore(self.saved.records(found.start))
        if self.journal.replay(found.start, found.end, apply) != damaged:
            raise self.directory.unsteady("the journal")
