"""Finding events in the journal, newest first. There is no index: finished events cost no memory."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise

from tardis.engine.inspector import Inspector
from tardis.operations.needles import needle
from tardis.operations.selection import PAGE_SIZE, PAGE_TIME, Filter, public
from tardis.operations.text import TextSearch
from tardis.pointers import position_of
from tardis.records import Json
from tardis.store import lines
from tardis.store.lines import Needles

FIRST_RESULTS = 0.5
"""A search for a text gives a page after this long, if it has found anything."""
_COPIES = 2**52
"""A cursor above this is in the second pass, over the events that are older than history and still unfinished."""


async def search(
    inspector: Inspector, wanted: Filter, text: str | None, *, before: int | None, limit: int, preview: int | None
) -> Json:
    """A page of events. Those that outlived their history were copied to later places, and come after all others."""
    await inspector.sync()
    page = _Page(inspector, wanted, None if text is None else TextSearch(text), limit, preview)
    is_cut = (wanted.since or "") < inspector.horizon
    cursor = before if before and before > _COPIES else await page.fill(before, copies=False)
    if is_cut and (cursor is None or cursor > _COPIES):
        rest = await page.fill(cursor and cursor - _COPIES, copies=True)
        cursor = rest and rest + _COPIES
    return {"events": page.events(), "next": cursor, "history_from": inspector.horizon if is_cut else None}


class _Page:
    """The events that one request has found so far."""

    def __init__(
        self, inspector: Inspector, wanted: Filter, text: TextSearch | None, limit: int, preview: int | None
    ) -> None:
        self._inspector = inspector
        self._wanted = wanted
        self._text = text
        self._limit = limit
        self._preview = preview
        self._found: dict[int, Json] = {}
        self._size = 0
        self._began = inspector.now().steady

    def events(self) -> list[Json]:
        return [self._found[seq] for seq in sorted(self._found, reverse=True)]

    async def fill(self, before: int | None, *, copies: bool) -> int | None:
        """Add events from the journal before this position. Returns where to go on, or None at its start."""
        cursor, floor = search_range(self._inspector, self._wanted, before)
        needles: Needles = self._text.candidates if self._text else needles_for(self._wanted)
        while cursor > floor and not self._is_overdue():
            scan = await self._inspector.scan_back(cursor, partial(_among_copies, needles) if copies else needles)
            fitting = await self._inspector.in_thread(partial(self._fitting, scan.lines, copies)) if scan.lines else ()
            for end, size, event, shown in fitting:
                if event["seq"] in self._found or (copies and not self._stands_for_it(event)):
                    continue
                if len(self._found) == self._limit or self._size > PAGE_SIZE:
                    return end
                self._found[event["seq"]] = public(event, self._preview) | {"subscribers": event["to"]} | shown
                self._size += size if self._preview is None else min(size, self._preview)
            cursor = scan.next
        return cursor if cursor > floor else None

    def _is_overdue(self) -> bool:
        return self._inspector.now().steady - self._began > (FIRST_RESULTS if self._text and self._found else PAGE_TIME)

    def _fitting(self, scanned: Sequence[tuple[int, bytes]], copies: bool) -> list[tuple[int, int, Json, Json]]:
        """For each event that fits, from the last: where its line ends, its size, its record, and where it matched."""
        fitting = []
        for position, line in reversed(scanned):
            if lines.has_op(line, b"copy" if copies else b"event") and self._wanted.fits_record(
                event := lines.decode(line)
            ):
                match = self._text and self._text.match(event)
                if match or not self._text:
                    fitting.append((position + len(line), len(line), event, {"match": match} if match else {}))
                if not copies and len(fitting) > self._limit:
                    break
        return fitting

    def _stands_for_it(self, copy: Json) -> bool:
        """A copy is shown only where the event's first record may have been dropped."""
        pointer = self._inspector.pointer(copy["seq"])
        return copy["published_at"] <= self._inspector.horizon and (
            pointer is None or position_of(pointer) == copy["at"]
        )


def _among_copies(needles: Needles, data: bytes) -> list[int]:
    if lines.op_needle(b"copy") not in data:
        return []
    return list(needles(data) if callable(needles) else lines.offsets_of(data, needles))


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
