"""The rows that `publish` and `cancel` write. Django and SQLAlchemy give the table the same columns."""

import time
import uuid
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import NamedTuple

import orjson

from tardis_client import _tracing
from tardis_client.errors import Duration, InvalidEvent
from tardis_client.events import to_row
from tardis_client.protocol import Invalid, check_name, parse_time
from tardis_client.protocol.events import check_columns, expiry_of, to_wire
from tardis_client.protocol.sizes import MIB

MAX_PAYLOAD = 16 * MIB
"""The most that any router can be set to take."""
MAX_ERROR = 500


class NewRow(NamedTuple):
    """The columns that are written in the transaction. Times are seconds since 1970."""

    event_id: str | None
    event_type: str | None
    """None for a cancel."""
    event_key: str | None
    timer: str | None
    event: str
    """The arguments of `publish`, as JSON."""
    size: int
    written_at: float
    due_at: float | None


def event_row(
    event_type: str,
    payload: object,
    event_id: str | None,
    key: str | None,
    headers: Mapping[str, str] | None,
    delay: Duration | None,
    at: datetime | None,
    timer: str | None,
    expires: Duration | datetime | None,
    group: str | None,
    cause: str | None,
) -> NewRow:
    """An event that is checked, and whose id, due time, expiry, cause and trace no longer depend on when it is sent."""
    try:
        chosen = str(uuid.uuid4()) if event_id is None else event_id
        row = to_row(event_type, payload, chosen, key, headers, delay, at, timer, expires, group, cause)
        check_columns(list(zip(row)), MAX_PAYLOAD)
    except Invalid as error:
        raise InvalidEvent(str(error), error.code, event_id) from None
    with _tracing.publishing([row], "outbox") as (row,):
        event, now, due = to_wire(row), time.time(), None
    if "delay" in event or "at" in event:
        due = now + event.pop("delay") if "delay" in event else parse_time("at", event["at"])
        event["at"] = _as_text(due)
    if "expires" in event:
        event["expires"] = _as_text(expiry_of(event["expires"], max(now, due or now)))
    event = orjson.loads(text := orjson.dumps(event))  # Now an enum is its text, as a database needs it.
    return NewRow(event["id"], event["type"], event.get("key"), event.get("timer"), text.decode(), len(text), now, due)


def cancel_row(name: str, key: str | None) -> NewRow:
    try:
        name, key = check_name("timer", name), None if key is None else check_name("key", key)
    except Invalid as error:
        raise InvalidEvent(str(error), error.code) from None
    return NewRow(None, None, key and str.__str__(key), str.__str__(name), "", 0, time.time(), None)


def _as_text(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
