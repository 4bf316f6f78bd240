"""The Python library for Tardis, an event router."""

from tardis_client.client import Client
from tardis_client.errors import (
    CannotConnect,
    ClientClosed,
    InvalidCommit,
    InvalidEvent,
    Refused,
    Reject,
    Retry,
    TardisError,
    TimedOut,
)
from tardis_client.events import Event, NewEvent, Receipt
from tardis_client.staging import EventState
from tardis_client.states import KeyState
from tardis_client.sync import SyncClient

__all__ = [
    "CannotConnect",
    "Client",
    "ClientClosed",
    "Event",
    "EventState",
    "InvalidCommit",
    "InvalidEvent",
    "KeyState",
    "NewEvent",
    "Receipt",
    "Refused",
    "Reject",
    "Retry",
    "SyncClient",
    "TardisError",
    "TimedOut",
]
