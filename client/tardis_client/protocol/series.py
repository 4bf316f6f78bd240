"""Series: the form in which many events travel as one entry of a frame, with a column for each field.

An entry is an event. With `more`, it also stands for that many after it, whose other fields are in `more_keys` and the
like. So neither side needs a dictionary for each event.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tardis_client.protocol import MAX_BATCH, Frame, Invalid
from tardis_client.protocol.events import EVENT_FIELDS, EventRow, to_wire

_FIRST = (*EVENT_FIELDS, "n")
_MORE = (
    *("more_types", "more", "more_ids", "more_keys", "more_headers", "more_delays", "more_ats"),
    *("more_timers", "more_expires", "more_groups", "more_causes", "more_ns"),
)
SERIES_FIELDS = frozenset(_FIRST + _MORE)


class Columns(NamedTuple):
    """Events, with one list for each field. None stands where an event does not have it."""

    types: list[Any]
    payloads: list[Any]
    ids: list[Any]
    keys: list[Any]
    headers: list[Any]
    delays: list[Any]
    ats: list[Any]
    timers: list[Any]
    expiries: list[Any]
    groups: list[Any]
    causes: list[Any]
    counters: list[Any]


def to_series(rows: Sequence[EventRow], counters: Sequence[int]) -> Frame:
    """The entry for these events. It leaves out the columns that need not be spelt."""
    entry = to_wire(rows[0])
    entry["n"] = counters[0]
    if len(rows) > 1:
        for name, column in zip(_MORE, map(list, (*zip(*rows[1:], strict=True), counters[1:])), strict=True):
            if name == "more" or column != _implied(entry, name, len(column)):
                entry[name] = column
    return entry


def to_columns(entries: Sequence[Frame]) -> tuple[Columns, list[int]]:
    """The events that the entries stand for, and how many each has. Raises `Invalid` for a series of a wrong shape."""
    lengths = list(map(_length, entries))
    if (count := sum(lengths)) > MAX_BATCH:
        raise Invalid(f"batch has {count:,} events; the limit is {MAX_BATCH:,}", "too_large")
    columns = Columns(*([] for _ in _FIRST))
    for entry, length in zip(entries, lengths, strict=True):
        for column, first, more in zip(columns, _FIRST, _MORE, strict=True):
            column.append(entry.get(first))
            if length > 1:
                column += entry.get(more) or _implied(entry, more, length - 1)
    return columns, lengths


def _implied(entry: Frame, column: str, length: int) -> list[Any]:
    """A column that is left out: the type repeats, the counter counts up, and no other field is set."""
    if column == "more_ns":
        return list(range(entry["n"] + 1, entry["n"] + 1 + length))
    return [entry.get("type") if column == "more_types" else None] * length


def _length(entry: Frame) -> int:
    if entry.keys().isdisjoint(_MORE):
        return 1
    columns: list[Any] = [entry.get("more"), *(entry[name] for name in _MORE if name in entry)]
    if any(type(column) is not list for column in columns) or len(set(map(len, columns))) > 1:
        raise Invalid("more must be a list of payloads, and each other column of a series a list of the same length")
    if type(entry.get("n")) is not int:
        raise Invalid("a series needs the counter, n, of its first event")
    return 1 + len(entry["more"])
