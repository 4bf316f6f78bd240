"""The interface between the engine and a store, which is the place that keeps the journal.

A journal is a stream of bytes that only grows, made of the lines of `lines.py`. A position in it means the same for
ever. Methods may block unless they say otherwise, so the engine calls them on threads. Those marked "writer thread" are
called on one thread and in order, and the others on any.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tardis.errors import Refusal
from tardis.pointers import Pointer
from tardis.records import Json, Range, Record
from tardis.store.findings import Finding
from tardis.store.lines import Needles


@dataclass
class Batch:
    """Records that are stored together or not at all. The last is a `commit`."""

    start: int
    data: bytes
    time: str
    last_seq: int
    ends_segment: bool = False


@dataclass
class CopyChanges:
    """The changes that are still to be made to the second copies. The store removes each once it is made."""

    events: dict[int, bytes] = field(default_factory=dict)
    """By seq, the records of the events whose files are to be written now."""
    unfiled_from: int | None = None
    """If the files of others are left for later, a position at or before all the records that call for them."""
    records: list[tuple[int, bytes]] = field(default_factory=list)
    """The other records that have a second copy, each after its position."""
    expired: list[int] = field(default_factory=list)
    roster: dict[str, Json | None] | None = None
    """The subscriptions of the client ids that have changed, with None for one that was removed."""

    def clear(self) -> None:
        self.events, self.records, self.expired, self.roster = {}, [], [], None


class Recovered(NamedTuple):
    """What a start found: where the journal ends, what it lacks, and the stored roster if that is whole."""

    end: int
    last_seq: int
    missing: list[Range]
    """Every stretch found absent or damaged. The ledger knows which of them have been reported before."""
    roster: Json | None


class Segment(NamedTuple):
    """A stretch of the journal that is kept as one file or table. History is dropped a segment at a time."""

    start: int
    end: int
    time: str
    """When its last batch was written."""


class Scan(NamedTuple):
    """One slice of the journal: its whole lines by position, its damaged stretches, and where to go on."""

    lines: list[tuple[int, bytes]]
    missing: list[Range]
    next: int


class Repaired(NamedTuple):
    """The result of comparing events' two copies."""

    lines: dict[Pointer, bytes]
    """The records that could be read from either copy."""
    in_journal: list[int]
    """The events that were written back into the journal."""
    in_files: dict[int, str]
    """By seq, the names of the second copies that were written again."""
    overdue: int = 0
    """How many more were written for the first time, as after a stop between a sync and its copies."""


class FreeSpace(NamedTuple):
    """How many bytes and files are free for new events."""

    size: float
    files: float
    block: int
    """What an event's file is rounded up to. With 0, events take no files."""
    when_full: str = ""
    """What publishers are told, if it is not a disk that runs out."""


class JournalLost(Refusal):
    """Raised by any method of a shared store once it can no longer be sure what the journal holds.

    The store never recovers from this. The ledger runs ahead of the store, so the router that was built on it must be
    thrown away too.
    """

    def __init__(self, cause: str) -> None:
        super().__init__("unavailable", "the router has lost hold of its journal, and stands by")
        self.cause = cause
        """For the log: it may name the database's hosts."""


_COPIED = frozenset(
    {
        *("cancel", "due", "delay", "upgrade", "state", "field"),
        *("client", "subscribe", "limits", "schedule", "unsubscribe", "remove", "catch_up", "replay"),
        *("pause", "hurry", "bury", "resend", "discard"),
    }
)


def is_copied(record: Record) -> bool:
    """Whether a record gets a second copy.

    Events have files of their own. Plain traffic makes none of these records, and so pays nothing.
    """
    return record["op"] in _COPIED or (record["op"] == "ack" and "lease" in record)


class SecondCopies(Protocol):
    """Copies of the events, the subscriptions and other records, from which a damaged journal is repaired."""

    def update_copies(self, copies: CopyChanges) -> None:
        """Make these changes, and note the journal's new end (writer thread).

        It is called after each `append`, before anyone is answered.
        """

    def delete_expired(self) -> Iterator[None]:
        """Delete expired copies, a few at each step (writer thread).

        Expired copies can be reused, so only those that are still unused after the first step are deleted.
        """

    def end_period(self) -> bool:
        """End the time in which a reused folder should fill, and say if traffic was that fast. It does not block."""

    def stale_folders(self) -> list[int]:
        """The folders that were reused, and still hold old events under new names. It does not block."""

    def delete_stale(self, folder: int) -> bool:
        """Delete a few such files, and return whether the folder has more (writer thread)."""

    def repair(self, events: Sequence[tuple[int, Pointer]]) -> Repaired:
        """Compare each event's two copies, and rewrite a bad one from the other or set both aside (writer thread)."""

    def convert(self, seqs: Sequence[int]) -> None:
        """During an upgrade, give today's layout to copies that cannot be made from the journal (writer thread)."""

    def note_all_repaired(self) -> None:
        """Note that `repair` has seen every event that is still needed, so no copy is overdue (writer thread)."""

    def copied_seqs(self) -> Iterator[list[int]]:
        """List the events that have a second copy, a slice at a time."""


class Store(Protocol):
    """Keeps the journal and its checkpoints durably. `FileStore` and `PostgresStore` implement it."""

    location: str
    shared: bool
    """Whether another router can take the journal over. If so, no answer is given without `append` or `confirm`."""
    findings: list[Finding]
    """Repairs made to the store's own files, for the router to take and report."""

    @property
    def copies(self) -> SecondCopies | None:
        """The second copies, or None if guarding against damage is left to the database."""

    def recover(self, restore: Callable[[Iterable[Json]], None], apply: Callable[[Record, Pointer], None]) -> Recovered:
        """Give the newest good checkpoint to `restore`, and every record since to `apply` (writer thread)."""

    def append(self, batch: Batch) -> None:
        """Add a batch to the journal and sync it (writer thread). After an OSError, the same batch is given again."""

    def confirm(self) -> None:
        """Raise unless the journal is still this router's, and holds all that was appended (writer thread)."""

    def read(self, pointers: Sequence[Pointer]) -> dict[Pointer, bytes]:
        """Fetch the lines at these pointers. Damaged and absent ones are left out."""

    def scan(self, start: int, end: int, needles: Needles = ()) -> Scan:
        """Read the next slice of records from `start`; with needles, only those that contain one."""

    def scan_back(self, end: int, needles: Needles) -> Scan:
        """Read the slice that ends at `end`, oldest record first. Its `next` is where it begins."""

    def describe(self, stretch: Range) -> str:
        """Name the file or table in which a person finds this part of the journal. It does not block."""

    def set_aside(self, stretches: Sequence[Range]) -> None:
        """Keep a copy of what is left of these damaged parts, which clean-up would delete (writer thread)."""

    def find_damage(self, *, thorough: bool) -> tuple[list[Finding], list[Range]]:
        """Look for damage done since recovery: findings about other files, and lost stretches of the journal.

        Only a `thorough` look reads much. It never runs beside `drop` or `save_checkpoint`. The caller has the roster
        and checkpoints written again.
        """

    def segments(self) -> Sequence[Segment]:
        """The journal's segments, oldest first. It does not block."""

    def end_segment(self) -> None:
        """Begin a new segment with the next batch. It does not block."""

    def drop(self, segments: Sequence[Segment]) -> None:
        """Delete these segments for good (writer thread)."""

    def checkpoints(self) -> tuple[int, int]:
        """The positions of the older and the newer checkpoint; 0 for one that is lacking. It does not block."""

    def save_checkpoint(self, position: int, records: Iterable[Json]) -> int:
        """Store a checkpoint, delete all but the one before it, and return its size in bytes."""

    def measure(self) -> FreeSpace:
        """Measure the room that is free for new events."""

    def backup(self, end: int, last_seq: int, roster: Json) -> tuple[int, Iterator[tuple[str, bytes]]]:
        """Copy the journal up to `end` as a data directory: its rough size, and pieces of files to append in order."""

    def close(self) -> None:
        """Release the store's lock or connections."""
