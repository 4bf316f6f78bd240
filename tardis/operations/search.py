"""Finding events in the journal, newest first. There is no index: finished events cost no memory."""

from itertools import pairwise

import orjson

from tardis.engine.inspector import Inspector
from tardis.operations.selection import PAGE_SIZE, PAGE_TIME, Filter, public
from tardis.pointers import position_of
from tardis.records import Json
from tardis.store import lines


def needle(field: str, value: str | int) -> bytes:
    """Bytes that an event's record holds if that field has that value, and that no payload can hold."""
    return b',"%b":%b,' % (field.encode(), orjson.dumps(value))


async def search(inspector: Inspector, wanted: Filter, *, before: int | None, limit: int, preview: int | None) -> Json:
    await inspector.sync()
    cursor, floor = search_range(inspector, wanted, before)
    found: dict[int, Json] = {}
    size, deadline = 0, inspector.now().steady + PAGE_TIME
    while cursor > floor and inspector.now().steady < deadline:
        scan = await inspector.scan_back(cursor, needles_for(wanted))
        for position, line in reversed(scan.lines):
            if not lines.is_event(line):
                continue
            event = lines.decode(line)
            if event["seq"] in found or not wanted.fits_record(event) or not _stands_for_it(inspector, event):
                continue
            if len(found) == limit or size > PAGE_SIZE:
                return {"events": list(found.values()), "next": position + len(line)}
            found[event["seq"]] = public(event, preview) | {"subscribers": event["to"]}
            size += len(line) if preview is None else min(len(line), preview)
        cursor = scan.next
    return {"events": list(found.values()), "next": cursor if cursor > floor else None}


def search_range(inspector: Inspector, wanted: Filter, before: int | None) -> tuple[int, int]:
    """The end and the start of the search, which skips segments written wholly outside the time asked for."""
    segments = inspector.segments()
    end = inspector.synced if before is None else min(before, inspector.synced)
    # Older events than the horizon may have been carried to any later segment.
    if wanted.until is not None and (wanted.since or "") >= inspector.horizon:
        end = min([end, *(later.end for earlier, later in pairwise(segments) if earlier.time >= wanted.until)])
    return end, min((s.start for s in segments if (s.time or "9") >= (wanted.since or "")), default=end)


def needles_for(wanted: Filter) -> list[bytes]:
    for field, values in (("id", wanted.ids), ("seq", wanted.seqs)):
        if values:
            return [needle(field, value) for value in values]
    for field, value in (("key", wanted.key), ("publisher", wanted.publisher)):
        if value is not None:
            return [needle(field, value)]
    prefix, star, _ = (wanted.type or "*").partition("*")
    return [needle("type", prefix).removesuffix(b'",' if star else b"")]


def _stands_for_it(inspector: Inspector, event: Json) -> bool:
    """A copy is shown only where the event's first record may have been dropped."""
    if event["op"] == "event":
        return True
    pointer = inspector.pointer(event["seq"])
    return event["published_at"] <= inspector.horizon and (pointer is None or position_of(pointer) == event["at"])
