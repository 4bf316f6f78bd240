"""Picking out unfinished events by a filter, and describing them."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from heapq import merge
from itertools import islice
from typing import NamedTuple, Self

from tardis.core.client import ClientId
from tardis.core.clock import stamp
from tardis.core.queue.backlog import Backlog, DeliveryState
from tardis.core.seq_set import SeqSet
from tardis.engine.inspector import Inspector
from tardis.operations.limits import shown_wait
from tardis.pointers import in_slices
from tardis.records import OPTION_FIELDS, PUBLIC_FIELDS, Json
from tardis_client.protocol import matches
from tardis_client.protocol.summaries import summarise

AT_ONCE = 1000
SORT_AT_ONCE = 50_000
PAGE_SIZE = 8 * 1024 * 1024
PAGE_TIME = 2.0
"""A page is given with what was found in this long, and a cursor to go on from."""


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Which events a request is about. Every part that is set must hold. Times are stamps of publication."""

    ids: frozenset[str] | None = None
    seqs: frozenset[int] | None = None
    type: str | None = None
    key: str | None = None
    publisher: str | None = None
    since: str | None = None
    until: str | None = None
    last_seq: int | None = None
    failing: bool = False
    state: DeliveryState | None = None
    no_subscriber: bool = False
    no_engine: bool = False
    timer: str | None = None
    counted: SeqSet | None = None
    """The events that a dry run picked."""
    visible: Callable[[str], bool] = lambda _: True
    """Which types the asker may see."""

    @property
    def needs_records(self) -> bool:
        return (self.ids, self.publisher, self.since, self.until) != (None,) * 4

    def held_to(self, counted: SeqSet) -> Self:
        """This filter for only the events that it has picked before. What cannot change is not looked at again."""
        return replace(self, counted=counted, ids=None, seqs=None, publisher=None, since=None, until=None)

    def fits_summary(self, seq: int, event_type: str, key: str | None) -> bool:
        """The parts that memory can answer for any unfinished event."""
        return (
            (self.key is None or key == self.key)
            and (self.last_seq is None or seq <= self.last_seq)
            and (self.type is None or matches(self.type, event_type))
            and self.visible(event_type)
        )

    def fits_held(self, backlog: Backlog, seq: int, *, dead: bool) -> bool:
        state = backlog.state_of(seq)
        return (
            state is not None
            and (state == "dead") == dead
            and (self.state is None or state == self.state)
            and (not self.failing or backlog.attempts_at(seq).made > 0)
            and self.fits_summary(seq, backlog.type_of(seq) or "", backlog.key_of(seq))
        )

    def fits_record(self, event: Json) -> bool:
        return (
            (self.ids is None or event["id"] in self.ids)
            and (self.seqs is None or event["seq"] in self.seqs)
            and (self.key is None or event["key"] == self.key)
            and (self.type is None or matches(self.type, event["type"]))
            and (self.publisher is None or event["publisher"] == self.publisher)
            and (self.since is None or event["published_at"] >= self.since)
            and (self.until is None or event["published_at"] < self.until)
        )


class Step(NamedTuple):
    """The events that fit in one slice of a selection."""

    seqs: list[int]
    through: int
    """The last seq that was looked at."""
    done: float


async def select(
    inspector: Inspector, wanted: Filter, held: Callable[[], list[int]], fits: Callable[[int], bool], after: int = 0
) -> AsyncIterator[Step]:
    """Pick from the events `held` at the start, oldest first. Each step's events fit at the moment it is given.

    `fits` answers for what memory knows of an event; the rest of the filter needs its record.
    """
    if wanted.counted is None:
        total, seqs = await _in_order(held() if wanted.seqs is None else list(wanted.seqs), after)
    else:
        total, seqs = len(wanted.counted), iter(wanted.counted)
    for start in range(0, total, AT_ONCE):
        await asyncio.sleep(0)
        some = fitting = list(islice(seqs, AT_ONCE))
        if wanted.needs_records:
            events = inspector.read_events(list(filter(fits, some)))
            fitting = [event["seq"] async for event in events if wanted.fits_record(event)]
        yield Step(list(filter(fits, fitting)), some[-1], (start + len(some)) / total)


def select_held(
    inspector: Inspector, client: ClientId, wanted: Filter, *, dead: bool, after: int = 0
) -> AsyncIterator[Step]:
    """Pick from a client id's pending events, or from its dead letters."""
    backlog = client.backlog
    held = backlog.failed if wanted.failing else backlog.dead if dead else backlog.pending
    return select(inspector, wanted, held, partial(wanted.fits_held, backlog, dead=dead), after)


async def _in_order(seqs: list[int], after: int) -> tuple[int, Iterator[int]]:
    """Those above `after`, and how many. Sorting a million at one go would hold up routing."""
    runs = []
    for start in range(0, len(seqs), SORT_AT_ONCE):
        run = sorted(seqs[start : start + SORT_AT_ONCE])
        runs.append(run[bisect_right(run, after) :])
        await asyncio.sleep(0)
    return sum(map(len, runs)), merge(*runs)


async def first_page(
    inspector: Inspector, steps: AsyncIterator[Step], limit: int
) -> tuple[dict[int, Json | None], int | None]:
    """The records by seq, with None for one that cannot be read, and the cursor of the next page."""
    seqs: list[int] = []
    cursor, deadline = None, inspector.now().steady + PAGE_TIME
    async for step in steps:
        seqs += step.seqs
        cursor = step.through if step.done < 1 else None
        if len(seqs) > limit or inspector.now().steady > deadline:
            break
    pointer = inspector.pointer
    fitting = list(next(in_slices({seq: pointer(seq) or 0 for seq in seqs[:limit]}, PAGE_SIZE), {}))
    records = {event["seq"]: event async for event in inspector.read_events(fitting)}
    return {seq: records.get(seq) for seq in fitting}, fitting[-1] if len(fitting) < len(seqs) else cursor


async def page(
    inspector: Inspector, client: ClientId, wanted: Filter, *, dead: bool, after: int, limit: int, preview: int | None
) -> Json:
    backlog = client.backlog
    records, cursor = await first_page(inspector, select_held(inspector, client, wanted, dead=dead, after=after), limit)
    notes = {seq: backlog.attempts_at(seq).notes for seq in records}
    failures = await inspector.records([noted[-1][1] for noted in notes.values() if noted])
    events = [
        {
            **shown(record, seq, backlog.type_of(seq), backlog.key_of(seq), preview),
            **standing(inspector, client, seq),
            "attempts": client.backlog.attempts_at(seq).made,
            "last_failure": attempt(failures[notes[seq][-1][1]])
            if notes[seq] and notes[seq][-1][1] in failures
            else None,
        }
        for seq, record in records.items()
        if backlog.state_of(seq)
    ]
    for event in events:
        event["error"] = (event["last_failure"] or {}).get("error")
    return {"events": events, "next": cursor}


def shown(event: Json | None, seq: int, event_type: str | None, key: str | None, preview: int | None) -> Json:
    """An event in a list. Of one whose record is beyond repair, memory knows the seq, the type and the key."""
    if event is None:
        return dict.fromkeys(PUBLIC_FIELDS) | {"seq": seq, "type": event_type, "key": key, "damaged": True}
    return public(event, preview)


def public(event: Json, preview: int | None = None) -> Json:
    """With `preview`, the payload is cut to that many characters."""
    fields = {field: event[field] for field in (*PUBLIC_FIELDS, "cause", *OPTION_FIELDS) if field in event}
    if preview is not None and len(event["payload"]) > preview:
        fields |= {"payload": event["payload"][:preview], "payload_length": len(event["payload"])}
    return fields


def attempt(failure: Json) -> Json:
    """A `fail` record as it is shown."""
    fields = {"attempt": failure["attempt"], "time": failure["started"], "ended": failure["time"]}
    fields |= {field: failure[field] for field in ("node", "outcome", "error")}
    return fields | {"error_summary": summarise(failure["error"] or "") or None}


def standing(inspector: Inspector, client: ClientId, seq: int) -> Json:
    """An unfinished event's state, and what it is waiting for."""
    backlog = client.backlog
    match state := backlog.state_of(seq):
        case "in_flight":
            return {"state": state, "node": backlog.leases[seq].node}
        case "delayed" | "backing_off":
            return {"state": state, "due": stamp(backlog.due_at(seq, inspector.now()) or 0)}
        case "blocked":
            ahead = backlog.ahead_of(seq) or 0
            if ahead in backlog.leases and not backlog.is_pending(ahead):
                return {"state": state, "behind": ahead, "held_by": backlog.leases[ahead].node}
            return {"state": state, "behind": ahead}
        case "waiting" if wait := backlog.wait_of(seq, inspector.now()):
            return {"state": state, "limit": shown_wait(wait)}
    return {"state": state}
