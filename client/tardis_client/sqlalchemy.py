"""Publishing with a SQLAlchemy session's transaction, through an outbox table."""

import asyncio
import os
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, Connection, Double, Engine, Index, Integer, String, Text, text
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from tardis_client._connection.endpoint import Urls
from tardis_client._outbox import rows
from tardis_client._outbox.relay import OutboxRelay
from tardis_client.errors import Duration
from tardis_client.protocol import MAX_NAME

if TYPE_CHECKING:  # It needs greenlet, which a program without async sessions may lack.
    from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

__all__ = ["OutboxRow", "Relay", "cancel", "metadata", "publish"]


class _Base(DeclarativeBase):
    pass


metadata = _Base.metadata
"""The outbox's two tables, for `create_all` or for Alembic's `target_metadata`."""


class OutboxRow(_Base):
    """An event or a cancel that the relay has yet to send. One with an `error` was refused."""

    __tablename__ = "tardis_outbox"
    # Without autoincrement, SQLite would use an id again while a relay still knows it.
    __table_args__ = (Index("tardis_outbox_timer", "timer", "event_key"), {"sqlite_autoincrement": True})

    id: Mapped[int] = mapped_column(BigInteger().with_variant(Integer, "sqlite"), primary_key=True)
    event_id: Mapped[str | None] = mapped_column(String(MAX_NAME))
    event_type: Mapped[str | None] = mapped_column(String(MAX_NAME))
    event_key: Mapped[str | None] = mapped_column(String(MAX_NAME))
    timer: Mapped[str | None] = mapped_column(String(MAX_NAME))
    event: Mapped[str] = mapped_column(Text)
    size: Mapped[int]
    written_at: Mapped[float] = mapped_column(Double)
    due_at: Mapped[float | None] = mapped_column(Double)
    sent_at: Mapped[float | None] = mapped_column(Double)
    error: Mapped[str | None] = mapped_column(String(rows.MAX_ERROR), index=True)


class _RelayLease(_Base):
    __tablename__ = "tardis_relay"

    id: Mapped[int] = mapped_column(primary_key=True, autoincrement=False)
    holder: Mapped[str] = mapped_column(String(MAX_NAME))


def publish(
    session: "Session | AsyncSession",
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
) -> str:
    """Add an event to the session, to be published if its transaction commits. Returns the event's id.

    Like `session.add`, it is not awaited. The other arguments are those of `Client.publish`, though `timeout` has
    nothing to wait for. Raises `InvalidEvent` for a bad event.
    """
    row = rows.event_row(type, payload, id, key, headers, delay, at, timer, expires, group, cause)
    _add(session, row)
    return str(row.event_id)


def cancel(
    session: "Session | AsyncSession", name: str, *, key: str | None = None, timeout: Duration | None = None
) -> None:
    """If the session's transaction commits, withdraw the timer with this name under `key`, or else under every key."""
    _add(session, rows.cancel_row(name, key))


def _add(session: "Session | AsyncSession", row: rows.NewRow) -> None:
    if isinstance(session, str) or not hasattr(session, "add"):
        raise TypeError(f"the first argument must be a Session or an AsyncSession, not {type(session).__name__}")
    session.add(OutboxRow(**row._asdict()))


class Relay(OutboxRelay):
    """Publishes the outbox of an engine's database, as this client id. Run it with `tardis worker` or `async with`.

    `url`, `token` and `ca_file` are those of `Client`. Several relays may run, and one sends at a time.
    """

    def __init__(
        self,
        engine: "Engine | AsyncEngine",
        client_id: str,
        *,
        url: Urls = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(getattr(engine, "sync_engine", engine), Engine):
            raise TypeError(f"a relay takes an Engine or an AsyncEngine, not {type(engine).__name__}")
        super().__init__(partial(_execute, engine), client_id, url=url, token=token, ca_file=ca_file)


async def _execute(
    engine: "Engine | AsyncEngine", statement: str, values: Mapping[str, Any]
) -> Sequence[Sequence[Any]]:
    def on(connection: Connection) -> Sequence[Sequence[Any]]:
        # One round trip, and no open transaction that a frozen relay could leave behind.
        with connection.execution_options(isolation_level="AUTOCOMMIT").begin():
            result = connection.execute(text(_in_schema(connection, statement)), values)
            return result.all() if result.returns_rows else []

    def blocking(engine: Engine) -> Sequence[Sequence[Any]]:
        with engine.connect() as connection:
            return on(connection)

    if isinstance(engine, Engine):
        return await asyncio.to_thread(blocking, engine)
    async with engine.connect() as connection:
        return await connection.run_sync(on)


def _in_schema(connection: Connection, statement: str) -> str:
    """Apply the engine's `schema_translate_map`, which SQLAlchemy does for a session's rows but not for plain SQL."""
    schema = connection.schema_for_object(metadata.tables[OutboxRow.__tablename__])
    prefix = f"{connection.dialect.identifier_preparer.quote_schema(schema)}." if schema else ""
    return re.sub(r"\btardis_", lambda name: prefix + name[0], statement)
