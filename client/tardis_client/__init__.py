"""The Python library for Tardis, an event router."""

from importlib import import_module
from typing import TYPE_CHECKING

from tardis_client._state.staging import EventState
from tardis_client._state.states import KeyState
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

if TYPE_CHECKING:
    from tardis_client.client import Client
    from tardis_client.sync import SyncClient
else:
    # The router imports this package for its protocol, and would pay 15 MB and a third of its start for aiohttp.
    _ON_FIRST_USE = {"Client": "client", "SyncClient": "sync"}

    def __getattr__(name: str) -> type:
        if name not in _ON_FIRST_USE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_ON_FIRST_USE[name]}"), name)


__version__ = "0.1.0"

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
