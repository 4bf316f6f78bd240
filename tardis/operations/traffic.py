"""Who sends what to whom, and which types lead to which."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable
from functools import partial

from tardis.engine.inspector import Inspector
from tardis.engine.runtime import give_way
from tardis.records import Json
from tardis.store import lines

TYPES_AT_ONCE = 100
MAX_UNUSED = 10_000
"""About so many rows with a count of 0 are given."""
RECENT = 16 * 1024 * 1024
"""The bytes at the journal's end from which causes are counted."""
FRESH_FOR = 5.0
MAX_LINKS = 1000


async def traffic(inspector: Inspector) -> Json:
    """What each client id has published, and what it has received under the subscriptions that it has now.

    A subscriber that has had none of a published type yet, as when all are delayed, has a count of 0.
    """
    rows: dict[str, list[Json]] = {"published": [], "received": []}
    async for client in inspector.each_client():
        subscribed = {each: n for each, n in client.counts.received.items() if client.backlog.subscriptions_for(each)}
        for way, counts in (("published", client.counts.types), ("received", subscribed)):
            rows[way] += [{"client": client.name, "type": each, "count": count} for each, count in counts.items()]
    counted = {(row["client"], row["type"]) for row in rows["received"]}
    broadcast, untaken = [], []
    for number, event_type in enumerate(dict.fromkeys(row["type"] for row in rows["published"]), 1):
        if number % TYPES_AT_ONCE == 0:
            await give_way()
        subscribers = inspector.subscribers(event_type)
        if len(rows["received"]) < len(counted) + MAX_UNUSED:
            waiting = [name for name in subscribers if (name, event_type) not in counted]
            rows["received"] += [{"client": name, "type": event_type, "count": 0} for name in waiting]
        if inspector.is_heard(event_type):
            broadcast.append(event_type)
        elif not subscribers:
            untaken.append(event_type)
    return rows | {"broadcast": broadcast, "untaken": untaken}


class Causes:
    """Counts which types have led to which among the newest events.

    An event names its cause by id alone. So they are joined here, when someone asks, and publishing pays nothing.
    """

    def __init__(self, inspector: Inspector) -> None:
        self._inspector = inspector
        self._answer: Json = {}
        self._made = -math.inf
        self._counting = asyncio.Lock()

    async def links(self) -> Json:
        async with self._counting:
            if self._inspector.now().steady - self._made > FRESH_FOR:
                self._answer = await self._count()
                self._made = self._inspector.now().steady
        return self._answer

    async def _count(self) -> Json:
        inspector, types, links = self._inspector, dict[str, str](), Counter[tuple[str, str, str]]()
        end, events = await inspector.sync(), 0
        position = end
        while position > max(0, end - RECENT):
            position = (await inspector.scan_back(position, lambda _: ())).next
        position = max([position, *(segment.start for segment in inspector.segments()[:1])])
        async for scan in inspector.walk(position, end, [lines.op_needle(b"event")]):
            events += await inspector.in_thread(partial(_join, scan.lines, types, links))
        rows = [
            dict(zip(("cause", "client", "type", "count"), (*link, n), strict=True))
            for link, n in links.most_common(MAX_LINKS)
        ]
        return {"links": rows, "links_omitted": len(links) - len(rows), "events": events}


def _join(scanned: Iterable[tuple[int, bytes]], types: dict[str, str], links: Counter[tuple[str, str, str]]) -> int:
    """Count these events' links, and note their types by id. Returns how many events there were."""
    events = [lines.decode(line) for _, line in scanned if lines.is_event(line)]
    for event in events:
        if cause := types.get(event.get("cause")):
            links[cause, event["publisher"], event["type"]] += 1
        types[event["id"]] = event["type"]
    return len(events)
