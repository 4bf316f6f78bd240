"""Telling a publisher which of its events are stored, long after the router has ceased to remember their ids."""

from collections.abc import Mapping, Sequence
from functools import partial

from tardis.core.clock import stamp
from tardis.engine.inspector import Inspector
from tardis.operations.needles import needle
from tardis.operations.search import search_range
from tardis.operations.selection import PAGE_TIME, Filter
from tardis.records import Json
from tardis.store import lines
from tardis_client.protocol.events import content_digests


async def look_up(
    inspector: Inspector, publisher: str, digests: Mapping[str, int], age: float, before: int | None
) -> Json:
    """The ids under which this client id has published this content within the last `age` seconds, or a little more.

    It gives a page at a time, from the newest. `next` is where to go on, unless all are found or history ends.
    """
    await inspector.sync()
    cursor, floor = search_range(inspector, Filter(since=stamp(max(0, inspector.now().wall - age))), before)
    found, deadline = set[str](), inspector.now().steady + PAGE_TIME
    while cursor > floor and len(found) < len(digests) and inspector.now().steady < deadline:
        scan = await inspector.scan_back(cursor, [needle("publisher", publisher)])
        found |= await inspector.in_thread(partial(_found_in, scan.lines, publisher, digests))
        cursor = scan.next
    return {"stored": sorted(found), "next": cursor if cursor > floor and len(found) < len(digests) else None}


def _found_in(scanned: Sequence[tuple[int, bytes]], publisher: str, digests: Mapping[str, int]) -> set[str]:
    events = (lines.decode(line) for _, line in scanned if lines.is_event(line))
    return {
        event["id"]
        for event in events
        if event["id"] in digests and event["publisher"] == publisher
        if content_digests([event["type"]], [event["key"]], [event["payload"]]) == [digests[event["id"]]]
    }
