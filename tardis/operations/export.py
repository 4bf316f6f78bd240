"""Every retained event that fits a filter, once each and oldest first."""

from collections.abc import AsyncIterator, Sequence

from tardis.engine.inspector import READ_AT_ONCE, Inspector
from tardis.errors import Refusal
from tardis.operations.search import needles_for
from tardis.operations.selection import Filter, public
from tardis.pointers import Pointer, in_slices, pointer_to
from tardis.records import Json
from tardis.store import lines


class Export:
    """One pass through history, in slices.

    It takes no lock, so a slow reader holds up no clean-up. If history goes from under it, it fails.
    """

    def __init__(self, inspector: Inspector, wanted: Filter) -> None:
        self._inspector = inspector
        self._wanted = wanted
        self._gone: list[tuple[int, int]] = []
        self._start = self._end = 0
        self._carried: list[tuple[int, Pointer]] = []  # newest first

    async def slices(self) -> AsyncIterator[list[Json]]:
        inspector, wanted = self._inspector, self._wanted
        await inspector.sync()
        self._gone, self._end = inspector.gaps(), inspector.synced
        segments = inspector.segments()
        self._start = min((s.start for s in segments if (s.time or "9") >= (wanted.since or "")), default=self._end)
        if (wanted.since or "") < inspector.horizon:
            await self._find_carried(inspector.horizon)
        async for found in self._scan(b"event", needles_for(wanted)):
            ready: list[Json] = []
            for _, event in found:
                if self._carried and self._carried[-1][0] <= event["seq"]:
                    yield ready
                    ready = []
                    async for older in self._carried_before(event["seq"]):
                        yield older
                ready.append(_shown(event))
            yield ready
        async for older in self._carried_before(inspector.last_seq + 1):
            yield older

    async def _find_carried(self, horizon: str) -> None:
        """Find the events that outlived their segments. Each is a copy further on in the journal, out of its order."""
        pointers: dict[int, Pointer] = {}
        async for found in self._scan(b"copy", [b'"op":"copy"']):
            pointers |= {event["seq"]: pointer for pointer, event in found if event["published_at"] <= horizon}
        self._carried = sorted(pointers.items(), reverse=True)

    async def _carried_before(self, seq: int) -> AsyncIterator[list[Json]]:
        due = []
        while self._carried and self._carried[-1][0] <= seq:
            due.append(self._carried.pop())
        for some in in_slices({older: pointer for older, pointer in due if older != seq}, READ_AT_ONCE):
            records = await self._inspector.records(list(some.values()))
            if len(records) < len(some):
                raise _overtaken()
            yield [_shown(records[pointer]) for pointer in some.values()]

    async def _scan(self, op: bytes, needles: Sequence[bytes]) -> AsyncIterator[list[tuple[Pointer, Json]]]:
        cursor = self._start
        while cursor < self._end:
            scan = await self._inspector.scan(cursor, self._end, needles)
            if not all(any(a <= start and end <= b for a, b in self._gone) for start, end in scan.missing):
                raise _overtaken()
            found = (
                (pointer_to(at, len(line)), lines.decode(line)) for at, line in scan.lines if lines.has_op(line, op)
            )
            yield [(pointer, event) for pointer, event in found if self._wanted.fits_record(event)]
            cursor = scan.next


def _shown(event: Json) -> Json:
    return public(event) | ({"at": event["due"]} if "due" in event else {})


def _overtaken() -> Refusal:
    message = "part of the history was dropped or found damaged before the export reached it; export it again"
    return Refusal("unavailable", message)
