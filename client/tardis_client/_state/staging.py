"""What a handler stages on its event. It goes out with the ack as one commit, or not at all."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from tardis_client import _tracing
from tardis_client._state.states import StateReader
from tardis_client.errors import Duration, InvalidCommit, seconds
from tardis_client.protocol import Frame, Invalid, check_name, commits
from tardis_client.protocol.events import EventRow, check_columns, to_wire

Result = TypeVar("Result")


class StateChange:
    """The changes that a handler has made to its key's state, as the commit will carry them."""

    def __init__(self) -> None:
        self.texts: dict[str, str | None] = {}
        """The new text of each changed field, or None for one that is deleted or awaits a seq."""
        self._assigned: Frame = {}
        self._awaiting_seq: dict[str, Frame] = {}

    @property
    def clears_damage(self) -> bool:
        return "damaged" in self._assigned

    def assign(self, part: Literal["head", "labels", "damaged", "keep"], value: object) -> None:
        self._assigned[part] = value

    def set_field(self, name: str, text: str | None) -> None:
        commits.check_count("field changes", len(self.texts) + (name not in self.texts))
        if earlier := self._awaiting_seq.pop(name, None):
            del earlier["seq_field"]
        self.texts[name] = text

    def await_seq(self, name: str, event: Frame) -> None:
        """Have the router write the seq of this emitted event in the field."""
        self.set_field(check_name("seq_field", name), None)
        event["seq_field"] = name
        self._awaiting_seq[name] = event

    def clear(self) -> None:
        for event in self._awaiting_seq.values():
            del event["seq_field"]
        self._assigned = {"clear": True} | ({"damaged": False} if self.clears_damage else {})
        self.texts, self._awaiting_seq = {}, {}

    def as_frame(self) -> Frame:
        change = self._assigned
        if pairs := [pair for pair in self.texts.items() if pair[1] is not None]:
            change["set"] = pairs
        if len(pairs) < len(self.texts):
            change["delete"] = [name for name, text in self.texts.items() if text is None]
        return change


class StagedCommit:
    """The emits, cancels and change of state that one handler has staged.

    Everything is checked as it is staged, so that the traceback shows the line at fault.
    """

    def __init__(self, fields: Frame, client_id: str, max_payload: int, reader: StateReader) -> None:
        self._open = True
        self.fields = fields
        self.max_payload = max_payload
        self.reader = reader
        self._client_id = client_id
        self._emits: list[Frame] = []
        self._cancels: dict[object, int | Frame] = {}
        self._timers: set[str] = set()  # the names among the emits
        self._change = StateChange()
        self._state: EventState | None = None

    def use_state(self) -> "EventState":
        """The state of the event's key. From now on the commit depends on the lease that it was read under."""
        if self._state is None:
            if self.fields["key"] is None:
                raise InvalidCommit("this event has no key, so it has no state; publish it with key=", "invalid")
            self._state = EventState(self, self._change)
        return self._state

    @property
    def uses_state(self) -> bool:
        return self._state is not None

    def emit(self, row: EventRow, seq_field: str | None) -> None:
        if _tracing.is_on():
            with _tracing.publishing([row], self._client_id) as (row,):
                pass
        self.check(commits.check_count, "emits", len(self._emits) + 1)
        self.check(check_columns, list(zip(row)), self.max_payload)
        event = to_wire(row)
        if seq_field is not None:
            self.use_state()
            self.check(self._change.await_seq, seq_field, event)
        self._emits.append(event)
        if "timer" in event:
            self._timers.add(event["timer"])

    def cancel(self, which: int | str, key: str | None) -> None:
        """The router cancels before it emits. So a timer that this handler has emitted already is taken back here."""
        cancel = {"timer": which, "key": key} if isinstance(which, str) or key is not None else which
        self.check(commits.check_count, "cancels", len(self._cancels) + 1)
        self.check(commits.check_cancel, cancel)
        self._cancels[which, key] = cancel
        if which in self._timers:
            kept = []
            for event in self._emits:
                if event.get("timer") != which or key not in (None, event.get("key")):
                    kept.append(event)
                elif "seq_field" in event:
                    self._change.set_field(event["seq_field"], None)
            self._emits = kept

    def close(self) -> None:
        self._open = False

    def require_open(self) -> None:
        if not self._open:
            raise RuntimeError(
                "the event's handler has returned or its loop has acked, so nothing more can join its commit"
            )

    def check(self, rule: Callable[..., Result], *values: object) -> Result:
        self.require_open()
        try:
            return rule(*values)
        except Invalid as error:
            raise InvalidCommit(str(error), error.code) from None

    def commit(self, lease: str) -> tuple[Frame, int] | None:
        """The commit, and how many events, cancels, fields and labels it has. None if a plain ack will do."""
        commit: Frame = {}
        parts = len(self._emits) + len(self._cancels)
        if self._emits:
            commit["emit"] = self._emits
        if self._cancels:
            commit["cancel"] = list(self._cancels.values())
        if self._state and (change := self._change.as_frame()):
            commit["state"] = change
            parts += len(self._change.texts) + len(self._state.labels)
        return ({"lease": lease, **commit}, parts) if commit else None


class EventState:
    """The state of the event's key for this client id, with the handler's own changes laid over it."""

    def __init__(self, staged: StagedCommit, change: StateChange) -> None:
        fields = staged.fields
        self._staged = staged
        self._stored = "head" in fields  # Whether the router has fields to ask for.
        self._head: str | None = fields.get("head")
        self._labels: tuple[str, ...] = tuple(fields.get("labels", ()))
        self._damaged: bool = fields.get("damaged", False)
        self._change = change

    @property
    def head(self) -> str | None:
        """The small text that comes with each delivery."""
        return self._head

    @head.setter
    def head(self, head: str | None) -> None:
        self._staged.check(commits.check_head, head)
        self._head = head
        self._change.assign("head", head)

    @property
    def labels(self) -> list[str]:
        """The labels by which `list_states` finds this state. The list is a copy: assign to change them."""
        return list(self._labels)

    @labels.setter
    def labels(self, labels: Iterable[str]) -> None:
        listed = labels if isinstance(labels, str) else list(labels)
        self._staged.check(commits.check_labels, listed)
        self._labels = tuple(dict.fromkeys(listed))
        self._change.assign("labels", self._labels)

    @property
    def damaged(self) -> bool:
        """Whether damage to the journal may have taken part of this state. Assign False to clear the mark."""
        return self._damaged

    @damaged.setter
    def damaged(self, damaged: bool) -> None:
        self._staged.check(_only_false, damaged)
        if self._damaged:
            self._damaged = False
            self._change.assign("damaged", False)

    async def get(self, *names: str) -> dict[str, str]:
        """Read these fields, and return those that exist.

        A field that awaits the seq of an emitted event does not exist until the commit.
        """
        wanted, reader = self._unknown(names), self._staged.reader
        if not wanted:
            return self._overlay(names, {})
        reading = reader.fields(self._staged.fields, wanted)
        if asyncio.get_running_loop() is reader.loop:
            return self._overlay(names, await reading)
        return self._overlay(names, await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(reading, reader.loop)))

    def get_sync(self, *names: str) -> dict[str, str]:
        """`get`, for a plain `def` handler or the body of a `for` loop."""
        wanted, reader = self._unknown(names), self._staged.reader
        if asyncio._get_running_loop() is reader.loop:
            raise RuntimeError("get_sync would block the client's own event loop; await event.state.get(...)")
        if not wanted:
            return self._overlay(names, {})
        reading = reader.fields(self._staged.fields, wanted)
        return self._overlay(names, asyncio.run_coroutine_threadsafe(reading, reader.loop).result())

    def set(self, name: str, text: str) -> None:
        """Give a field this text."""
        self._staged.check(commits.check_field, name, text, self._staged.max_payload)
        self._staged.check(self._change.set_field, name, text)

    def delete(self, name: str) -> None:
        """Remove a field, if it exists."""
        self._staged.check(check_name, "field name", name)
        self._staged.check(self._change.set_field, name, None)

    def clear(self) -> None:
        """Forget the head, the labels and every field. What is set afterwards stays."""
        self._staged.require_open()
        self._change.clear()
        self._stored, self._head, self._labels = False, None, ()

    def finish(self, keep: Duration) -> None:
        """Have the state expire this long after the commit, unless a later commit changes it."""
        self._change.assign("keep", self._staged.check(commits.check_keep, seconds(keep)))

    def _unknown(self, names: tuple[str, ...]) -> list[str]:
        for name in names:
            self._staged.check(check_name, "field name", name)
        return [name for name in names if name not in self._change.texts] if self._stored else []

    def _overlay(self, names: tuple[str, ...], answer: Frame) -> dict[str, str]:
        self._damaged |= answer.get("damaged", False) and not self._change.clears_damage
        stored: dict[str, str] = answer.get("fields", {}) if self._stored else {}
        return {name: text for name in names if (text := self._change.texts.get(name, stored.get(name))) is not None}


def _only_false(damaged: Any) -> None:
    if damaged is not False:
        raise Invalid("damaged can only be set to False")
