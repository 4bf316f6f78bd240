"""A run's state during one message: a head that came with it, and fields that are read only when needed."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

from tardis_client.flows._interpreter.messages import Announce, Command, SendToRun, Transition
from tardis_client.flows._values import MAX_PROPS, Json, decode, encode
from tardis_client.protocol import MAX_DELAY, over_limit

FORMAT = 1
ENDED = ("done", "failed", "cancelled")
PAGES = 32
PAGE_SIZE = 1536
KEEP_WITHOUT_RUN = 3600
KEEP_ANSWER = 600
OUTCOMES = 16
"""How many of its latest requests a run shows."""
MOST_NAMED = 8

_MAX_IN_HEAD = {"props": 2048, "work": 4096, "inbox": 512, "asked": 512}
"""Each of these parts is in the head while it fits this size, and otherwise in a field of its name."""


class FieldsNeeded(Exception):
    """Raised to have the caller read these fields, and call the interpreter again."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


class FieldLost(Exception):
    """Raised when a field that must exist does not, which means that the run's state is damaged."""


class RunState:
    """One run's stored state, with the writes and commands that the present message has led to.

    It changes nothing that it was given, so a message can be begun again after `FieldsNeeded`. `find`, `get`, `set` and
    `delete` work on fields. `read`, `write` and `edit` work on the parts that move between the head and a field as
    their size changes.
    """

    def __init__(self, head: str | None, fields: Mapping[str, str | None], now: float) -> None:
        self.head: Json = decode(head) if head else {"format": FORMAT}
        self.now: float = round(max(now, self.head.get("updated", now)), 3)
        self._commands: list[Command] = []
        self._changed: dict[str, str | None] = {}
        self._fields = fields
        self._labels = labels(self.head)
        self._fetched: Json = {}
        self._touched: set[str] = set()

    def need(self, names: Iterable[str]) -> None:
        if unread := [name for name in names if name not in self._changed and name not in self._fields]:
            raise FieldsNeeded(unread)

    def find(self, name: str) -> Any:
        self.need([name])
        text = self._changed[name] if name in self._changed else self._fields[name]
        return None if text is None else decode(text)

    def get(self, name: str) -> Any:
        if (value := self.find(name)) is None:
            raise FieldLost(name)
        return value

    def has_read(self, name: str) -> bool:
        return name in self._changed or name in self._fields

    def set(self, name: str, value: object) -> None:
        self._changed[name] = encode(value)

    def delete(self, name: str) -> None:
        self._changed[name] = None

    def count_changed(self) -> int:
        """How many fields this message has set or deleted so far."""
        return len(self._changed)

    def issue(self, command: Command) -> None:
        """Have the worker carry out a command, in the commit that stores this state."""
        if isinstance(command, SendToRun) and command.seq_field:
            self._changed.pop(command.seq_field, None)  # The router fills it in, so it must not be deleted too.
        self._commands.append(command)

    def retract(self, command: Command) -> None:
        """Take back a command that was issued during this message."""
        self._commands.remove(command)

    def read(self, part: str, empty: Any) -> Any:
        if part not in self.head.get("apart", ()):
            return self.head.get(part, empty)
        if part not in self._fetched:
            self._fetched[part] = self.get(part)
        return self._fetched[part]

    def write(self, part: str, value: Any) -> Any:
        """Replace a part. The value may still be changed in place, until `transition`."""
        (self._fetched if part in self.head.get("apart", ()) else self.head)[part] = value
        self._touched.add(part)
        return value

    def edit(self, part: str, empty: Any) -> Any:
        return self.write(part, self.read(part, empty))

    def merged(self, props: Json) -> Json:
        """The run's properties with these added. Raises `ValueError` if they would grow too large."""
        merged: Json = self.read("props", {}) | props
        if (size := len(encode(merged))) > MAX_PROPS:
            raise over_limit("the JSON of the run's properties", size, MAX_PROPS)
        return merged

    def merge(self, props: Json) -> None:
        """Add to the run's properties. Changes nothing if `merged` raises."""
        if props:
            self.write("props", self.merged(props))

    def log(self, what: str, step: str | None = None, detail: str | None = None) -> None:
        """Add an entry to the run's history.

        The head holds the newest entries, and hands them to a ring of fields, so no entry costs a read.
        """
        head = self.head
        size = 40 + len(step or "") + (len(encode(detail)) if detail else 0)
        if head["history"] and head["filled"] + size > PAGE_SIZE:
            pages = head["pages"]
            self.set(f"history.{pages and (pages - 1) % (PAGES - 1) + 1}", head["history"])
            head.update(history=[], filled=0, pages=pages + 1)
        head["history"].append([head["entries"], self.now, what, step, detail])
        head["entries"] += 1
        head["filled"] += size

    def name_step(self, among: Literal["not_undone", "in_doubt"], step: str) -> None:
        """Note a step whose effect a person may have to put right. The history has those that do not fit."""
        self.head[among] = list(dict.fromkeys([*self.head.get(among, ()), step]))[:MOST_NAMED]

    def note_outcome(self, outcome: Json) -> None:
        """Keep what became of a request, in a ring of fields."""
        number = self.head["outcomes"] = self.head.get("outcomes", 0) + 1
        self.set(f"outcome.{number % OUTCOMES}", outcome | {"number": number, "at": self.now})

    def announce(self, topic: str, via: list[str] | None = None, **more: object) -> None:
        head = self.head
        if via := via or head.get("via"):
            more["via"] = via
        about = {"flow": head["flow"], "key": head["key"], "revision": head.get("revision"), "run": head.get("id")}
        self._commands.append(Announce(f"{head['flow']}.{topic}", about | more))

    def transition(self) -> Transition:
        head = self.head
        head["updated"] = self.now
        for part in sorted(self._touched):
            self._place(part)
        awaits_start = max(0, head.get("start_by", 0) - self.now)
        keep = None if "status" in head else min(awaits_start + KEEP_WITHOUT_RUN, MAX_DELAY)
        if head.get("status") in ENDED:
            keep = max(head["ended"] + head["keep"] - self.now, min(head["keep"], KEEP_ANSWER))
        new_labels = labels(head)
        return Transition(
            encode(head), self._changed, None if new_labels == self._labels else new_labels, keep, self._commands
        )

    def _place(self, part: str) -> None:
        head = self.head
        was_apart = part in head.get("apart", ())
        value = self._fetched[part] if was_apart else head[part]
        if len(text := encode(value)) > _MAX_IN_HEAD[part]:
            self._changed[part] = text
            if not was_apart:
                del head[part]
                head.setdefault("apart", []).append(part)
        elif was_apart:
            head[part] = value
            head["apart"].remove(part)
            self.delete(part)


def labels(head: Json) -> list[str]:
    """The labels by which runs are listed and counted."""
    if "status" not in head:
        return []
    flow, revision = head["flow"], head["revision"]
    at_steps = [f"step={flow}/{revision}/{step}" for step in head["steps"]]
    of_revision = [f"revision={flow}/{revision}", f"revision_status={flow}/{revision}/{head['status']}"] * bool(
        revision
    )
    return [f"flow={flow}", f"status={flow}/{head['status']}", *of_revision, *at_steps]
