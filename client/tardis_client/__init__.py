"""The Python library for Tardis, an event router."""

from tardis_client.client import Client
from tardis_client.errors import (
    CannotConnect,
    ClientClosed,
    InvalidEvent,
    Refused,
    Reject,
    Retry,
    TardisError,
    TimedOut,
)
from tardis_client.events import Event, NewEvent, Receipt

__all__ = [
    "CannotConnect",
    "Client",
    "ClientClosed",
    "Event",
    "InvalidEvent",
    "NewEvent",
    "Receipt",
    "Refused",
    "Reject",
    "Retry",
    "TardisError",
    "TimedOut",
]
