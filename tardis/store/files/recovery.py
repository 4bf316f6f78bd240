"""Starting from a data directory: repair it from the second copies, report what is lost, and replay the journal."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import pairwise

from tardis.pointers import Pointer, in_slices, pointer_to, position_of
from tardis.records import FORMAT, Json, Range, Record
from tardis.store import lines
from tardis.store.files import record_files
from tardis.store.files.checkpoints import CheckpointFiles
from tardis.store.files.directory import Directory
from tardis.store.files.disk import NO_ROOM
from tardis.store.files.event_files import EventFiles
from tardis.store.files.inspection import Inspection, damaged_stretches
from tardis.store.files.journal import RESERVE_FILE, FileJournal
from tardis.store.files.record_files import Copied, RecordFiles
from tardis.store.files.roster import RosterFile
from tardis.store.findings import Finding, events_named, listed, only_copy, ranges_of
from tardis.store.interface import is_copied
from tardis.store.layout import CHECKPOINT_FOLDER, HEAD_FILE, JOURNAL_FOLDER, Head
from tardis.store.segments import SLICE
from tardis.words import some

log = logging.getLogger("tardis.store")

_REMAINS_WITH_RECIPIENTS = re.compile(rb'"to":\["[^\n]*?,"seq":(\d+),[^\n\0]*"}\n')


class Recovery:
    """One start of a `FileStore`: it repairs the directory as far as it can, and replays the journal."""

    def __init__(
        self,
        directory: Directory,
        journal: FileJournal,
        saved: CheckpointFiles,
        files: EventFiles,
        records: RecordFiles,
        roster: RosterFile,
        found: Inspection,
        *,
        event_files: bool,
    ) -> None:
        self.findings: list[Finding] = []
        self.overdue_revived: set[int] = set()
        """Older events that catch-ups made pending again, and whose files the last stop may have left unwritten."""
        self._directory = directory
        self._disk = directory.disk
        self._journal = journal
        self._saved = saved
        self._files = files
        self._records = records
        self._roster = roster
        self._found = found
        self._event_files = event_files

    def run(self, restore: Callable[[Iterable[Json]], None], apply: Callable[[Record, Pointer], None]) -> list[Range]:
        """Repair and replay, as `Store.recover` describes. Returns the stretches that were too damaged to replay."""
        try:
            damaged = self._repair()
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            self._disk.remove(self._directory.path(RESERVE_FILE))
            damaged = self._repair()
        self._replay(damaged, restore, apply)
        return damaged

    def _repair(self) -> list[Range]:
        """Rebuild the part of the journal that is to be replayed, and return what is still damaged in it."""
        found = self._found
        self._prepare()
        damaged = damaged_stretches(self._journal, found.start, found.end)
        if not damaged:
            return []
        log.warning("the journal is damaged; looking through the event files for what it held")
        where = listed(list(dict.fromkeys(self._journal.describe(start) for start, _ in damaged)))
        if seqs := rebuild_events(self._journal, self._files, found):
            self.findings.append(
                Finding(f"{where} lost {events_named(ranges_of(seqs))}", "rebuilt from the event files")
            )
        if count := rebuild_records(self._journal, self._records, found):
            problem = f"{where} lost {some(count, 'record')} of commits, cancels and the like"
            self.findings.append(Finding(problem, f"rebuilt from {record_files.FOLDER}/"))
        if seqs or count:
            damaged = damaged_stretches(self._journal, found.start, found.end)
        if damaged and not self._records.exist():
            self.findings.append(only_copy(where))
        self._journal.set_aside(damaged)
        self.findings += list(self._account_for_events(damaged))
        return damaged

    def _prepare(self) -> None:
        """Make the directory fit to write to. A crash at any point here leaves it as recoverable as it was."""
        disk, directory, found = self._disk, self._directory, self._found
        for folder in (JOURNAL_FOLDER, CHECKPOINT_FOLDER):
            disk.make_directory(directory.path(folder))
        with suppress(PermissionError):  # A parent that we may not read is not one in which we made it.
            disk.sync_directory(os.path.dirname(self._directory.root))
        disk.sync_directory(self._directory.root)
        self._journal.settle_tail(found.confirmed, found.end)
        self._saved.clear_away()
        with suppress(OSError):  # On a full disk the router must start all the same. Its next update tries again.
            self._roster.begin(found.roster)
        if (head := directory.read_head()) is None:
            directory.set_aside_file(HEAD_FILE)
        position = head.position if head and not self._roster.is_whole else found.end  # It vouches for the roster.
        directory.write_head(Head(position, found.last_seq, found.start, found.filed))
        if directory.read_format() != FORMAT:  # From now on only the head says that the files are still to convert.
            directory.write_format()

    def _account_for_events(self, damaged: list[Range]) -> Iterator[Finding]:
        """Report the events that the damage took. Seqs leave no gaps, so they are those that no whole record bears."""
        journal, files, found = self._journal, self._files, self._found
        after_seq = next(self._saved.records(found.start))["last_seq"] if found.start else 0
        present, finished = set(), set()
        for scan in journal.walk(found.start, found.end):
            for _, line in scan.lines:
                if lines.is_event(line):
                    present.add(lines.decode(line)["seq"])
                elif any(lines.has_op(line, op) for op in (b"ack", b"discard", b"cancel")):
                    finished.update(lines.decode(line)["seqs"])
        edges = [after_seq, *sorted(seq for seq in present if seq > after_seq), found.last_seq + 1]
        absent = [range(low + 1, high) for low, high in pairwise(edges) if low + 1 < high]
        if not absent:
            return
        if not self._event_files:
            problem = f"the journal held the only copy of {events_named(absent)}"
            yield Finding(problem, "any that were pending are lost, and what is left of them is in damaged/", lost=True)
            return

        # A file is deleted only once its event is finished, so one that is there but damaged is a loss.
        suspects = {seq for seqs in files.seqs() for seq in seqs}
        for start, end in damaged:
            suspects |= set(map(int, _REMAINS_WITH_RECIPIENTS.findall(journal.bytes_at(start, end)))) - finished
        if lost := sorted(seq for seq in suspects - present if after_seq < seq <= found.last_seq):
            for seq in lost:
                self._directory.set_aside(f"event-{seq}", files.content(seq))
            problem = f"neither the journal nor a file has a whole copy of {events_named(ranges_of(lost))}"
            yield Finding(problem, "what is left is in damaged/", lost=True)
        if len(lost) < sum(map(len, absent)):
            problem = f"the damaged part of the journal held {events_named(absent)} with no file to rebuild from"
            yield Finding(problem, "files are deleted only when events are finished, so these are taken to be finished")

    def _replay(
        self,
        damaged: list[Range],
        restore: Callable[[Iterable[Json]], None],
        apply: Callable[[Record, Pointer], None],
    ) -> None:
        """Restore the checkpoint and apply the records after it, noting those that need a second copy."""
        found = self._found
        if found.start:
            if (size := self._disk.size(self._saved.path(found.start))) > SLICE:
                log.info("reading a checkpoint of %d MiB", size >> 20)
            restore(self._saved.records(found.start))
        copied: dict[int, Pointer] = {}

        def apply_and_note(record: Record, pointer: Pointer) -> None:
            if is_copied(record):
                copied[position_of(pointer)] = pointer
                if record["op"] == "catch_up" and position_of(pointer) >= found.filed:
                    self.overdue_revived.update(record.get("seqs", ()))
            apply(record, pointer)

        if self._journal.replay(found.start, found.end, apply_and_note) != damaged:
            raise self._directory.changed_on_rereading("the journal")
        self._copy_records(copied)

    def _copy_records(self, pointers: dict[int, Pointer]) -> None:
        """Write `records/` afresh, since a power cut may have taken any of it."""
        self._records.clear()
        self._records.drop_before(self._saved.newest)
        if not self._event_files:
            self._disk.remove_if_empty(self._directory.path(record_files.FOLDER))
            return
        try:
            self._directory.make_folder(record_files.FOLDER)
            for portion in in_slices(pointers, SLICE):
                whole = self._journal.read(list(portion.values()))
                if records := [(at, whole[pointer]) for at, pointer in portion.items() if pointer in whole]:
                    self._records.write(records)
        except OSError as error:  # On a full disk the router must start all the same, so that it can be drained.
            log.warning("cannot write %s/: %s", record_files.FOLDER, error)


def rebuild_events(journal: FileJournal, files: EventFiles, found: Inspection) -> list[int]:
    """Put back the events that are not in their place in the part to be replayed. Returns their seqs."""
    copies = ((file.position, file.line) for file in files.whole())
    return [lines.decode(line)["seq"] for line in _put_back(journal, copies, found)]


def rebuild_records(journal: FileJournal, files: RecordFiles, found: Inspection) -> int:
    """Put back the other records that have a second copy. Returns how many there were."""
    return sum(1 for _ in _put_back(journal, files.read(), found))


def _put_back(journal: FileJournal, copies: Iterable[Copied], found: Inspection) -> Iterator[bytes]:
    """Write into the journal each copy that it lacks, and yield those lines."""
    for portion in _in_portions(copy for copy in copies if found.start <= copy[0] < found.end):
        whole = journal.read([pointer_to(position, len(line)) for position, line in portion])
        if absent := [(at, line) for at, line in portion if whole.get(pointer_to(at, len(line))) != line]:
            journal.patch(absent)
            yield from (line for _, line in absent)


def _in_portions(copies: Iterable[Copied]) -> Iterator[list[Copied]]:
    """Group copies by size, so that little is in memory however much of the journal is gone."""
    portion, size = [], 0
    for copy in copies:
        portion.append(copy)
        size += len(copy[1])
        if size > 16 * SLICE:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
