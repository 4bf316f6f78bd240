"""One connection to the database, which gives a sure answer in bounded time or is never used again."""

import errno
import os
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors

from tardis.errors import CannotStart
from tardis.store.interface import JournalLost
from tardis.store.postgres.address import Address

OLDEST_SERVER = 14

Row = tuple[Any, ...]

# A database or a role may have other defaults for any of these.
_SETTINGS = {
    "synchronous_commit": "on",
    "client_min_messages": "warning",
    "default_transaction_isolation": "read committed",
    "statement_timeout": "0",
    "transaction_timeout": "0",
    "idle_session_timeout": "0",
    "idle_in_transaction_session_timeout": "1min",
    "lock_timeout": "0",
}
# Going through pg_settings leaves out those that this server's version lacks.
_SET = """
    select set_config(name, wanted, false)
    from pg_settings join unnest(%(names)s::text[], %(values)s::text[]) as given (name, wanted) using (name)
"""
# After these the statement is surely undone, and the connection is as good as before.
_UNDONE: dict[type[psycopg.Error], int] = {
    errors.DiskFull: errno.ENOSPC,
    errors.LockNotAvailable: errno.EBUSY,
    errors.DataCorrupted: errno.EIO,
    errors.IndexCorrupted: errno.EIO,
    errors.UndefinedTable: errno.ENOENT,
}


class Session:
    """It raises OSError for a statement that surely failed, and `JournalLost` for all else, then and from then on.

    One thread at a time runs statements. Any thread may `watch`, `sever` or `close`.
    """

    def __init__(self, address: Address, name: str, patience: float) -> None:
        self.fault: str | None = None
        self._patience = patience
        self._busy_since: float | None = None
        self._in_use = threading.Lock()
        try:
            options: dict[str, Any] = address.parameters | {"application_name": name, "client_encoding": "UTF8"}
            self._connection = psycopg.connect(autocommit=True, **options)
        except psycopg.Error as error:
            raise JournalLost(_one_line(error)) from None
        # Our own descriptor: libpq may close its one, and the number be reused, while another thread severs.
        self._socket = socket.socket(fileno=os.dup(self._connection.fileno()))
        self._cursor = self._connection.cursor()
        self._connection.add_notice_handler(self._on_notice)
        self._address = address

    def set_up(self, **settings: str) -> None:
        """Apart from connecting, so that it can be watched like any statement."""
        if (version := self._connection.info.server_version // 10_000) < OLDEST_SERVER:
            raise CannotStart(f"{self._address.location} is PostgreSQL {version}; {OLDEST_SERVER} or later is needed")
        settings = _SETTINGS | {"search_path": f'"{self._address.schema}"'} | settings
        self.run(_SET, {"names": list(settings), "values": list(settings.values())})

    def run(self, statement: str, values: Mapping[str, Any] | None = None) -> list[Row]:
        """Without values it may be several statements, which travel as one message and are one transaction."""
        rows: list[Row] = []
        with self._in_use:
            self._busy_since = time.monotonic()
            try:
                if not self.fault:
                    self._cursor.execute(statement, values, binary=values is not None)
                    rows = self._cursor.fetchall() if self._cursor.rownumber is not None else []
            except psycopg.Error as error:
                if type(error) in _UNDONE:
                    raise OSError(_UNDONE[type(error)], f"PostgreSQL says: {_one_line(error)}") from None
                self.sever(_one_line(error))
                raise JournalLost(str(self.fault)) from error
            finally:
                self._busy_since = None
        if self.fault:
            raise JournalLost(self.fault)
        return rows

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("begin")
        try:
            yield
        except BaseException:
            with suppress(JournalLost):
                self.run("rollback")
            raise
        self.run("commit")

    def watch(self) -> None:
        """TCP's own timeouts do not notice a server that has hung, or a proxy that passes nothing on."""
        since = self._busy_since
        if since is not None and time.monotonic() - since > self._patience:
            self.sever(f"no answer within {self._patience:g} s from the database, or from its synchronous standby")

    def sever(self, cause: str) -> None:
        """A statement that waits for its answer ends at once."""
        self.fault = self.fault or cause
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.fault = self.fault or "the connection was closed"
        if self._busy_since is not None:
            self.sever(self.fault)
        with self._in_use:
            self._connection.close()
            self._socket.close()

    def _on_notice(self, notice: errors.Diagnostic) -> None:
        """Such a commit reports success. The warning's text depends on the server's language; its source does not."""
        if notice.source_function == "SyncRepWaitForLSN":
            self.sever("a commit's wait for the synchronous standby was cancelled, so it may not be replicated")


def _one_line(error: psycopg.Error) -> str:
    parts = [error.diag.message_primary or str(error), error.diag.message_hint or ""]
    return " ".join(" ".join(parts).split())
