"""Any store's journal and checkpoints as the files of a data directory."""

from collections.abc import Callable, Iterator, Mapping

from tardis.place import Record
from tardis.store import checkpoints, journal
from tardis.store.directory import FORMAT_FILE, HEAD_FILE, ROSTER_FILE, Head, format_bytes, roster_bytes
from tardis.store.stream import SLICE, Stream


def pieces(
    stream: Stream, saved: Mapping[int, int], read: Callable[[int], bytes], end: int, last_seq: int, roster: Record
) -> tuple[int, Iterator[tuple[str, bytes]]]:
    """As `Store.backup`. `saved` has the size of each checkpoint, and `read` gives the content of one."""

    def each() -> Iterator[tuple[str, bytes]]:
        for position in saved:
            content = read(position)
            for start in range(0, len(content), SLICE):
                yield f"{checkpoints.FOLDER}/{checkpoints.checkpoint_name(position)}", content[start : start + SLICE]
        for segment in stream.segments:
            for start in range(segment.start, min(end, segment.end), SLICE):
                data = stream.bytes_at(start, min(end, start + SLICE))
                yield f"{journal.FOLDER}/{journal.segment_name(segment.start)}", data
        yield ROSTER_FILE, roster_bytes(roster)
        yield HEAD_FILE, Head(end, last_seq, max(saved, default=0)).encode()
        yield FORMAT_FILE, format_bytes()

    return sum(min(end, s.end) - s.start for s in stream.segments if s.start < end) + sum(saved.values()), each()
