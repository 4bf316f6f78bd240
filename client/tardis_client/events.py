"""Events as a program sees them: going out, stored, and arriving."""

import json
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

from tardis_client import models
from tardis_client.errors import InvalidCommit, seconds
from tardis_client.protocol import Frame, Invalid

if TYPE_CHECKING:
    from tardis_client.staging import EventState, Staged


@dataclass(frozen=True, slots=True)
class NewEvent:
    """One event for `publish_many`. The fields are the arguments of `publish`."""

    type: str
    payload: object
    _: KW_ONLY
    id: str | None = None
    key: str | None = None
    headers: Mapping[str, str] | None = None
    delay: float | timedelta | None = None
    at: datetime | None = None


class Receipt(NamedTuple):
    id: str
    seq: int
    duplicate: bool
    subscribers: list[str]


class Event:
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

    def __init__(self, fields: Frame, stage: "Callable[[Frame], Staged] | None" = None) -> None:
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
        self._staged: Staged | None = None

    @property
    def published_at(self) -> datetime:
        return datetime.fromisoformat(self._fields["published_at"])

    @property
    def state(self) -> "EventState":
        """The state of this event's key. Changes to it count if and only if the handler's ack does."""
        return self._staging().state

    def emit(
        self,
        type: str,
        payload: object,
        *,
        id: str | None = None,
        key: str | None = None,
        headers: Mapping[str, str] | None = None,
        delay: float | timedelta | None = None,
        at: datetime | None = None,
        seq_field: str | None = None,
    ) -> None:
        """Publish an event if and only if the handler's ack counts. Its seq goes in the state's `seq_field`."""
        try:
            event = to_wire(type, payload, id, key, headers, delay, at)
        except Invalid as error:
            raise InvalidCommit(str(error), error.code, id) from None
        self._staging().emit(event, seq_field)

    def cancel(self, seq: int) -> None:
        """With the ack, withdraw a delayed event that this client id published. Any other seq is ignored."""
        self._staging().cancel(seq)

    def json(self) -> Any:
        """The payload, parsed. Integers of any size stay exact, which orjson would not see to."""
        return json.loads(self.payload)

    def as_dict(self) -> dict[str, Any]:
        """Every field, as JSON can hold it."""
        names = ("id", "seq", "type", "payload", "key", "headers", "publisher", "attempt")
        return {**{name: getattr(self, name) for name in names}, "published_at": self._fields["published_at"]}

    def _staging(self) -> "Staged":
        if self._staged is None:
            if self._stage is None:
                raise RuntimeError("emit, cancel and state work only while a handler runs, and not for a broadcast")
            self._staged = self._stage(self._fields)
        return self._staged

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, as for another process, has the fields and no part in the commit."""
        return Event, (self.as_dict(),)

    def __repr__(self) -> str:
        return f"Event(type={self.type!r}, id={self.id!r}, seq={self.seq}, attempt={self.attempt})"


def _as_json(value: object) -> object:
    if models.is_model(type(value)):
        return models.dump(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, UUID) or (isinstance(value, Decimal) and value.is_finite()):
        return str(value)
    hint = "; decode it, or encode it as base64" if isinstance(value, bytes | bytearray) else ""
    raise TypeError(f"it holds {value if isinstance(value, Decimal) else type(value).__name__}{hint}")


# The standard encoder, because orjson writes NaN as null and refuses large integers.
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_json)


def _plain(headers: Mapping[str, str]) -> dict[str, str]:
    """orjson refuses a key that is a subclass of `str`, as a `StrEnum` or an aiohttp header name is."""
    return {str.__str__(name) if isinstance(name, str) else name: value for name, value in headers.items()}


def as_text(payload: object) -> str:
    try:
        return _ENCODER.encode(payload)
    except (TypeError, ValueError, RecursionError) as error:
        raise Invalid(f"payload cannot be written as JSON: {error}") from None


def to_wire(
    event_type: str,
    payload: object,
    event_id: str | None,
    key: str | None,
    headers: Mapping[str, str] | None,
    delay: float | timedelta | None,
    at: datetime | None,
) -> Frame:
    event: Frame = {"type": event_type, "payload": payload if isinstance(payload, str) else as_text(payload)}
    if event_id is not None:
        event["id"] = event_id
    if key is not None:
        event["key"] = key
    if headers is not None:
        event["headers"] = _plain(headers) if isinstance(headers, Mapping) else headers
    if delay is not None:
        event["delay"] = float(delay) if isinstance(delay, float) else seconds(delay)
    if at is not None:
        event["at"] = at.isoformat() if isinstance(at, datetime) else at
    return event
