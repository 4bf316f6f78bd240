"""Finding the journal's lines that may be about something, without parsing the others."""

import re
from collections.abc import Collection, Iterator
from functools import partial

import orjson

from tardis.store.lines import Needles

FEW = 8
"""Up to so many needles take a pass each. For more, one pass picks out every value, to be looked up in a set."""

_SEQS = re.compile(rb'"seqs?":\[?([0-9,]+)')


def needle(field: str, value: str | int) -> bytes:
    """Bytes that an event's record holds if that field has that value, and that no payload can hold."""
    return b',"%b":%b,' % (field.encode(), orjson.dumps(value))


def holds_any(data: bytes, field: str, values: Collection[str]) -> bool:
    """Whether some event in the data may have one of these texts in this field."""
    if len(values) <= FEW:
        return any(needle(field, value) in data for value in values)
    found = re.findall(rb',"%b":("[^"\\]*(?:\\.[^"\\]*)*")' % field.encode(), data)
    return not set(map(orjson.dumps, values)).isdisjoint(found)


def about_seqs(seqs: Collection[int]) -> Needles:
    """The lines that may name one of these seqs."""
    if len(seqs) <= FEW and min(seqs) >= 10_000:  # Fewer digits are in too many lines.
        return [b"%d" % seq for seq in seqs]
    return partial(_naming, {b"%d" % seq for seq in seqs})


def _naming(wanted: set[bytes], data: bytes) -> Iterator[int]:
    if not wanted.isdisjoint(b",".join(_SEQS.findall(data)).split(b",")):
        yield from (found.start() for found in _SEQS.finditer(data) if not wanted.isdisjoint(found[1].split(b",")))
