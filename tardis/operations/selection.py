"""Picking out a client id's pending events or dead letters, and describing them."""

import asyncio
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass
from heapq import merge
from itertools import islice
from typing import NamedTuple

from tardis.core.actions import State, state_of
from tardis.core.client import ClientId
from tardis.core.intake import PUBLIC_FIELDS
from tardis.core.moment import stamp
from tardis.place import Record, in_slices
from tardis.router import Router
from tardis.store import lines
from tardis_client.protocol import matches

AT_ONCE = 1000
SORT_AT_ONCE = 50_000
READ_AT_ONCE = 1024 * 1024
PAGE_SIZE = 8 * 1024 * 1024
PAGE_TIME = 2.0
"""A page is given with what was found in this long, and a cursor to go on from."""


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Every part that is set must hold. Times are stamps of publication."""

    ids: frozenset[str] | None = None
    seqs: frozenset[int] | None = None
    type: str | None = None
    key: str | None = None
    publisher: str | None = None
    since: str | None = None
    until: str | None = None
    last_seq: int | None = None
    failing: bool = False
    state: State | None = None
    visible: Callable[[str], bool] = lambda _: True
    """Which types the asker may see."""

    @property
    def needs_records(self) -> bool:
        return (self.ids, self.publisher, self.since, self.until) != (None,) * 4

    def fits_held(self, client: ClientId, seq: int, event_type: str) -> bool:
        """The parts that memory can answer."""
        return (
            (self.key is None or client.backlog.keys.get(seq) == self.key)
            and (self.last_seq is None or seq <= self.last_seq)
            and (not self.failing or seq in client.backlog.attempts)
            and (self.type is None or matches(self.type, event_type))
            and (self.state is None or state_of(client, seq) == self.state)
            and self.visible(event_type)
        )

    def fits_record(self, event: Record) -> bool:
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
    seqs: list[int]
    through: int
    """The last seq that was looked at."""
    done: float


async def select(
    router: Router, client: ClientId, wanted: Filter, *, dead: bool, after: int = 0
) -> AsyncIterator[Step]:
    """Oldest first, among the events held at the start. Each step's events fit at the moment it is given."""
    held = client.backlog.dead if dead else client.backlog.pending
    among = wanted.seqs if wanted.seqs is not None else client.backlog.attempts if wanted.failing else held
    total, seqs = await _in_order(list(among), after)
    for start in range(0, total, AT_ONCE):
        await asyncio.sleep(0)
        some = fitting = list(islice(seqs, AT_ONCE))
        if wanted.needs_records:
            fitting = [seq for seq in some if seq in held and wanted.fits_held(client, seq, held[seq])]
            fitting = [event["seq"] async for event in read_events(router, fitting) if wanted.fits_record(event)]
        fitting = [seq for seq in fitting if seq in held and wanted.fits_held(client, seq, held[seq])]
        yield Step(fitting, some[-1], (start + len(some)) / total)


async def _in_order(seqs: list[int], after: int) -> tuple[int, Iterator[int]]:
    """Those above `after`, and how many. Sorting a million at one go would hold up routing."""
    runs = []
    for start in range(0, len(seqs), SORT_AT_ONCE):
        run = sorted(seqs[start : start + SORT_AT_ONCE])
        runs.append(run[bisect_right(run, after) :])
        await asyncio.sleep(0)
    return sum(map(len, runs)), merge(*runs)


async def read_events(router: Router, seqs: list[int]) -> AsyncIterator[Record]:
    """In the order given. One that is no longer held, or is beyond repair, is left out."""
    events = router.ledger.events
    for places in in_slices(events.places(seqs), READ_AT_ONCE):
        found = await router.archive.events(places)
        for seq in places:
            if seq in found:
                yield lines.decode(found[seq])


async def page(
    router: Router, client: ClientId, wanted: Filter, *, dead: bool, after: int, limit: int, preview: int | None
) -> Record:
    seqs: list[int] = []
    cursor, deadline = None, router.clock.now().steady + PAGE_TIME
    async for step in select(router, client, wanted, dead=dead, after=after):
        seqs += step.seqs
        cursor = step.through if step.done < 1 else None
        if len(seqs) > limit or router.clock.now().steady > deadline:
            break
    place = router.ledger.events.place
    shown = list(next(in_slices({seq: place(seq) or 0 for seq in seqs[:limit]}, PAGE_SIZE), {}))
    records = {event["seq"]: event async for event in read_events(router, shown)}
    notes = {seq: client.backlog.attempts_at(seq).notes for seq in shown}
    failures = await router.archive.records([noted[-1][1] for noted in notes.values() if noted])
    events = [
        {
            **(public(records[seq], preview) if seq in records else _beyond_repair(client, seq)),
            **standing(router, client, seq),
            "attempts": client.backlog.attempts_at(seq).made,
            "last_failure": attempt(failures[notes[seq][-1][1]])
            if notes[seq] and notes[seq][-1][1] in failures
            else None,
        }
        for seq in shown
        if seq in client.backlog
    ]
    for event in events:
        event["error"] = (event["last_failure"] or {}).get("error")
    return {"events": events, "next": shown[-1] if len(shown) < len(seqs) else cursor}


def public(event: Record, preview: int | None = None) -> Record:
    """With `preview`, the payload is cut to that many characters."""
    shown = {field: event[field] for field in PUBLIC_FIELDS}
    if preview is not None and len(event["payload"]) > preview:
        shown |= {"payload": event["payload"][:preview], "payload_length": len(event["payload"])}
    return shown


def attempt(failure: Record) -> Record:
    """A `fail` record as it is shown."""
    shown = {"attempt": failure["attempt"], "time": failure["started"], "ended": failure["time"]}
    return shown | {field: failure[field] for field in ("node", "outcome", "error")}


def standing(router: Router, client: ClientId, seq: int) -> Record:
    """An unfinished event's state, and what it is waiting for."""
    backlog, state = client.backlog, state_of(client, seq)
    match state:
        case "in_flight":
            return {"state": state, "node": backlog.leases[seq].node}
        case "delayed":
            return {"state": state, "due": stamp(backlog.delayed.due[seq])}
        case "backing_off":
            now = router.clock.now()
            return {"state": state, "due": stamp(now.wall + backlog.backing_off.due[seq] - now.steady)}
        case "blocked":
            return {"state": state, "behind": backlog.lines.ahead[seq]}
    return {"state": state}


def _beyond_repair(client: ClientId, seq: int) -> Record:
    backlog = client.backlog
    known = {"seq": seq, "type": backlog.dead.get(seq), "key": backlog.keys.get(seq), "damaged": True}
    return dict.fromkeys(PUBLIC_FIELDS) | known
