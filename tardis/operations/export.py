"""Every retained event that fits a filter, once each and oldest first."""

from collections.abc import AsyncIterator, Sequence

from tardis.errors import Refusal
from tardis.log import Until
from tardis.operations.search import needles_for
from tardis.operations.selection import READ_AT_ONCE, Filter, public
from tardis.place import Place, Record, in_slices, place_of
from tardis.router import Router
from tardis.store import lines


class Export:
    """It takes no lock, so a slow reader holds up no clean-up. If history goes from under it, it fails."""

    def __init__(self, router: Router, wanted: Filter) -> None:
        self._router = router
        self._wanted = wanted
        self._gone: list[tuple[int, int]] = []
        self._start = self._end = 0
        self._carried: list[tuple[int, Place]] = []  # newest first

    async def slices(self) -> AsyncIterator[list[Record]]:
        router, wanted = self._router, self._wanted
        await router.log.after(Until.SYNCED, None)
        self._gone, self._end = list(router.ledger.gaps), router.log.synced
        segments = router.store.segments()
        self._start = min((s.start for s in segments if (s.time or "9") >= (wanted.since or "")), default=self._end)
        if (wanted.since or "") < router.ledger.horizon:
            await self._find_carried(router.ledger.horizon)
        async for found in self._scan(b"event", needles_for(wanted)):
            ready: list[Record] = []
            for _, event in found:
                if self._carried and self._carried[-1][0] <= event["seq"]:
                    yield ready
                    ready = []
                    async for older in self._carried_before(event["seq"]):
                        yield older
                ready.append(_shown(event))
            yield ready
        async for older in self._carried_before(router.ledger.last_seq + 1):
            yield older

    async def _find_carried(self, horizon: str) -> None:
        """An event that outlived its segment is a copy further on in the journal, out of its order."""
        places: dict[int, Place] = {}
        async for found in self._scan(b"copy", [b'"op":"copy"']):
            places |= {event["seq"]: place for place, event in found if event["published_at"] <= horizon}
        self._carried = sorted(places.items(), reverse=True)

    async def _carried_before(self, seq: int) -> AsyncIterator[list[Record]]:
        due = []
        while self._carried and self._carried[-1][0] <= seq:
            due.append(self._carried.pop())
        for some in in_slices({older: place for older, place in due if older != seq}, READ_AT_ONCE):
            records = await self._router.archive.records(list(some.values()))
            if len(records) < len(some):
                raise _overtaken()
            yield [_shown(records[place]) for place in some.values()]

    async def _scan(self, op: bytes, needles: Sequence[bytes]) -> AsyncIterator[list[tuple[Place, Record]]]:
        cursor = self._start
        while cursor < self._end:
            scan = await self._router.archive.scan(cursor, self._end, needles)
            if not all(any(a <= start and end <= b for a, b in self._gone) for start, end in scan.missing):
                raise _overtaken()
            found = ((place_of(at, len(line)), lines.decode(line)) for at, line in scan.lines if lines.has_op(line, op))
            yield [(place, event) for place, event in found if self._wanted.fits_record(event)]
            cursor = scan.next


def _shown(event: Record) -> Record:
    return public(event) | ({"at": event["due"]} if "due" in event else {})


def _overtaken() -> Refusal:
    message = "part of the history was dropped or found damaged before the export reached it; export it again"
    return Refusal("unavailable", message)
