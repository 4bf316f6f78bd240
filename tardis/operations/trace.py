"""What happened to one event, put together from the journal and from what the ledger holds now."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from tardis.log import Until
from tardis.operations.search import needle
from tardis.operations.selection import attempt, public, standing
from tardis.place import Record
from tardis.router import Router
from tardis.store import lines

SHOWN_FIRST = 5
SHOWN_LAST = 45

_ACTIONS = {"bury": "made_dead", "resend": "resent", "hurry": "retried", "discard": "discarded", "due": "due"}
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
    _made: int = 0

    def given(self, record: Record) -> None:
        self.state, self.open, self._made = "finished", True, 0
        self._act(record["why"], record["time"])

    def tell(self, record: Record) -> None:
        match record["op"]:
            case "lease":
                self._grant = record["grant"]
                started = {"attempt": self._made + 1, "time": record["time"], "ended": None, "node": record["node"]}
                self._note(record["grant"], started | {"outcome": "running", "error": None})
            case "release":
                self.attempts.pop(self._grant or "", None)
            case "fail" | "fail_copy":
                self._made = max(self._made, record["attempt"])
                if record["op"] == "fail" or not self.omitted:
                    self._note(record["grant"], attempt(record))
            case "ack":
                if acked := self.attempts.get(record.get("late") or self._grant or ""):
                    acked |= {"outcome": "acked_late" if "late" in record else "acked", "ended": record["time"]}
                self.state, self.open = "acked", False
            case op if op in _ACTIONS:
                self._act(_ACTIONS[op], record["time"])
                if op == "discard":
                    self.state, self.open = "discarded", False

    def _note(self, grant: str, entry: Record) -> None:
        self.attempts[grant] = entry
        if len(self.attempts) > SHOWN_FIRST + SHOWN_LAST:
            del self.attempts[list(self.attempts)[SHOWN_FIRST]]
            self.omitted += 1

    def _act(self, action: str, time: str) -> None:
        self.actions = [*self.actions[-SHOWN_LAST:], {"action": action, "time": time}]


async def trace(router: Router, event_id: str, seq: int | None = None) -> Record | None:
    """The newest event with this id, or the one with this seq among them. None if it is not retained."""
    await router.log.after(Until.SYNCED, None)
    end = router.log.synced
    copies = await _find(router, event_id, seq, end)
    if not copies:
        return None
    event, seq = copies[0], copies[0]["seq"]
    stories = await _follow(router, copies, end)
    deliveries = [await _delivery(router, name, seq, story) for name, story in sorted(stories.items())]
    return {
        **public(event),
        "due": event.get("due"),
        "deliveries": deliveries,
        "note": None if deliveries else _NOBODY,
    }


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


async def _follow(router: Router, copies: list[Record], end: int) -> dict[str, _Story]:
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
            story.open and (name in given_later or not _untouched(router, name, seq)) for name, story in stories.items()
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


def _untouched(router: Router, name: str, seq: int) -> bool:
    """It is still waiting for its first attempt, so a long journal need not be read to learn that."""
    client = router.ledger.clients.get(name)
    if client is None:
        return False
    return seq in client.backlog.pending and seq not in client.backlog.attempts and seq not in client.backlog.leases


async def _delivery(router: Router, name: str, seq: int, story: _Story) -> Record:
    client = router.ledger.clients.get(name)
    if client is not None and seq in client.backlog:
        unseen = [place for grant, place in client.backlog.attempts_at(seq).notes if grant not in story.attempts]
        for record in (await router.archive.records(unseen)).values():
            story.tell(record)
    held = client is not None and seq in client.backlog
    return {
        "client": name,
        **(standing(router, client, seq) if client and held else {"state": story.state}),
        "attempts": sorted(story.attempts.values(), key=lambda entry: entry["time"]),
        "attempts_omitted": story.omitted,
        "actions": story.actions,
    }
