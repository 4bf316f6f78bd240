"""What the router and the library agree on: the wire version, fixed limits, and what an event may hold."""

import re
from datetime import datetime
from typing import Any, NamedTuple
from zlib import crc32

VERSION = 1
DEFAULT_URL = "http://127.0.0.1:8000"

NOT_ITS_ID = "act as the client id"
"""The words in the refusal of a client id that the token does not have."""

Frame = dict[str, Any]

MAX_NAME = 256
MAX_STARS = 16
MAX_HEADERS = 64
MAX_HEADERS_SIZE = 16 * 1024
MAX_BATCH = 10_000
"""Events in one publish, or leases in one request."""
MAX_CREDIT = 4096
MAX_HELD = 20_000
"""Events in the batches that one node holds."""
MAX_ERROR = 4096
"""Characters kept of a handler's error."""
MAX_DELAY = 10 * 365 * 86400
MAX_TIMEOUT = 600
"""The longest that the library goes on resending, and so how long the router keeps its receipts."""
MAX_UNANSWERED_EVENTS = 20_000
MAX_UNANSWERED_FRAMES = 256
MAX_ADDRESSES = 8
"""Of one router, with its standbys."""
MAX_ROUTERS = 64
"""In one list, and so the most shards."""
INSTANCE = "[0-9a-z]{8,32}"
ROUTER_URL = r"^https?://([a-z0-9._-]{1,128}|\[[0-9a-f:.]{2,45}\])(:[0-9]{1,5})?(/[A-Za-z0-9._~%/-]{0,100})?$"
"""What a node may name in its hello. An operator is shown it, so it has no login, query or look-alike letters."""

_NOT_IN_NAMES = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class Invalid(ValueError):
    """A value that the protocol does not allow. `code` is the error code that the router gives for it."""

    def __init__(self, message: str, code: str = "invalid") -> None:
        super().__init__(message)
        self.code = code


class Shard(NamedTuple):
    """A router's number, from 0, and how many routers there are."""

    shard: int
    shards: int


def shard_of(name: str, shards: int) -> int:
    """CRC-32 of the UTF-8 bytes, as in zlib and gzip. Other languages compute it too, so it can never change."""
    return crc32(name.encode()) % shards


def pin_of(key: str | None, event_id: str | None, instance: str | None) -> str | None:
    """What ties an event to one shard: its key, or else its id. An id that this instance made up ties nothing.

    For an event without a key, the name of its timer stands in as `key`.
    """
    if key is None and event_id and instance and event_id.startswith(f"{instance}-"):
        return None
    return key or event_id


def show_shard(shard: Shard | None) -> str:
    return "shard {} of {}".format(*shard) if shard else "unnumbered"


def show_size(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024 or unit == "GiB":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + " " + unit


def over_limit(what: str, size: int, limit: int, setting: str = "") -> Invalid:
    shown, allowed = show_size(size), show_size(limit)
    if shown == allowed:
        shown, allowed = f"{size:,} bytes", f"{limit:,} bytes"
    return Invalid(f"{what} is {shown}; the limit is {allowed}{setting and f' ({setting})'}", "too_large")


def check_name(what: str, name: object) -> str:
    if not isinstance(name, str):
        raise Invalid(f"{what} must be text, not {type(name).__name__}")
    if not 0 < len(name) <= MAX_NAME:
        raise Invalid(f"{what} has {len(name)} characters; it must have 1 to {MAX_NAME}")
    if not name.isprintable() and (found := _NOT_IN_NAMES.search(name)):
        raise Invalid(f"{what} must not contain the character U+{ord(found[0]):04X}")
    return name


def check_client_id(name: object) -> str:
    checked = check_name("client id", name)
    # URL libraries fold the two dot names away, so no request could reach such an id.
    if "/" in checked or checked in (".", ".."):
        raise Invalid(f"client id {checked!r} must not contain '/' or be '.' or '..'")
    return checked


def check_pattern(pattern: object) -> str:
    checked = check_name("type", pattern)
    if checked.count("*") > MAX_STARS:
        raise Invalid(f"pattern has {checked.count('*')} stars; the limit is {MAX_STARS}")
    return checked


def check_delay(delay: object) -> float:
    if isinstance(delay, bool) or not isinstance(delay, int | float) or not 0 <= delay <= MAX_DELAY:
        raise Invalid(f"delay must be a number of seconds from 0 to {MAX_DELAY:,} (ten years)")
    return delay


def parse_time(what: str, text: object) -> float:
    """Seconds since 1970. A time without a zone could mean many moments, so it is refused."""
    try:
        time = datetime.fromisoformat(text) if isinstance(text, str) else None
    except ValueError:
        time = None
    if time is None or time.utcoffset() is None or not 1970 <= time.year <= 9000:
        raise Invalid(f"{what} must be a time with its zone, like 2026-01-31T09:00:00Z, not {str(text)[:64]!r}")
    return time.timestamp()


def text_size(what: str, text: object) -> int:
    if not isinstance(text, str):
        raise Invalid(f"{what} must be text, not {type(text).__name__}")
    try:
        return len(text.encode())
    except UnicodeEncodeError as error:
        raise Invalid(f"{what} has half of a surrogate pair at character {error.start}") from None


def matches(pattern: str, event_type: str) -> bool:
    """Whether the type fits the pattern, where `*` is any run of characters. It never backtracks."""
    if "*" not in pattern:
        return pattern == event_type
    first, *middle, last = pattern.split("*")
    start, end = len(first), len(event_type) - len(last)
    if start > end or not event_type.startswith(first) or not event_type.endswith(last):
        return False
    for part in middle:
        found = event_type.find(part, start, end)
        if found < 0:
            return False
        start = found + len(part)
    return True


def overlap(first: str, second: str) -> bool:
    """Whether some type fits both patterns. If both have a star, only their beginnings and ends can rule that out."""
    if "*" not in first or "*" not in second:
        return matches(first, second) or matches(second, first)
    heads = sorted((first.partition("*")[0], second.partition("*")[0]), key=len)
    tails = sorted((first.rpartition("*")[2], second.rpartition("*")[2]), key=len)
    return heads[1].startswith(heads[0]) and tails[1].endswith(tails[0])


def shorten_error(error: str) -> str:
    """Keep both ends of a long error: a traceback names its cause last."""
    if len(error) > MAX_ERROR:
        half = MAX_ERROR // 2 - 4
        error = f"{error[:half]}\n[...]\n{error[-half:]}"
    return error.encode(errors="backslashreplace").decode()
