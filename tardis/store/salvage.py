"""At a start: putting a damaged journal together again from the event files, and naming what is still missing."""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise

from tardis.place import place_of
from tardis.store import lines
from tardis.store.directory import Directory
from tardis.store.event_files import EventFile, EventFiles
from tardis.store.findings import Finding, events_named, runs_of
from tardis.store.interface import Range
from tardis.store.journal import Journal
from tardis.store.stream import SLICE
from tardis.store.survey import Survey

_REMAINS_WITH_RECIPIENTS = re.compile(rb'"to":\["[^\n]*?,"seq":(\d+),[^\n\0]*"}\n')


def rebuild(journal: Journal, files: EventFiles, found: Survey) -> list[int]:
    """Put back the events that are not in their place in the part to be replayed. Returns their seqs."""
    seqs = []
    for some in _in_portions(file for file in files.whole() if found.start <= file.position < found.end):
        places = [place_of(file.position, len(file.line)) for file in some]
        whole = journal.read(places)
        if absent := [file for file, place in zip(some, places, strict=True) if place not in whole]:
            journal.patch([(file.position, file.line) for file in absent])
            seqs += [file.seq for file in absent]
    return seqs


def account(
    directory: Directory,
    journal: Journal,
    files: EventFiles | None,
    found: Survey,
    damaged: list[Range],
    after_seq: int,
) -> Iterator[Finding]:
    """Seqs leave no gaps, so those that no whole record bears are the events that the damage took."""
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
    if files is None:
        problem = f"the journal held the only copy of {events_named(absent)}"
        yield Finding(problem, "any that were pending are lost, and what is left of them is in damaged/", lost=True)
        return

    # A file is deleted only once its event is finished, so one that is there but damaged is a loss.
    suspects = {seq for seqs in files.seqs() for seq in seqs}
    for start, end in damaged:
        suspects |= set(map(int, _REMAINS_WITH_RECIPIENTS.findall(journal.bytes_at(start, end)))) - finished
    if lost := sorted(seq for seq in suspects - present if after_seq < seq <= found.last_seq):
        for seq in lost:
            directory.set_aside(f"event-{seq}", files.content(seq))
        problem = f"neither the journal nor a file has a whole copy of {events_named(runs_of(lost))}"
        yield Finding(problem, "what is left is in damaged/", lost=True)
    if len(lost) < sum(map(len, absent)):
        problem = f"the damaged part of the journal held {events_named(absent)} with no file to rebuild from"
        yield Finding(problem, "files are deleted only when events are finished, so these are taken to be finished")


def _in_portions(files: Iterable[EventFile]) -> Iterator[list[EventFile]]:
    """However much of the journal is gone, only this much of it is in memory."""
    portion, size = [], 0
    for file in files:
        portion.append(file)
        size += len(file.line)
        if size > 16 * SLICE:
            yield portion
            portion, size = [], 0
    if portion:
        yield portion
