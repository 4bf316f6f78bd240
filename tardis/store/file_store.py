"""The store as one directory of readable files."""

import logging
import os
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress

from tardis.place import Place, Record, place_of, position_of
from tardis.store import checkpoints, journal, lines
from tardis.store.checkpoints import Checkpoints, checkpoint_name
from tardis.store.directory import FORMAT_FILE, HEAD_FILE, ROSTER_FILE, Directory, Head, format_bytes, roster_bytes
from tardis.store.disk import Disk
from tardis.store.event_files import EventFiles
from tardis.store.interface import Batch, Copies, Mended, Range, Recovered, Scan, Segment, Space
from tardis.store.journal import RESERVE_FILE, SLICE, Journal, segment_name
from tardis.store.survey import Survey, flaws, survey

log = logging.getLogger("tardis.store")

RESERVE_SIZE = 8 * 1024 * 1024
RESERVE_INODES = 64
PROGRESS_EVERY = 16 * 1024 * 1024


class FileStore:
    """Implements `Store`. The journal is the truth; event files and `clients.json` are copies for repair."""

    def __init__(self, disk: Disk, root: str, *, event_files: bool, segment_size: int, min_free: int) -> None:
        self.location = root
        self.findings: list[str] = []
        self.directory = Directory(disk, root)
        self.journal = Journal(self.directory, segment_size)
        self.files = EventFiles(self.directory)
        self.saved = Checkpoints(self.directory)
        self._disk = disk
        self._event_files = event_files
        self._min_free = min_free
        self.directory.open()

    def close(self) -> None:
        self.directory.close()

    def survey(self) -> Survey:
        return survey(self.directory, self.journal, self.saved, self.files)

    def recover(self, restore: Callable[[Iterable[Record]], None], apply: Callable[[Record, Place], None]) -> Recovered:
        try:
            found = self.survey()
            self._prepare(found)
            rebuilt = 0
            if damaged := flaws(self.journal, found.start, found.end):
                rebuilt = self._rebuild(damaged)
                damaged = flaws(self.journal, found.start, found.end)
            for start, end in damaged:
                self.directory.set_aside(f"journal-{start}", self.journal.bytes_at(start, end))
            self.replay(found, restore, apply)
        except OSError as error:
            raise self.directory.unusable(error) from None
        return Recovered(found.end, found.last_seq, self.journal.holes(found.start) + damaged, rebuilt, found.roster)

    def replay(
        self,
        found: Survey,
        restore: Callable[[Iterable[Record]], None],
        apply: Callable[[Record, Place], None],
    ) -> None:
        if found.start:
            if (size := self._disk.size(self.saved.path(found.start))) > SLICE:
                log.info("reading a checkpoint of %d MiB", size >> 20)
            restore(self.saved.records(found.start))
        logged = found.start
        for scan in self.journal.walk(found.start, found.end):
            for position, line in scan.lines:
                apply(lines.decode(line), place_of(position, len(line)))
            if scan.next - logged > PROGRESS_EVERY:
                logged = scan.next
                log.info("reading the journal: %d%%", 100 * (logged - found.start) / (found.end - found.start))

    def append(self, batch: Batch) -> None:
        self.journal.append(batch)
        with suppress(OSError):  # The batch is safe, and a head that lags does no harm.
            self.directory.write_head(Head(batch.start + len(batch.data), batch.last_seq, self.checkpoints()[1]))

    def update_copies(self, copies: Copies) -> None:
        expired, copies.expired = copies.expired, []
        try:
            self.files.remove([seq for seq in expired if seq not in copies.events])
        except OSError as error:
            log.warning("cannot delete the files of finished events: %s", error)
        for seq, line in list(copies.events.items()):
            if self._event_files:
                self.files.write(seq, line)
            del copies.events[seq]
        if copies.roster is not None:
            self.directory.write_roster(copies.roster)
            copies.roster = None

    def read(self, places: Sequence[Place]) -> dict[Place, bytes]:
        return self.journal.read(places)

    def mend(self, events: Sequence[tuple[int, Place]]) -> Mended:
        found = self.journal.read([place for _, place in events])
        patches, rewritten = [], 0
        for seq, place in events:
            if place not in found:
                file = self.files.read(seq)
                if file and file.position == position_of(place):
                    found[place] = file.line
                    patches.append((file.position, file.line))
            elif self._event_files and self.files.content(seq) != found[place]:
                self.files.write(seq, found[place])
                rewritten += 1
        if patches:
            try:
                self.journal.patch(patches)
            except OSError as error:  # The events can still be served, from their files.
                log.error("cannot write %d events back into the journal: %s", len(patches), error)
                patches = []
        return Mended(found, len(patches), rewritten)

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
        if size and free.size > self._min_free and RESERVE_FILE not in self._disk.names(self.location):
            with suppress(OSError):  # Tried again at the next measurement.
                self._disk.replace(self.directory.path(RESERVE_FILE), [bytes(size)])
            free = self._disk.space(self.location)
        block = free.block if self._event_files else 0
        return Space(free.size - self._min_free, free.files - RESERVE_INODES, block)

    def backup(self, end: int, last_seq: int, roster: Record) -> Iterator[tuple[str, bytes]]:
        for position in self.saved.good:
            content = self.saved.content(position)
            for start in range(0, len(content), SLICE):
                yield f"{checkpoints.FOLDER}/{checkpoint_name(position)}", content[start : start + SLICE]
        for segment in self.journal.segments:
            for start in range(segment.start, min(end, segment.end), SLICE):
                data = self.journal.bytes_at(start, min(end, start + SLICE))
                yield f"{journal.FOLDER}/{segment_name(segment.start)}", data
        yield ROSTER_FILE, roster_bytes(roster)
        yield HEAD_FILE, Head(end, last_seq, self.checkpoints()[1]).encode()
        yield FORMAT_FILE, format_bytes()

    def _prepare(self, found: Survey) -> None:
        """Make the directory fit to write to. A crash at any point here leaves it as recoverable as it was."""
        disk, directory = self._disk, self.directory
        if disk.space(self.location).size < RESERVE_SIZE:
            disk.remove(directory.path(RESERVE_FILE))
        for folder in (journal.FOLDER, checkpoints.FOLDER):
            disk.make_directory(directory.path(folder))
        disk.sync_directory(os.path.dirname(self.location))
        disk.sync_directory(self.location)
        self.journal.settle_tail(found.confirmed, found.end)
        self.saved.clear_away()
        if directory.read_format() is None:
            directory.write_format()
        if found.roster is None and not found.end:
            directory.write_roster({})
        directory.write_head(Head(found.end, found.last_seq, found.start))
        self.findings += [f"{fault}; it was made again from the journal" for fault in found.faults]

    def _rebuild(self, damaged: list[Range]) -> int:
        """Put back, from their files, the events whose records lay in the damaged stretches."""
        log.warning("the journal is damaged; looking through the event files for what it held")
        patches = []
        for file in self.files.whole():
            index = bisect_right(damaged, file.position, key=lambda stretch: stretch[0])
            if index and file.position < damaged[index - 1][1]:
                patches.append((file.position, file.line))
        self.journal.patch(patches)
        return len(patches)
