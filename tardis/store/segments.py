"""The part of a journal that every store shares: its list of segments, and reading records from them."""

import logging
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from tardis.pointers import Pointer, pointer_to, position_of, size_of
from tardis.records import Range, Record
from tardis.store import lines
from tardis.store.interface import Scan, Segment
from tardis.store.lines import Needles

log = logging.getLogger("tardis.store")

SLICE = 1024 * 1024
PROGRESS_EVERY = 16 * 1024 * 1024

_NEARBY = 64 * 1024
_COMMIT_SIZE = 256


class SegmentedJournal(ABC):
    """A journal made of segments. Each store's subclass supplies the bytes, and does the writing.

    A segment ends where its bytes do or where the next begins, whichever comes first.

    Only the writer thread changes `segments`, and always by replacing the list, so any thread may read it.
    """

    def __init__(self) -> None:
        self.segments: list[Segment] = []
        self._roll = False  # whether the next batch should begin a segment

    def end_segment(self) -> None:
        self._roll = True

    @abstractmethod
    def bytes_at(self, start: int, end: int) -> bytes:
        """Read as much of the range as its first segment holds."""

    def read(self, pointers: Sequence[Pointer]) -> dict[Pointer, bytes]:
        """Implements `Store.read`. Records that lie close together are fetched in one read."""
        found = {}
        ordered = sorted(pointers)
        first = 0
        while first < len(ordered):
            start = position_of(ordered[first])
            segment = self._segment_at(start)
            last, end = first + 1, start + size_of(ordered[first])
            while segment and last < len(ordered) and position_of(ordered[last]) < min(end + _NEARBY, segment.end):
                end = position_of(ordered[last]) + size_of(ordered[last])
                last += 1
                if end - start > SLICE:
                    break
            data = self.bytes_at(start, end)
            for pointer in ordered[first:last]:
                offset = position_of(pointer) - start
                line = data[offset : offset + size_of(pointer)]
                if lines.is_whole_at(line, position_of(pointer)):
                    found[pointer] = line
            first = last
        return found

    def scan(self, start: int, end: int, needles: Needles = ()) -> Scan:
        segment = self._segment_at(start)
        stop, size = min(end, segment.end if segment else start), SLICE
        data = self.bytes_at(start, min(stop, start + size))
        if not data:
            after = min([end, *(s.start for s in self.segments if s.start > start)])
            return Scan([], [(start, after)], after)
        while b"\n" not in data and len(data) == size and start + size < stop:
            size *= 2
            data = self.bytes_at(start, min(stop, start + size))
        data = data[: data.rfind(b"\n") + 1] or data
        return Scan(*lines.sort_out(data, start, needles), start + len(data))

    def scan_back(self, end: int, needles: Needles) -> Scan:
        segment = self._segment_at(end - 1)
        if segment is None or segment.end < end:
            return Scan([], [], segment.end if segment else 0)
        size = SLICE
        while True:
            start = max(segment.start, end - size)
            data = self.bytes_at(start, end)
            skip = 0 if start == segment.start else data.find(b"\n", 0, -1) + 1
            if skip or start == segment.start:
                return Scan(*lines.sort_out(data[skip:], start + skip, needles), start + skip)
            size *= 2

    def walk(self, start: int, end: int, needles: Needles = ()) -> Iterator[Scan]:
        """Scan from `start` to `end`, a slice at a time."""
        while start < end:
            scan = self.scan(start, end, needles)
            yield scan
            start = scan.next

    def holes(self, end: int) -> list[Range]:
        """The stretches before `end` that no segment holds."""
        edges = zip([0, *(s.end for s in self.segments)], [*(s.start for s in self.segments), end], strict=True)
        return [(start, min(stop, end)) for start, stop in edges if start < min(stop, end)]

    def replay(self, start: int, end: int, apply: Callable[[Record, Pointer], None]) -> list[Range]:
        """Give each whole record to `apply`, and return the stretches that had to be left out."""
        logged, skipped = start, []
        for scan in self.walk(start, end):
            skipped += scan.missing
            for position, line in scan.lines:
                apply(lines.decode_record(line), pointer_to(position, len(line)))
            if scan.next - logged > PROGRESS_EVERY:
                logged = scan.next
                log.info("reading the journal: %d%%", 100 * (logged - start) / (end - start))
        return joined(skipped)

    def _set_segments(self, ends: Mapping[int, int]) -> None:
        """Take these as the segments: where each starts, and how far its bytes reach."""
        self.segments = [Segment(start, end, "") for start, end in sorted(ends.items())]
        found: list[Segment] = []
        for start, end, _ in reversed(self.segments):
            end = min(end, found[-1].start) if found else end
            # An unknown time is taken to be late: that can only keep history longer.
            found.append(Segment(start, end, self._last_time(start, end) or (found[-1].time if found else "")))
        self.segments = found[::-1]

    def _segment_at(self, position: int) -> Segment | None:
        """The last segment that starts at or before the position."""
        segments = self.segments
        index = bisect_right(segments, position, key=lambda segment: segment.start)
        return segments[index - 1] if index else None

    def _last_time(self, start: int, end: int) -> str:
        for _, line in lines.split(self.bytes_at(max(start, end - _COMMIT_SIZE), end)):
            if lines.has_op(line, b"commit") and lines.is_whole(line):
                return str(lines.decode(line)["time"])
        return ""


def joined(stretches: Iterable[Range]) -> list[Range]:
    """Merge stretches that touch."""
    found: list[Range] = []
    for first, last in stretches:
        if found and found[-1][1] == first:
            first = found.pop()[0]
        found.append((first, last))
    return found
