"""A Django app: publishing with a transaction, and the commands `tardis_relay` and `tardis_worker`."""

from collections.abc import Mapping
from datetime import datetime

from django.apps import apps as installed  # `apps` is a module of this package.
from django.core.exceptions import ImproperlyConfigured
from django.db import DEFAULT_DB_ALIAS

from tardis_client._outbox import rows
from tardis_client.errors import Duration

__all__ = ["cancel", "publish"]


def publish(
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
    timeout: Duration | None = None,
    using: str = DEFAULT_DB_ALIAS,
) -> str:
    """Write an event to the outbox of the database `using`, in its current transaction. Returns the event's id.

    It is published once that commits, by `manage.py tardis_relay`. The other arguments are those of `Client.publish`,
    though `timeout` has nothing to wait for. Raises `InvalidEvent` for a bad event.
    """
    row = rows.event_row(type, payload, id, key, headers, delay, at, timer, expires, group, cause)
    _insert(row, using)
    return str(row.event_id)


def cancel(
    name: str, *, key: str | None = None, timeout: Duration | None = None, using: str = DEFAULT_DB_ALIAS
) -> None:
    """If the current transaction commits, withdraw the timer with this name under `key`, or else under every key."""
    _insert(rows.cancel_row(name, key), using)


def _insert(row: rows.NewRow, using: str) -> None:
    if not installed.is_installed(__name__):
        raise ImproperlyConfigured(f"add {__name__!r} to INSTALLED_APPS, and run `manage.py migrate`")
    installed.get_model("tardis", "OutboxRow")._default_manager.using(using).create(**row._asdict())
