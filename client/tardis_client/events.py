"""The events that a program publishes and handles, and the receipts that it gets for them."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from typing import Any, NamedTuple

from tardis_client import _causes
from tardis_client._payloads.text import as_text
from tardis_client._state.staging import EventState, StagedCommit
from tardis_client.errors import Duration, InvalidCommit, InvalidEvent, seconds
from tardis_client.protocol import MAX_BATCH, Frame, Invalid
from tardis_client.protocol.events import EventRow

__all__ = ["Event", "NewEvent", "Receipt"]


@dataclass(frozen=True, slots=True)
class NewEvent:
    """One event for `publish_many`. The fields are the arguments of `publish`."""

    type: str
    payload: object
    _: KW_ONLY
    id: str | None = None
    key: str | None = None
    headers: Mapping[str, str] | None = None
    delay: Duration | None = None
    at: datetime | None = None
    timer: str | None = None
    expires: Duration | datetime | None = None
    group: str | None = None
    cause: str | None = None


class Receipt(NamedTuple):
    """The router's word that an event is stored.

    `seq` is the event's number in the router's order. `duplicate` is True if an event with this `id` was stored before.
    `subscribers` are the client ids that the event was stored for.
    """

    id: str
    seq: int
    duplicate: bool
    subscribers: list[str]


class Event:
    """An event as a handler or a loop receives it.

    `payload` is the text that was published, and `json()` parses it. `publisher` is the client id that published it,
    and `attempt` counts its deliveries from 1. What a handler does through `emit`, `cancel` and `state` is committed
    together with its ack, or not at all.
    """

    __slots__ = (
        "_fields",
        "_stage",
        "_staged",
        "attempt",
        "headers",
        "id",
        "key",
        "payload",
        "publisher",
        "seq",
        "type",
    )

    def __init__(self, fields: Frame, stage: Callable[[Frame], StagedCommit] | None = None) -> None:
        self.id: str = fields["id"]
        self.seq: int = fields["seq"]
        self.type: str = fields["type"]
        self.payload: str = fields["payload"]
        self.key: str | None = fields["key"]
        self.headers: dict[str, str] = fields["headers"]
        self.publisher: str = fields["publisher"]
        self.attempt: int = fields.get("attempt", 1)
        self._fields = fields
        self._stage = stage  # None unless its handler is running, under a lease
        self._staged: StagedCommit | None = None

    @property
    def published_at(self) -> datetime:
        """When the router stored the event."""
        return datetime.fromisoformat(self._fields["published_at"])

    @property
    def cause(self) -> str | None:
        """The id of the event in answer to which this one was published, if there was one."""
        return self._fields.get("cause")

    @property
    def group(self) -> str | None:
        """Whose event it is, if its publisher said so."""
        return self._fields.get("group")

    @property
    def timer(self) -> str | None:
        """The name under which it was delayed, if it had one."""
        return self._fields.get("timer")

    @property
    def expires(self) -> datetime | None:
        """The time that its publisher set, after which no attempt starts."""
        return datetime.fromisoformat(self._fields["expires"]) if "expires" in self._fields else None

    @property
    def batch(self) -> "list[Event] | None":
        """For middleware around a batch handler, the events of the batch, of which this stands for the first."""
        return None

    @property
    def state(self) -> EventState:
        """The state of this event's key. Changes to it count if and only if the handler's ack does."""
        return self._staging().use_state()

    def emit(
        self,
        type: str,
        payload: object,
        *,
        id: str | None = None,
        key: str | None = None,
        headers: Mapping[str, str] | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        timer: str | None = None,
        expires: Duration | datetime | None = None,
        group: str | None = None,
        cause: str | None = None,
        seq_field: str | None = None,
    ) -> None:
        """Publish an event together with this one's ack: it is stored if and only if the ack counts.

        The arguments are those of `Client.publish`. `seq_field` names a field of `state` in which the router writes the
        new event's seq, for a later `cancel`.
        """
        try:
            row = to_row(type, payload, id, key, headers, delay, at, timer, expires, group, cause or self.id)
        except Invalid as error:
            raise InvalidCommit(str(error), error.code, id) from None
        self._staging().emit(row, seq_field)

    def cancel(self, seq: int | str, *, key: str | None = None) -> None:
        """With the ack, withdraw a delayed event: the one with this seq, or the timer with this name.

        A timer is withdrawn under `key`, or else under every key. What is no longer waiting is ignored.
        """
        self._staging().cancel(seq, key)

    def json(self) -> Any:
        """Parse the payload as JSON. Integers of any size stay exact."""
        return json.loads(self.payload)

    def as_dict(self) -> dict[str, Any]:
        """Every field, as JSON can hold it."""
        names = ("id", "seq", "type", "payload", "key", "headers", "publisher", "attempt")
        stored = ("published_at", *filter(self._fields.__contains__, ("cause", "group", "timer", "expires")))
        return {name: getattr(self, name) for name in names} | {name: self._fields[name] for name in stored}

    def _staging(self) -> StagedCommit:
        if self._staged is None:
            if self._stage is None:
                raise RuntimeError(
                    "emit, cancel and state work only until the handler returns or the loop acks, "
                    "and not for a broadcast"
                )
            self._staged = self._stage(self._fields)
        return self._staged

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for another process, has the fields and no part in the commit."""
        return Event, (self.as_dict(),)

    def __repr__(self) -> str:
        return f"Event(type={self.type!r}, id={self.id!r}, seq={self.seq}, attempt={self.attempt})"


def end_staging(event: Event) -> StagedCommit | None:
    """Let nothing more join the event's commit, and return that commit if the handler began one.

    It is no method, since every method of an event is one for handlers to call.
    """
    event._stage = None
    if staged := event._staged:
        staged.close()
    return staged


def _plain(headers: Mapping[str, str]) -> dict[str, str]:
    """A copy of the headers with plain `str` names. orjson refuses a subclass, such as a `StrEnum`."""
    if not isinstance(headers, (dict, Mapping)):
        raise Invalid(f"headers must map text to text, not be {type(headers).__name__}")
    return {str.__str__(name) if isinstance(name, str) else name: value for name, value in headers.items()}


def to_row(
    event_type: str,
    payload: object,
    event_id: str | None = None,
    key: str | None = None,
    headers: Mapping[str, str] | None = None,
    delay: Duration | None = None,
    at: datetime | None = None,
    timer: str | None = None,
    expires: Duration | datetime | None = None,
    group: str | None = None,
    cause: str | None = None,
) -> EventRow:
    """An event from the arguments of `publish`. Values of a wrong type are left for `check_columns` to name."""
    return (
        event_type,
        payload if isinstance(payload, str) else as_text(payload),
        event_id,
        key,
        None if headers is None else _plain(headers),
        None if delay is None else float(delay) if isinstance(delay, float) else seconds(delay),
        at.isoformat() if at is not None and isinstance(at, datetime) else at,
        timer,
        None if expires is None else _expiry(expires),
        group,
        _causes.current() if cause is None else cause,
    )


def _expiry(expires: Duration | datetime) -> float | str:
    if isinstance(expires, datetime):
        return expires.isoformat()
    return expires if isinstance(expires, str) else float(expires) if isinstance(expires, float) else seconds(expires)


def new_events(events: Iterable[NewEvent | tuple[str, object] | Mapping[str, Any]]) -> list[NewEvent]:
    """The events of a `publish_many`, in one form."""
    new = list(map(_new_event, events))
    if len(new) > MAX_BATCH:
        raise InvalidEvent(f"batch has {len(new):,} events; the limit is {MAX_BATCH:,}", "too_large")
    return new


def _new_event(event: NewEvent | tuple[str, object] | Mapping[str, Any]) -> NewEvent:
    match event:
        case NewEvent():
            return event
        case (event_type, payload):
            return NewEvent(event_type, payload)
        case {"type": _, "payload": _} if NewEvent.__dataclass_fields__.keys() >= event.keys():
            return NewEvent(**event)
    raise InvalidEvent("each event must be a NewEvent, a dict of its fields, or a (type, payload) pair", "invalid")


def has_expired(event: Event, now: float) -> bool:
    """Whether the event's time to start has passed. `now` is on the clock of its node's event loop."""
    return "deadline" in event._fields and event._fields["deadline"] <= now
