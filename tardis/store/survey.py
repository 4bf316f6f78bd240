"""What a data directory holds, found without changing it: where the journal ends and what is damaged."""

from dataclasses import dataclass

from tardis.place import Record
from tardis.store import lines
from tardis.store.checkpoints import Checkpoints, checkpoint_name
from tardis.store.directory import FORMAT_FILE, HEAD_FILE, ROSTER_FILE, Directory, Head
from tardis.store.event_files import EventFiles
from tardis.store.interface import Range
from tardis.store.journal import Journal
from tardis.store.stream import joined


@dataclass
class Survey:
    start: int
    """The newest good checkpoint, from which the journal is read back."""
    confirmed: int
    """Everything before this was synced once. A flaw there is damage; a later one is an unfinished write."""
    end: int
    last_seq: int
    roster: Record | None
    faults: list[str]
    """What is wrong with the files that can be made again from the journal."""


def survey(directory: Directory, journal: Journal, checkpoints: Checkpoints, files: EventFiles) -> Survey:
    journal.find_segments()
    checkpoints.examine()
    head, roster = directory.read_head(), directory.read_roster()
    known = head or Head()
    start = max(checkpoints.good, default=0)

    # Each of these is written only after the journal before it has been synced.
    commit = _last_commit(journal)
    proofs = [known.position, start, *checkpoints.bad, commit.get("from", 0)]
    for last in journal.segments[-1:]:
        # What cannot be read may have been acked, so it is never cut off as unfinished.
        proofs.append(last.end if journal.path(last.start) in directory.unreadable else last.start)
    newest = next(files.whole(newest_first=True), None)
    if newest:
        proofs.append(newest.position + len(newest.line))
    confirmed = max(proofs)

    faults = [f"checkpoints/{checkpoint_name(position)} is damaged" for position in checkpoints.bad]
    if known.checkpoint > max([start, *checkpoints.bad]):
        faults.append(f"checkpoints/{checkpoint_name(known.checkpoint)} is missing")
    elif checkpoints.lacks_older():
        faults.append("one of the two files in checkpoints/ is missing")
    if confirmed:
        small = {FORMAT_FILE: directory.read_format(), HEAD_FILE: head, ROSTER_FILE: roster}
        faults += [f"{name} is missing or damaged" for name, content in small.items() if content is None]
    end = _end_of_whole_batches(journal, confirmed)
    committed = commit["last_seq"] if commit and commit["from"] < end else 0
    return Survey(start, confirmed, end, max(known.last_seq, newest.seq if newest else 0, committed), roster, faults)


def flaws(journal: Journal, start: int, end: int) -> list[Range]:
    """The stretches that are absent or fail their checksum."""
    return joined(stretch for scan in journal.walk(start, end) for stretch in scan.missing)


def _last_commit(journal: Journal) -> Record:
    """A batch is written only once the one before it is synced, and its commit says where it began."""
    commit = None
    for last in journal.segments[-1:]:
        for scan in journal.walk(last.start, last.end, [b'"op":"commit"']):
            commit = next((line for _, line in reversed(scan.lines) if lines.has_op(line, b"commit")), commit)
    return lines.decode(commit) if commit else {}


def _end_of_whole_batches(journal: Journal, confirmed: int) -> int:
    end = reached = confirmed
    for scan in journal.walk(confirmed, journal.segments[-1].end if journal.segments else 0):
        for position, line in scan.lines:
            if position != reached:
                return end
            reached += len(line)
            if lines.has_op(line, b"commit"):
                end = reached
    return end
