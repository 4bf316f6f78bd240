"""What happened to events, put together from the journal and from what the ledger holds now."""

import asyncio
import math
from collections import defaultdict
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tardis.core.queue.attempts import Attempts
from tardis.core.queue.leases import Lease
from tardis.engine.inspector import Inspector
from tardis.operations.needles import about_seqs, needle
from tardis.operations.selection import attempt, public, standing
from tardis.operations.stops import Stops, stop_for
from tardis.records import Json
from tardis.store import lines

SHOWN_FIRST = 5
SHOWN_LAST = 45

_ACTIONS = {
    "bury": "made_dead",
    "resend": "resent",
    "hurry": "retried",
    "discard": "discarded",
    "due": "due",
    "cancel": "cancelled",
    "expired": "expired",
}
_NOBODY = "No client id subscribed to this type when it was published, and none has caught up on it since."
_BROADCAST = " Nodes listen to this type as a broadcast, and the router keeps no record of who had one."
_NOBODY_YET = "No client id is to get this event yet. Each that subscribes to its type when it comes due will."
_CANCELLED = "It was cancelled before it came due."
_REPLACED = "A later event took over its timer before it came due."


@dataclass
class _Dealings:
    """One client id's dealings with the event, told by the records that mention it, in order."""

    state: str = "finished"  # unless a record says how, which history may no longer hold
    attempts: dict[str, Json] = field(default_factory=dict)  # by grant
    omitted: int = 0
    actions: list[Json] = field(default_factory=list)
    _grant: str | None = None
    made: int = 0

    def given(self, why: str, time: str) -> None:
        self.state, self.made = "finished", 0
        self._act(why, time)

    def tell(self, record: Json) -> None:
        match record["op"]:
            case "lease":
                self._grant = record["grant"]
                self._note(record["grant"], _running(self.made + 1, record["time"], record["node"]))
            case "release":
                self.attempts.pop(self._grant or "", None)
                if "split" in record:
                    self._act("batch_split", record["time"])
            case "fail" | "fail_copy":
                self.made = max(self.made, record["attempt"])
                if record["op"] == "fail" or not self.omitted:
                    self._note(record["grant"], attempt(record))
            case "ack":
                if acked := self.attempts.get(record.get("late") or self._grant or ""):
                    acked |= {"outcome": "acked_late" if "late" in record else "acked", "ended": record["time"]}
                self.state = "acked"
            case op if op in _ACTIONS:
                self._act(_ACTIONS[op], record["time"])
                if op in ("discard", "cancel", "expired"):
                    self.state = _ACTIONS[op]

    def _note(self, grant: str, entry: Json) -> None:
        self.attempts[grant] = entry
        if len(self.attempts) > SHOWN_FIRST + SHOWN_LAST:
            del self.attempts[list(self.attempts)[SHOWN_FIRST]]
            self.omitted += 1

    def _act(self, action: str, time: str) -> None:
        self.actions = [*self.actions[-SHOWN_LAST:], {"action": action, "time": time}]


class _Now(NamedTuple):
    """What the ledger holds of the event for one client id."""

    standing: Json | None = None
    attempts: Attempts = Attempts()
    lease: Lease | None = None
    stop: Json | None = None


def _now(inspector: Inspector, name: str, event: Json, stops: Stops) -> _Now:
    client, seq = inspector.find_client(name), event["seq"]
    if client is None:
        return _Now()
    held = standing(inspector, client, seq) if client.backlog.state_of(seq) else None
    return _Now(
        held, client.backlog.attempts_at(seq), client.backlog.leases.get(seq), held and stops.of(client, event, held)
    )


class _History:
    """What the journal says of one event: each client id's dealings with it, and the record that cancelled it."""

    def __init__(self, event: Json) -> None:
        self.dealings: defaultdict[str, _Dealings] = defaultdict(_Dealings)
        self.cancel: Json | None = None
        self._event = event

    def read(self, record: Json) -> None:
        dealings = self.dealings
        match record:
            case {"op": "event" | "copy"}:
                dealings.update({name: dealings[name] for name in record["to"] if "due" not in record})
                if "for" in record:  # This is how format 1 gave an event late.
                    dealings[record["for"]].given(record["why"], record["time"])
            case {"op": "catch_up"}:
                dealings[record["client"]].given(record["why"], record["time"])
            case {"op": "due", "to": names}:
                for name in names:
                    dealings[name].tell(record)
            case {"op": "cancel"}:
                self.cancel = record
                for name in {*self._event["to"], *dealings}:
                    if dealings[name].state == "finished":
                        dealings[name].tell(record)
            case {"client": name}:
                dealings[name].tell(record)


async def trace(inspector: Inspector, event_id: str, seq: int | None = None) -> Json | None:
    """The newest event with this id, or the one with this seq among them. None if it is not retained."""
    event = await find(inspector, event_id, await inspector.sync(), seq=seq)
    return event and (await traces(inspector, [event]))[0]


async def traces(inspector: Inspector, events: Sequence[Json]) -> list[Json]:
    """What happened to each of these events, from one pass over the journal."""
    # The ledger and the journal are taken at one moment, or an ack during the reading would be in only one.
    stops = Stops(inspector)
    nows = [
        {name: _now(inspector, name, each, stops) for name in {*each["to"], *inspector.subscribers(each["type"])}}
        for each in events
    ]
    delayed = {each["seq"] for each in events if each["seq"] in inspector.delayed()}
    end, histories = await inspector.sync(), {each["seq"]: _History(each) for each in events}
    await stops.name_blockers()
    async for seq, record in _records_about(inspector, histories.keys(), min(each["at"] for each in events), end):
        histories[seq].read(record)
    return [
        await _shown(inspector, event, histories[event["seq"]], now, is_delayed=event["seq"] in delayed)
        for event, now in zip(events, nows, strict=True)
    ]


async def _shown(
    inspector: Inspector, event: Json, history: _History, now: dict[str, _Now], *, is_delayed: bool
) -> Json:
    await asyncio.sleep(0)
    names, cancel = (
        sorted(history.dealings.keys() | {name for name, each in now.items() if each.standing}),
        history.cancel,
    )
    deliveries = [await _delivery(inspector, name, history.dealings[name], now.get(name, _Now())) for name in names]
    is_heard = inspector.is_heard(event["type"])
    nobody = _CANCELLED if cancel else (_NOBODY_YET if is_delayed else _NOBODY) + _BROADCAST * is_heard
    return {
        **public(event),
        "due": event.get("due"),
        "cancelled_at": cancel and cancel["time"],
        "is_broadcast": is_heard,
        "deliveries": deliveries,
        "note": _REPLACED if cancel and "replaced" in cancel else None if deliveries else nobody,
        "history_from": inspector.horizon if _is_cut(inspector, event) else None,
    }


def _is_cut(inspector: Inspector, first: Json) -> bool:
    """Whether records about the event may have been dropped with old history."""
    return bool(inspector.horizon and first["published_at"] <= inspector.horizon)


async def find(
    inspector: Inspector, event_id: str, end: int, *, seq: int | None = None, before_seq: float = math.inf
) -> Json | None:
    """The oldest record, up to `end`, of the newest event with this id before `before_seq`, or of the one with `seq`.

    Reading backward stops at its first record, so a recent event is found at once however long history is.
    """
    oldest: Json | None = None
    while end > 0:
        scan = await inspector.scan_back(end, [needle("id", event_id)])
        end = scan.next
        for _, line in reversed(scan.lines):
            if (
                not lines.is_event(line)
                or (record := lines.decode(line))["id"] != event_id
                or record["seq"] >= before_seq
            ):
                continue
            # What was found so far may be late copies of an older event with the same id.
            if record["seq"] == seq if seq else oldest is None or record["seq"] >= oldest["seq"]:
                oldest = record
                if record["op"] == "event":
                    return dict(record)
    return oldest


async def _records_about(
    inspector: Inspector, seqs: Collection[int], position: int, end: int
) -> AsyncIterator[tuple[int, Json]]:
    """Each record that names one of the seqs, with that seq."""
    wanted = frozenset(seqs)
    async for scan in inspector.walk(position, end, about_seqs(seqs)):
        for _, line in scan.lines:
            record = lines.decode(line)
            for seq in wanted.intersection([record.get("seq"), *record.get("seqs", ())]):
                yield seq, record


async def _delivery(inspector: Inspector, name: str, dealings: _Dealings, now: _Now) -> Json:
    """The ledger fills in what dropped history no longer tells."""
    unseen = [pointer for grant, pointer in now.attempts.notes if grant not in dealings.attempts]
    for record in (await inspector.records(unseen)).values():
        dealings.tell(record)
    running = now.lease and now.lease.grant
    attempts = [
        entry for grant, entry in dealings.attempts.items() if entry["outcome"] != "running" and grant != running
    ]
    omitted = max(dealings.omitted, now.attempts.made - len(attempts))
    if lease := now.lease:
        number = now.attempts.made + 1 if now.standing else dealings.made + 1
        attempts.append(_running(number, lease.started, lease.node))
    return {
        "client": name,
        **(now.standing or {"state": dealings.state}),
        "attempts": sorted(attempts, key=lambda entry: entry["time"]),
        "attempts_omitted": omitted,
        "actions": dealings.actions,
        "stop": now.stop if now.standing else stop_for(dealings.state),
    }


def _running(number: int, time: str, node: str) -> Json:
    shown = {"attempt": number, "time": time, "ended": None, "node": node, "outcome": "running"}
    return shown | {"error": None, "error_summary": None}
