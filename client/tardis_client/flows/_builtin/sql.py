"""`sql@1`, the built-in step that runs a query through any DB-API driver."""

import inspect
import itertools
import math
import threading
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import timedelta
from typing import Any

from tardis_client import Reject
from tardis_client._payloads.text import as_json
from tardis_client.flows._builtin.references import resolve
from tardis_client.flows._builtin.room import check_fits
from tardis_client.flows._values import Json
from tardis_client.flows.context import Context

MAX_ROWS = 10_000
_NOT_ASYNC = "sql@1 needs a DB-API connection, not an async one"

_turns: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)
"""A connection has one transaction, so the steps that share one take turns."""


def check(settings: Json, step: Json) -> None:
    if not isinstance(settings.get("query"), str):
        raise ValueError("props.query must be the statement's text; values go in props.params")
    if not isinstance(settings.get("params", []), list | dict):
        raise ValueError("props.params must be a list or a table")
    if len(step.get("uses", ())) != 1:
        raise ValueError("`uses` must name one resource: a connection, a pool, or a function that gives a connection")


def execute(context: Context) -> Json:
    """Run one SQL statement and commit, and give its "rows" and their "count"."""
    [(name, database)] = context.resources.items()
    params = [resolve(context, context.settings["params"])] if "params" in context.settings else []
    with _connection(name, database) as connection:
        if inspect.iscoroutinefunction(connection.commit):
            raise Reject(_NOT_ASYNC)
        try:
            result = _query(connection, context.settings["query"], params)
            try:
                check_fits(context, result)
            except ValueError as error:
                raise Reject(f"{error}; the statement is rolled back") from None
            connection.commit()
        except BaseException:
            connection.rollback()
            raise
    return result


@contextmanager
def _connection(name: str, database: Any) -> Iterator[Any]:
    """A connection from the resource, which afterwards goes back in the way that it came."""
    pool = getattr(database, "__self__", database)  # Either a pool, or one of its methods.
    if hasattr(database, "cursor"):
        with _turns[name]:
            yield database
    elif hasattr(pool, "putconn"):
        if inspect.iscoroutinefunction(pool.getconn):
            raise Reject(_NOT_ASYNC)
        connection = pool.getconn()
        try:
            yield connection
        finally:
            pool.putconn(connection)
    else:
        given = database()
        with closing(given) if hasattr(given, "cursor") else given as connection:
            yield connection


def _query(connection: Any, query: str, params: list[Any]) -> Json:
    with closing(connection.cursor()) as cursor:
        cursor.execute(query, *params)
        columns = _distinct([column[0] for column in cursor.description or ()])
        rows = cursor.fetchmany(MAX_ROWS + 1) if columns else []
        count = len(rows) if columns else cursor.rowcount
    if len(rows) > MAX_ROWS:
        raise Reject(f"the query gives more than {MAX_ROWS:,} rows; add a LIMIT")
    if rows and len(rows[0]) < len(columns):
        raise Reject("two columns have one name, and the driver's rows keep only one; name them with AS")
    named = [row if isinstance(row, dict) else dict(zip(columns, row, strict=True)) for row in rows]
    return {"rows": _as_json(named), "count": count}


def _distinct(columns: list[str]) -> list[str]:
    """The second column that is called `id` becomes `id_2`."""
    names: list[str] = []
    for column in columns:
        others = (f"{column}_{number}" for number in itertools.count(2))
        names.append(next(name for name in others if name not in columns + names) if column in names else column)
    return names


def _as_json(value: object) -> object:
    """Any value that a driver gives. What JSON has no form for becomes text."""
    match value:
        case dict():
            return {str(name): _as_json(inner) for name, inner in value.items()}
        case list() | tuple():
            return list(map(_as_json, value))
        case float() if not math.isfinite(value):
            return str(value)
        case None | str() | int() | float():
            return value
        case timedelta():
            return value.total_seconds()
        case bytes() | bytearray() | memoryview():
            return b64encode(value).decode()
    try:
        return as_json(value)
    except TypeError:
        return str(value)
