"""The story of an event: what led to it, and all that it led to."""

import heapq
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from tardis.engine.inspector import Inspector
from tardis.operations.needles import holds_any
from tardis.operations.search import search_range
from tardis.operations.selection import Filter
from tardis.operations.trace import find, traces
from tardis.records import Json
from tardis.store import lines
from tardis.store.lines import Needles

MAX_EVENTS = 500
MAX_DELIVERIES = 10_000
"""Over all the events of a story. Past that it has fewer events."""
PREVIEW = 200
MAX_PASSES = 8
"""Over the copies of events that are older than history."""
_COPY = lines.op_needle(b"copy")


@dataclass
class _Member:
    """An event of a story, or a stand-in for one that another router has."""

    record: Json | None
    distance: int
    """The steps of cause and effect between it and the event that was asked for."""
    is_followed: bool
    """Whether all that it led to belongs to the story."""
    cause: "_Member | None" = None
    left_out: int = 0
    """How many of the events that it caused were cut."""


class _Members:
    """The nearest events that have been found so far."""

    def __init__(self) -> None:
        self.by_seq: dict[int, _Member] = {}
        self.is_cut = False
        self._followed: dict[str, _Member] = {}  # For an id, its newest event, while that is one of the story.
        self._farthest: list[tuple[int, int]] = []
        self._deliveries = 0

    def follow(self, event_id: str, member: _Member) -> None:
        self._followed[event_id] = member

    def add(self, record: Json, member: _Member) -> None:
        """Add an event, and cut the farthest if there are too many. No other then depends on that one."""
        self.by_seq[record["seq"]] = member
        self._deliveries += len(record["to"])
        heapq.heappush(self._farthest, (-member.distance, -record["seq"]))
        while len(self.by_seq) > MAX_EVENTS or (self._deliveries > MAX_DELIVERIES and len(self.by_seq) > 1):
            gone = self.by_seq.pop(-heapq.heappop(self._farthest)[1])
            assert gone.record
            self._deliveries -= len(gone.record["to"])
            self.is_cut = True
            if self._followed.get(gone.record["id"]) is gone:
                del self._followed[gone.record["id"]]
            if gone.cause:
                gone.cause.left_out += 1

    def read(self, record: Json) -> bool:
        """Take in the journal's next event. Returns whether it is a new effect, even if that was cut at once."""
        seq, cause = record["seq"], self._followed.get(record.get("cause", ""))
        is_new = False
        if seq not in self.by_seq and cause and (cause.record is None or cause.record["seq"] < seq):
            is_new = True
            self.add(
                record, _Member(record | {"payload": record["payload"][: PREVIEW + 1]}, cause.distance + 1, True, cause)
            )
        if (member := self.by_seq.get(seq)) and member.is_followed:
            if is_new or record["op"] == "event":
                self._followed[record["id"]] = member
        elif record["op"] == "event" and (known := self._followed.get(record["id"])) and known.record:
            del self._followed[record["id"]]  # The id is used again, and later causes mean this other event.
        return is_new

    def copies(self, data: bytes) -> Iterator[int]:
        """Those of the `candidates` that are copies."""
        if _COPY in data and any(self.candidates(data)):
            yield from lines.offsets_of(data, [_COPY])

    def candidates(self, data: bytes) -> Iterator[int]:
        """Offsets in the lines that `read` may need. It runs on another thread, but never beside `read`."""
        ids = {
            *self._followed,
            *(each.record["id"] for each in self.by_seq.values() if each.record and each.is_followed),
        }
        if holds_any(data, "cause", ids) or holds_any(data, "id", ids):
            yield from lines.offsets_of(data, [b',"published_at":'])


async def story(
    inspector: Inspector, event_id: str, seq: int | None, *, whole: bool, elsewhere: Collection[str], since: str | None
) -> Json | None:
    """The events of a story, oldest first, or None if the event is not retained.

    The `whole` story also has all else that the first cause led to. `elsewhere` are the ids of its events at other
    routers, none older than `since`. The effects of those are given in place of the story of `event_id`.
    """
    end, members = await inspector.sync(), _Members()
    if elsewhere:
        for each in elsewhere:
            members.follow(each, _Member(None, 0, True))
        start = search_range(inspector, Filter(since=since), None)[1] if (since or "") > inspector.horizon else 0
    elif event := await find(inspector, event_id, end, seq=seq):
        start = await _add_causes(inspector, members, event, end, whole=whole)
    else:
        return None
    horizon = inspector.horizon if start == 0 else ""
    if horizon:
        await _add_survivors(inspector, members, horizon, end)
    async for record in _events(inspector, start, end, members.candidates):
        if record["op"] == "event" or record["published_at"] > horizon:
            members.read(record)
    found = [member for _, member in sorted(members.by_seq.items())]
    traced = await traces(inspector, [each.record for each in found if each.record]) if found else []
    return {"events": list(map(_shown, traced, found)), "cut": members.is_cut}


async def _add_causes(inspector: Inspector, members: _Members, event: Json, end: int, *, whole: bool) -> int:
    """Add the event and what led to it. Returns the position from which their effects are to be looked for."""
    member, start = _Member(event, 0, True), end
    while record := member.record:
        members.add(record, member)
        if member.is_followed:  # The effects of an event that was copied may stand before that copy.
            start = min(start, record["at"] if record["op"] == "event" else 0)
            if record["op"] == "copy":
                members.follow(record["id"], member)
        if members.is_cut or "cause" not in record:
            break
        cause = await find(inspector, record["cause"], record["at"], before_seq=record["seq"])
        if cause is None and inspector.horizon:
            cause = await find(inspector, record["cause"], end, before_seq=record["seq"])
        member.cause = member = _Member(
            cause and cause | {"payload": cause["payload"][: PREVIEW + 1]}, member.distance + 1, whole
        )
    return start


async def _add_survivors(inspector: Inspector, members: _Members, horizon: str, end: int) -> None:
    """Add the effects that have outlived their history. Their copies stand anywhere, even after their own effects."""
    taken = set(members.by_seq)
    for _ in range(MAX_PASSES):
        known = set(members.by_seq)
        async for record in _events(inspector, 0, end, members.copies):
            if record["published_at"] <= horizon and record["seq"] not in taken and members.read(record):
                taken.add(record["seq"])
        if members.by_seq.keys() == known:
            return
    members.is_cut = True


async def _events(inspector: Inspector, start: int, end: int, needles: Needles) -> AsyncIterator[Json]:
    async for scan in inspector.walk(start, end, needles):
        for record in await inspector.in_thread(partial(_events_in, scan.lines)) if scan.lines else ():
            yield record


def _events_in(scanned: Iterable[tuple[int, bytes]]) -> list[Json]:
    return [lines.decode(line) for _, line in scanned if lines.is_event(line)]


def _shown(traced: Json, member: _Member) -> Json:
    cause = member.cause and member.cause.record
    return traced | {
        "payload": traced["payload"][:PREVIEW] + "\u2026" * (len(traced["payload"]) > PREVIEW),
        "cause": traced.get("cause"),
        "cause_seq": cause and cause["seq"],
        "left_out": member.left_out,
        "deliveries": list(map(_in_brief, traced["deliveries"])),
    }


def _in_brief(delivery: Json) -> Json:
    """A delivery with its number of attempts, when the first began and the last ended, and the last that failed."""
    attempts, actions = delivery["attempts"], delivery["actions"]
    rest = {name: value for name, value in delivery.items() if name not in ("attempts", "attempts_omitted", "actions")}
    endings = [each["time"] for each in actions if each["action"] == delivery["state"]]
    return rest | {
        "attempts": len(attempts) + delivery["attempts_omitted"],
        "started": attempts[0]["time"] if attempts else None,
        "ended": endings[-1] if endings else attempts[-1]["ended"] if attempts else None,
        "last_failure": next((each for each in reversed(attempts) if each["error"]), None),
    }
