"""What a handler stages on its event. It goes out with the ack as one commit, or not at all."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, TypeVar

from tardis_client import commits, tracing
from tardis_client.errors import InvalidCommit, seconds
from tardis_client.protocol import Frame, Invalid, check_event, check_name
from tardis_client.states import Reader

Result = TypeVar("Result")


class Staged:
    """Everything is checked as it is staged, so that the traceback shows the line at fault."""

    def __init__(self, fields: Frame, client_id: str, max_payload: int, reader: Reader) -> None:
        self.open = True
        self.fields = fields
        self.max_payload = max_payload
        self.reader = reader
        self._client_id = client_id
        self._emits: list[Frame] = []
        self._cancels: dict[int, None] = {}
        self._state: EventState | None = None

    @property
    def state(self) -> "EventState":
        if self._state is None:
            if self.fields["key"] is None:
                raise InvalidCommit("this event has no key, so it has no state; publish it with key=", "invalid")
            self._state = EventState(self)
        return self._state

    def emit(self, event: Frame, seq_field: str | None) -> None:
        if tracing.is_on():
            with tracing.publishing([event], self._client_id):
                pass
        self.check(commits.check_count, "emits", len(self._emits) + 1)
        self.check(check_event, event, self.max_payload)
        if seq_field is not None:
            self.state._await_seq(seq_field, event)
        self._emits.append(event)

    def cancel(self, seq: int) -> None:
        self.check(commits.check_count, "cancels", len(self._cancels) + 1)
        self._cancels[self.check(commits.check_seq, seq)] = None

    def require_open(self) -> None:
        if not self.open:
            raise RuntimeError("the event's handler has returned, so nothing more can join its commit")

    def check(self, rule: Callable[..., Result], *values: object) -> Result:
        self.require_open()
        try:
            return rule(*values)
        except Invalid as error:
            raise InvalidCommit(str(error), error.code) from None

    def commit(self) -> tuple[Frame, int] | None:
        """The commit, and how many events, cancels, fields and labels it has. None if a plain ack will do."""
        commit: Frame = {}
        parts = len(self._emits) + len(self._cancels)
        if self._emits:
            commit["emit"] = self._emits
        if self._cancels:
            commit["cancel"] = list(self._cancels)
        if self._state and (change := self._state._as_change()):
            commit["state"] = change
            parts += len(self._state._texts) + len(self._state._labels)
        return ({"lease": self.fields["lease"], **commit}, parts) if commit else None


class EventState:
    """The state of the event's key for this client id, with the handler's own changes laid over it."""

    def __init__(self, staged: Staged) -> None:
        fields = staged.fields
        self._staged = staged
        self._stored = "head" in fields  # Whether the router has fields to ask for.
        self._head: str | None = fields.get("head")
        self._labels: tuple[str, ...] = tuple(fields.get("labels", ()))
        self._damaged: bool = fields.get("damaged", False)
        self._change: Frame = {}
        self._texts: dict[str, str | None] = {}
        self._awaiting_seq: dict[str, Frame] = {}

    @property
    def head(self) -> str | None:
        """The small text that comes with each delivery."""
        return self._head

    @head.setter
    def head(self, head: str | None) -> None:
        self._staged.check(commits.check_head, head)
        self._head = self._change["head"] = head

    @property
    def labels(self) -> list[str]:
        """A copy: assign to change them."""
        return list(self._labels)

    @labels.setter
    def labels(self, labels: Iterable[str]) -> None:
        listed = labels if isinstance(labels, str) else list(labels)
        self._staged.check(commits.check_labels, listed)
        self._labels = self._change["labels"] = tuple(dict.fromkeys(listed))

    @property
    def damaged(self) -> bool:
        """Whether damage to the journal may have taken part of this state. Assign False to clear the mark."""
        return self._damaged

    @damaged.setter
    def damaged(self, damaged: bool) -> None:
        self._staged.check(_only_false, damaged)
        if self._damaged:
            self._damaged = self._change["damaged"] = False

    async def get(self, *names: str) -> dict[str, str]:
        """Those of the fields that exist. One that awaits the seq of an emit does not, until the commit."""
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
        self._staged.check(commits.check_field, name, text, self._staged.max_payload)
        self._put(name, text)

    def delete(self, name: str) -> None:
        self._put(self._staged.check(check_name, "field name", name), None)

    def clear(self) -> None:
        """Forget the head, the labels and every field. What is set afterwards stays."""
        self._staged.require_open()
        for event in self._awaiting_seq.values():
            del event["seq_field"]
        self._change = {"clear": True} | {name: self._change[name] for name in self._change.keys() & {"damaged"}}
        self._stored, self._head, self._labels, self._texts, self._awaiting_seq = False, None, (), {}, {}

    def finish(self, keep: float | timedelta) -> None:
        """Have the state expire this long after the commit, unless a later commit changes it."""
        self._change["keep"] = self._staged.check(commits.check_keep, seconds(keep))

    def _await_seq(self, name: str, event: Frame) -> None:
        self._put(self._staged.check(check_name, "seq_field", name), None)
        event["seq_field"] = name
        self._awaiting_seq[name] = event

    def _put(self, name: str, text: str | None) -> None:
        self._staged.check(commits.check_count, "field changes", len(self._texts) + (name not in self._texts))
        if earlier := self._awaiting_seq.pop(name, None):
            del earlier["seq_field"]
        self._texts[name] = text

    def _unknown(self, names: tuple[str, ...]) -> list[str]:
        for name in names:
            self._staged.check(check_name, "field name", name)
        return [name for name in names if name not in self._texts] if self._stored else []

    def _overlay(self, names: tuple[str, ...], answer: Frame) -> dict[str, str]:
        self._damaged |= answer.get("damaged", False) and "damaged" not in self._change
        stored: dict[str, str] = answer.get("fields", {}) if self._stored else {}
        return {name: text for name in names if (text := self._texts.get(name, stored.get(name))) is not None}

    def _as_change(self) -> Frame:
        change = self._change
        if pairs := [pair for pair in self._texts.items() if pair[1] is not None]:
            change["set"] = pairs
        if len(pairs) < len(self._texts):
            change["delete"] = [name for name, text in self._texts.items() if text is None]
        return change


def _only_false(damaged: Any) -> None:
    if damaged is not False:
        raise Invalid("damaged can only be set to False")
