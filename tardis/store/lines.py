"""The encoding of a record: one line of JSON whose first field is a checksum of the rest."""

import struct
from binascii import hexlify
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from io import BytesIO
from itertools import repeat
from typing import Any
from zlib import crc32

import orjson

from tardis.records import Record, StoredEvent

Needles = Sequence[bytes] | Callable[[bytes], Iterable[int]]
"""Which lines to look at: those that hold one of these texts, or an offset that this function finds in the data."""

_CHECKED_FROM = len(b'{"crc":"00000000')
_SEED = crc32(b'",')
_NEWLINE = orjson.OPT_APPEND_NEWLINE
_EVENT_HEADS = (b'","op":"event","at":', b'","op":"copy","at":')


def encode(record: Mapping[str, object]) -> bytes:
    rest = orjson.dumps(record, option=_NEWLINE)[1:]
    return b'{"crc":"%08x",%b' % (crc32(rest, _SEED), rest)


def encode_events(records: Iterable[StoredEvent], position: int) -> tuple[list[int], list[bytes]]:
    """Encode many events at once, faster than `encode` would, and write each one's position into it.

    Returns the positions at which each line starts and the last ends, and the lines.
    """
    starts, rests, dumps = [position], [], orjson.dumps
    for record in records:
        record["at"] = position
        rests.append(rest := dumps(record, None, _NEWLINE)[1:])
        starts.append(position := position + len(rest) + _CHECKED_FROM + 2)
    checksums = hexlify(struct.pack(f">{len(rests)}I", *map(crc32, rests, repeat(_SEED))), b" ", 4).split()
    return starts, list(map(b"".join, zip(repeat(b'{"crc":"'), checksums, repeat(b'",'), rests)))


def is_whole(line: bytes) -> bool:
    """Whether a line is complete and matches its checksum."""
    return line[:_CHECKED_FROM] == b'{"crc":"%08x' % crc32(line[_CHECKED_FROM:]) and line.endswith(b"}\n")


def is_whole_at(line: bytes, position: int) -> bool:
    """Whether a line is whole and belongs at this position.

    An event's record says where it belongs, so one that an edit has moved never passes for its neighbour.
    """
    if line.startswith(_EVENT_HEADS, _CHECKED_FROM) and b'"at":%d,' % position not in line[:64]:
        return False
    return is_whole(line)


def decode(line: bytes) -> Any:
    """Parse a line of any kind. The caller knows what it has read, and gives the result its type."""
    return orjson.loads(line)


def decode_record(line: bytes) -> Record:
    fields = orjson.loads(line)
    del fields["crc"]
    record: Record = fields
    return record


def decode_event(line: bytes) -> StoredEvent:
    event: StoredEvent = orjson.loads(line)
    return event


def has_op(line: bytes, op: bytes) -> bool:
    """Tell a record's kind without parsing it: `op` always follows the checksum."""
    return line.startswith(b'","op":"%b"' % op, _CHECKED_FROM)


def op_needle(op: bytes) -> bytes:
    """Bytes that each record of this kind holds, and that no payload can hold."""
    return b'","op":"%b",' % op


def split(data: bytes, position: int = 0) -> Iterator[tuple[int, bytes]]:
    """Each line with its position. Only b"\\n" ends a line; payloads may hold any other separator."""
    for line in BytesIO(data):
        yield position, line
        position += len(line)


def sort_out(
    data: bytes, position: int, needles: Needles = ()
) -> tuple[list[tuple[int, bytes]], list[tuple[int, int]]]:
    """Split data into its whole lines and its damaged stretches. With needles, look only at lines that hold one."""
    found = _lines_at(data, position, needles) if needles else split(data, position)
    whole, damaged = [], []
    for start, line in found:
        if is_whole_at(line, start):
            whole.append((start, line))
            continue
        cut = _end_of_damage(line, start)
        damaged.append((start, start + cut))
        if cut < len(line):
            whole.append((start + cut, line[cut:]))
    return whole, damaged


def _end_of_damage(line: bytes, position: int) -> int:
    """Find where the damage in a bad line ends: if it took a line break, a whole record may follow it."""
    cut = line.rfind(b'{"crc":"')
    if cut > 0 and is_whole_at(line[cut:], position + cut):
        with suppress(orjson.JSONDecodeError):  # An event's headers can mimic a record, but not to the end.
            decode(line[cut:])
            return cut
    return len(line)


def offsets_of(data: bytes, needles: Iterable[bytes]) -> Iterator[int]:
    """For each needle, where it first stands in each line that holds it."""
    for needle in needles:
        end = 0
        while (found := data.find(needle, end)) >= 0:
            yield found
            end = data.find(b"\n", found) + 1 or len(data)


def _lines_at(data: bytes, position: int, needles: Needles) -> Iterator[tuple[int, bytes]]:
    end = 0
    for offset in sorted(needles(data) if callable(needles) else offsets_of(data, needles)):
        if offset >= end:
            start, end = data.rfind(b"\n", 0, offset) + 1, data.find(b"\n", offset) + 1 or len(data)
            yield position + start, data[start:end]


def is_event(line: bytes) -> bool:
    """Whether it holds a whole event: the first record of one, or a later copy."""
    return has_op(line, b"event") or has_op(line, b"copy")


def public_part(line: bytes) -> bytes:
    """An event record from its `id` to its closing brace, with no parsing.

    The needle cannot occur earlier: inside a JSON string every quote has a backslash before it.
    """
    return line[line.index(b',"id":') + 1 : -1]


def text_part(line: bytes) -> bytes:
    """A field record's text, still as JSON."""
    return line[line.index(b',"text":') + len(b',"text":') : -2]
