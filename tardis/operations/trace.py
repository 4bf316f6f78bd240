"""What happened to one event, put together from the journal and from what the ledger holds now."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tardis.core.attempts import Attempts
from tardis.core.backlog import Lease
from tardis.log import Until
from tardis.operations.search import needle
from tardis.operations.selection import attempt, public, standing
from tardis.place import Record
from tardis.router import Router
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
}
_NOBODY = "No client id subscribed to this type when it was published, and none has caught up on it since."


@dataclass
class _Story:
    """One client id's dealings with the event, told by the records that mention it, in order."""

    state: str = "finished"  # unless a record says how, which history may no longer hold
    open: bool = True
    attempts: dict[str, Record] = field(default_factory=dict)  # by grant
    omitted: int = 0
    actions: list[Record] = field(default_factory=list)
    _grant: str | None = None
    made: int = 0

    @property
    def goes_on(self) -> bool:
        """A lease can outlive a discard or a late ack, and its end belongs to the story too."""
        return self.open or any(entry["outcome"] == "running" for entry in self.attempts.values())

    def given(self, record: Record) -> None:
        self.state, self.open, self.made = "finished", True, 0
        self._act(record["why"], record["time"])

    def tell(self, record: Record) -> None:
        match record["op"]:
            case "lease":
                self._grant = record["grant"]
                self._note(record["grant"], _running(self.made + 1, record["time"], record["node"]))
            case "release":
                self.attempts.pop(self._grant or "", None)
            case "fail" | "fail_copy":
                self.made = max(self.made, record["attempt"])
                if record["op"] == "fail" or not self.omitted:
                    self._note(record["grant"], attempt(record))
            case "ack":
                if acked := self.attempts.get(record.get("late") or self._grant or ""):
                    acked |= {"outcome": "acked_late" if "late" in record else "acked", "ended": record["time"]}
                self.state, self.open = "acked", False
            case op if op in _ACTIONS:
                self._act(_ACTIONS[op], record["time"])
                if op in ("discard", "cancel"):
                    self.state, self.open = _ACTIONS[op], False

    def _note(self, grant: str, entry: Record) -> None:
        self.attempts[grant] = entry
        if len(self.attempts) > SHOWN_FIRST + SHOWN_LAST:
            del self.attempts[list(self.attempts)[SHOWN_FIRST]]
            self.omitted += 1

    def _act(self, action: str, time: str) -> None:
        self.actions = [*self.actions[-SHOWN_LAST:], {"action": action, "time": time}]


class _Now(NamedTuple):
    """What the ledger holds of the event for one client id."""

    standing: Record | None = None
    attempts: Attempts = Attempts()
    lease: Lease | None = None

    @property
    def untouched(self) -> bool:
        """It is still waiting for its first attempt, so a long journal need not be read to learn that."""
        return bool(self.standing and self.standing["state"] != "dead" and not self.attempts.made and not self.lease)


def _now(router: Router, name: str, seq: int) -> _Now:
    client = router.ledger.clients.get(name)
    if client is None:
        return _Now()
    held = standing(router, client, seq) if seq in client.backlog else None
    return _Now(held, client.backlog.attempts_at(seq), client.backlog.leases.get(seq))


async def trace(router: Router, event_id: str, seq: int | None = None) -> Record | None:
    """The newest event with this id, or the one with this seq among them. None if it is not retained."""
    await router.log.after(Until.SYNCED, None)
    copies = await _find(router, event_id, seq, router.log.synced)
    if not copies:
        return None
    event, seq = copies[0], copies[0]["seq"]
    # The ledger and the journal are taken at one moment, or an ack during the reading would be in only one.
    names = {name for copy in copies for name in copy["to"]}.union(router.ledger.holders(seq, event["type"]))
    now = {name: _now(router, name, seq) for name in sorted(names)}
    end = await router.log.after(Until.SYNCED, router.log.position)
    stories = await _follow(router, copies, end, {name for name in names if now[name].untouched})
    deliveries = [await _delivery(router, name, stories.get(name, _Story()), now[name]) for name in now]
    return {
        **public(event),
        "due": event.get("due"),
        "deliveries": deliveries,
        "note": None if deliveries else _NOBODY,
        "history_from": router.ledger.horizon if _is_cut(router, event) else None,
    }


def _is_cut(router: Router, first: Record) -> bool:
    """Whether records about the event may have been dropped with old history."""
    return bool(router.ledger.horizon and first["published_at"] <= router.ledger.horizon)


async def _find(router: Router, event_id: str, seq: int | None, end: int) -> list[Record]:
    """The event's records, oldest first.

    Reading backward stops at its first record, so a recent event is found at once however long history is.
    """
    copies: list[Record] = []
    while end > 0:
        scan = await router.archive.scan_back(end, [needle("id", event_id)])
        end = scan.next
        for _, line in reversed(scan.lines):
            if lines.is_event(line) and (record := lines.decode(line))["id"] == event_id:
                if seq is None and copies and record["seq"] > copies[0]["seq"]:
                    copies = []  # Those were late copies of an older event with the same id.
                if record["seq"] == (seq or (copies[0]["seq"] if copies else record["seq"])):
                    for later in copies[:1]:
                        later["payload"] = ""  # One payload is enough to hold.
                    copies.insert(0, record)
                    if record["op"] == "event":
                        return copies
    return copies


async def _follow(router: Router, copies: list[Record], end: int, untouched: set[str]) -> dict[str, _Story]:
    """Read forward from each of the event's records, for as long as something can have happened to it."""
    seq = copies[0]["seq"]
    needles = [b"%d" % seq] if seq >= 10_000 else [form % seq for form in (b"[%d]", b"[%d,", b",%d,", b",%d]", b":%d,")]
    stories: dict[str, _Story] = {}
    for copy, stop in zip(copies, [*(later["at"] for later in copies[1:]), end], strict=True):
        for name in copy["to"]:
            stories.setdefault(name, _Story())
        if "for" in copy:
            stories[copy["for"]].given(copy)
        cursor = copy["at"]
        given_later = {later.get("for") for later in copies if later["at"] > cursor}
        while cursor < stop and any(
            story.goes_on and (name in given_later or name not in untouched) for name, story in stories.items()
        ):
            scan = await router.archive.scan(cursor, stop, needles)
            cursor = scan.next
            for record in _about(seq, scan.lines):
                stories.setdefault(record["client"], _Story()).tell(record)
    return stories


def _about(seq: int, found: list[tuple[int, bytes]]) -> Iterator[Record]:
    for _, line in found:
        if not lines.is_event(line):
            record = lines.decode(line)
            if record.get("seq") == seq or seq in record.get("seqs", ()):
                yield record


async def _delivery(router: Router, name: str, story: _Story, now: _Now) -> Record:
    """The ledger fills in what dropped history no longer tells."""
    unseen = [place for grant, place in now.attempts.notes if grant not in story.attempts]
    for record in (await router.archive.records(unseen)).values():
        story.tell(record)
    running = now.lease and now.lease.grant
    attempts = [entry for grant, entry in story.attempts.items() if entry["outcome"] != "running" and grant != running]
    omitted = max(story.omitted, now.attempts.made - len(attempts))
    if lease := now.lease:
        number = now.attempts.made + 1 if now.standing else story.made + 1
        attempts.append(_running(number, lease.started, lease.node))
    return {
        "client": name,
        **(now.standing or {"state": story.state}),
        "attempts": sorted(attempts, key=lambda entry: entry["time"]),
        "attempts_omitted": omitted,
        "actions": story.actions,
    }


def _running(number: int, time: str, node: str) -> Record:
    return {"attempt": number, "time": time, "ended": None, "node": node, "outcome": "running", "error": None}
