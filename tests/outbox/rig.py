"""Looking at an outbox, and at what has come of it."""

import json

from sqlalchemy import text


def sql(engine, statement):
    with engine.begin() as connection:
        result = connection.execute(text(statement))
        return result.all() if result.returns_rows else None


def rows_left(engine):
    return sql(engine, "select count(*) from tardis_outbox")[0][0]


def stored(router, pattern="*"):
    """Every event of these types that the router has stored, oldest first."""
    return list(map(json.loads, router.cli("export", "--type", pattern).stdout.splitlines()))


def payloads(router, pattern="*"):
    return [event["payload"] for event in stored(router, pattern)]
