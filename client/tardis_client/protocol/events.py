"""What an event may hold. Events are checked a column at a time, which takes a few calls however many there are."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from operator import add
from typing import Any
from zlib import crc32

import orjson

from tardis_client.protocol import (
    MAX_HEADERS,
    MAX_HEADERS_SIZE,
    MAX_NAME,
    Frame,
    Invalid,
    check_delay,
    check_name,
    over_limit,
    parse_time,
    text_size,
)
from tardis_client.protocol.durations import check_duration

EVENT_FIELDS = ("type", "payload", "id", "key", "headers", "delay", "at", "timer", "expires", "group", "cause")
_Text = str | None
EventRow = tuple[str, str, _Text, _Text, dict[str, str] | None, float | None, _Text, _Text, float | _Text, _Text, _Text]
"""An event as a publisher gives it: the values of `EVENT_FIELDS`, with None for what is not set."""


def to_wire(row: EventRow) -> Frame:
    """The event as a dictionary of the fields that are set."""
    return {name: value for name, value in zip(EVENT_FIELDS, row, strict=True) if value is not None}


def content_digests(types: Iterable[str], keys: Iterable[str | None], payloads: Iterable[str]) -> list[int]:
    """A digest of each event's type, key and payload. It is compared only under one id, so 32 bits will do."""
    contents = zip(types, keys, payloads, strict=True)
    return [crc32(f"{event_type}\0{key or ''}\0{payload}".encode()) for event_type, key, payload in contents]


def check_field_names(event: Mapping[str, Any], known: Collection[str] = EVENT_FIELDS) -> None:
    if unknown := [name for name in event if name not in known]:
        raise Invalid(f"an event has no field {min(unknown)[:MAX_NAME]!r}")


def check_event(event: Mapping[str, Any], max_payload: int | None = None) -> int:
    """`check_columns`, for one event that is a dictionary."""
    check_field_names(event)
    return check_columns([[event.get(name)] for name in EVENT_FIELDS], max_payload)[0]


def check_columns(columns: Sequence[Sequence[Any]], max_payload: int | None = None) -> list[int]:
    """Raise `Invalid` unless a publisher may send all these events. Returns about how many bytes each takes.

    There is a column for each of `EVENT_FIELDS`.
    """
    types, payloads, ids, keys, headers, delays, ats, timers, expiries, groups, causes = columns
    _check_names("type", types)
    sizes = _payload_sizes(payloads)
    if max_payload is not None and max(sizes) > max_payload:
        raise over_limit("payload", max(sizes), max_payload, "limits.payload")
    _check_names("id", _given(ids))
    _check_names("key", _given(keys))
    for delay in _given(delays):
        check_delay(delay)
    for delay, at in zip(delays, ats, strict=True) if _given(ats) else ():
        if at is not None:
            if delay is not None:
                raise Invalid("give delay or at, not both")
            parse_time("at", at)
    if _given(timers):
        _check_names("timer", _given(timers))
        if any(each[0] is not None and each[1:] == (None, None) for each in zip(timers, delays, ats, strict=True)):
            raise Invalid("a timer names a delayed event, so give delay or at too")
    for expires in _given(expiries):
        expiry_of(expires, 0)
    _check_names("group", _given(groups))
    _check_names("cause", _given(causes))
    return list(map(add, sizes, _header_sizes(headers))) if _given(headers) else sizes


def expiry_of(expires: object, due: float) -> float:
    """When an event expires that is due at this time. `expires` is a duration from then, or a time."""
    if isinstance(expires, str) and "-" in expires[1:]:
        return parse_time("expires", expires)
    return due + check_duration("expires", expires)


def check_headers(headers: object) -> int:
    """Raise `Invalid` unless one event may have these headers. Returns their size in bytes."""
    if not isinstance(headers, dict):
        raise Invalid(f"headers must map text to text, not be {type(headers).__name__}")
    if len(headers) > MAX_HEADERS:
        raise Invalid(f"event has {len(headers)} headers; the limit is {MAX_HEADERS}", "too_large")
    size = sum(
        text_size("header name", check_name("header name", name)) + text_size(f"header {name!r}", value)
        for name, value in headers.items()
    )
    if size > MAX_HEADERS_SIZE:
        raise over_limit("the headers' size", size, MAX_HEADERS_SIZE)
    return size


def _given(column: Sequence[Any]) -> Sequence[Any]:
    """The values that are set."""
    return column if all(column) else () if column.count(None) == len(column) else [x for x in column if x is not None]


# Each of these passes a column that is plainly right. Any other goes to the rule for one value, which names the fault.


def _check_names(what: str, names: Collection[Any]) -> None:
    if names and not (all(names) and _joined(names).isprintable() and max(map(len, names)) <= MAX_NAME):
        for name in names:
            check_name(what, name)


def _payload_sizes(payloads: Sequence[Any]) -> list[int]:
    try:
        return list(map(len, payloads if all(map(str.isascii, payloads)) else map(str.encode, payloads)))
    except (TypeError, UnicodeEncodeError):
        return [text_size("payload", payload) for payload in payloads]


def _header_sizes(headers: Sequence[Any]) -> list[int]:
    with suppress(TypeError):
        given = _given(headers)
        "".join(chain.from_iterable(map(dict.values, given)))  # It raises unless all are text.
        sizes = list(map(len, map(orjson.dumps, headers)))
        if max(sizes) <= MAX_HEADERS_SIZE and max(map(len, given)) <= MAX_HEADERS:
            _check_names("header name", dict.fromkeys(chain.from_iterable(given)))
            return sizes
    return [0 if each is None else check_headers(each) for each in headers]


def _joined(names: Collection[Any]) -> str:
    """The names as one text, which is not printable if any of them is no text."""
    try:
        return "".join(names)
    except TypeError:
        return "\0"
