"""Publishing with a transaction: an outbox table, and the relay that empties it.

Run the relay with `python outbox.py shop.db`.
"""

import json
import logging
import sqlite3
import sys
import time
import uuid
from contextlib import suppress

from tardis_client import CannotConnect, SyncClient, TardisError

log = logging.getLogger("outbox")

IDLE_WAIT = 0.2
TROUBLE_WAIT = 1.0
HOPELESS = ("invalid", "too_large", "forbidden", "id_conflict")

# The event's id is a UUID and not the position: ids are shared by all publishers, and positions get used again.
SCHEMA = """
create table if not exists outbox (
    position integer primary key,
    id text not null unique,
    type text not null,
    payload text not null,
    key text,
    error text
)
"""


def connect(path: str) -> sqlite3.Connection:
    database = sqlite3.connect(path, timeout=60)
    database.execute("pragma journal_mode = wal")
    database.execute(SCHEMA)
    return database


def add(database: sqlite3.Connection, event_type: str, payload: object, key: str | None = None) -> None:
    """Call it inside the transaction that makes the change. The event is published only if that commits."""
    row = (str(uuid.uuid4()), event_type, json.dumps(payload, allow_nan=False), key)
    database.execute("insert into outbox (id, type, payload, key) values (?, ?, ?, ?)", row)


def relay_next(database: sqlite3.Connection, client: SyncClient) -> bool:
    """Publish the oldest row, then delete it. Returns whether there was one."""
    rows = database.execute("select id, type, payload, key from outbox where error is null order by position limit 1")
    for event_id, event_type, payload, key in rows.fetchall():
        try:
            client.publish(event_type, payload, id=event_id, key=key)
        except TardisError as error:
            if error.code not in HOPELESS or isinstance(error, CannotConnect):
                raise
            log.error("event %s stays in the outbox: %s", event_id, error)
            with database:
                database.execute("update outbox set error = ? where id = ?", (str(error), event_id))
        else:
            # After a crash here the row is published again, and the router knows it by its id.
            with database:
                database.execute("delete from outbox where id = ?", (event_id,))
        return True
    return False


def relay(database: sqlite3.Connection, client: SyncClient) -> None:
    while True:
        try:
            if not relay_next(database, client):
                time.sleep(IDLE_WAIT)
        except CannotConnect as error:
            sys.exit(str(error))
        except TardisError as error:
            log.warning("%s; trying again", error)
            time.sleep(TROUBLE_WAIT)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python outbox.py DATABASE")
    logging.basicConfig(level=logging.INFO)
    with suppress(KeyboardInterrupt):
        relay(connect(sys.argv[1]), SyncClient("shop"))
