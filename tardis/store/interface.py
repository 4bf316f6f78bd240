"""What the router needs from a place that keeps its journal.

A journal is a stream of bytes that only grows, made of the lines of `lines.py`. A position in it means
the same for ever. Every method may block, so the router calls them on threads: those marked "writer" on
one thread and in order, the others on any.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tardis.errors import Refusal
from tardis.place import Place, Record
from tardis.store.findings import Finding

Range = tuple[int, int]


@dataclass
class Batch:
    """Records that are stored together or not at all. The last is a `commit`."""

    start: int
    data: bytes
    time: str
    last_seq: int
    ends_segment: bool = False


@dataclass
class Copies:
    """Changes to the second copies. Each is removed from here once it is made."""

    events: dict[int, bytes] = field(default_factory=dict)
    expired: list[int] = field(default_factory=list)
    roster: Record | None = None

    def clear(self) -> None:
        self.events, self.expired, self.roster = {}, [], None


class Recovered(NamedTuple):
    end: int
    last_seq: int
    missing: list[Range]
    """Every stretch found absent or damaged. The ledger knows which of them are news."""
    roster: Record | None


class Segment(NamedTuple):
    """The unit in which history is dropped."""

    start: int
    end: int
    time: str
    """When its last batch was written."""


class Scan(NamedTuple):
    lines: list[tuple[int, bytes]]
    missing: list[Range]
    next: int


class Mended(NamedTuple):
    lines: dict[Place, bytes]
    """The records that could be read from either copy."""
    in_journal: list[int]
    """The events that were written back into the journal."""
    in_files: list[str]
    """The names of the second copies that were written again."""


class Space(NamedTuple):
    size: float
    files: float
    block: int
    """What an event's file is rounded up to. With 0, events take no files."""
    when_full: str = ""
    """What publishers are told, if it is not a disk that runs out."""


class JournalLost(Refusal):
    """A shared store no longer knows what the journal holds, and never will again. Any of its methods may raise this.

    The ledger runs ahead of the store, so the router that was built on it must be thrown away too.
    """

    def __init__(self, cause: str) -> None:
        super().__init__("unavailable", "the router has lost hold of its journal, and stands by")
        self.cause = cause
        """For the log: it may name the database's hosts."""


class SecondCopies(Protocol):
    """A copy of each event and of the subscriptions, from which a damaged journal is repaired."""

    def update_copies(self, copies: Copies) -> None:
        """Writer."""

    def delete_expired(self) -> Iterator[None]:
        """Writer, for each step. Expired copies wait to be reused; those still unused after the first step go."""

    def mend(self, events: Sequence[tuple[int, Place]]) -> Mended:
        """Writer. Compare each event's two copies, and rewrite a bad one from the other, or set both aside."""

    def copied_seqs(self) -> Iterator[list[int]]:
        """The events that have a second copy, a slice at a time."""


class Store(Protocol):
    location: str
    shared: bool
    """Whether another router can take the journal over. If so, no answer is given without `append` or `confirm`."""
    findings: list[Finding]
    """Repairs made to the store's own files, for the router to take and report."""

    @property
    def copies(self) -> SecondCopies | None:
        """None where guarding against damage is the job of what is underneath."""

    def recover(self, restore: Callable[[Iterable[Record]], None], apply: Callable[[Record, Place], None]) -> Recovered:
        """Writer. Give the newest good checkpoint to `restore`, and every record since to `apply`."""

    def append(self, batch: Batch) -> None:
        """Writer. Return once the batch is synced. After an OSError, the same batch is given again."""

    def confirm(self) -> None:
        """Writer. Return only if the journal is still this router's, and holds all that was appended."""

    def read(self, places: Sequence[Place]) -> dict[Place, bytes]:
        """The records that are whole. Damaged and absent ones are left out."""

    def scan(self, start: int, end: int, needles: Sequence[bytes] = ()) -> Scan:
        """The next slice of records from `start`; with needles, only those that contain one."""

    def scan_back(self, end: int, needles: Sequence[bytes]) -> Scan:
        """The slice that ends at `end`, oldest record first. Its `next` is where it begins."""

    def describe(self, stretch: Range) -> str:
        """Where a person finds this part of the journal. It does not block."""

    def set_aside(self, stretches: Sequence[Range]) -> None:
        """Writer. Keep what is left of these damaged parts, which clean-up would delete."""

    def patrol(self, *, thorough: bool) -> tuple[list[Finding], list[Range]]:
        """What has gone since recovery: other files, and stretches of the journal. Only `thorough` reads much.

        It never runs beside `drop` or `save_checkpoint`. The caller has the roster and checkpoints written again.
        """

    def segments(self) -> Sequence[Segment]:
        """Oldest first. It does not block."""

    def end_segment(self) -> None:
        """Begin a new segment with the next batch. It does not block."""

    def drop(self, segments: Sequence[Segment]) -> None:
        """Writer."""

    def checkpoints(self) -> tuple[int, int]:
        """The positions of the older and the newer checkpoint; 0 for one that is lacking. It does not block."""

    def save_checkpoint(self, position: int, records: Iterable[Record]) -> int:
        """Returns its size."""

    def measure(self) -> Space:
        """What is free for new events."""

    def backup(self, end: int, last_seq: int, roster: Record) -> tuple[int, Iterator[tuple[str, bytes]]]:
        """A data directory with the journal up to `end`: its rough size, and pieces of files to append in order."""

    def close(self) -> None: ...
