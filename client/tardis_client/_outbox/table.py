"""All the SQL of the relay."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import orjson

from tardis_client._outbox.rows import MAX_ERROR
from tardis_client.protocol import Frame

Execute = Callable[[str, Mapping[str, Any]], Awaitable[Sequence[Sequence[Any]]]]
"""Runs a statement with `:name` parameters in a transaction of its own, and gives its rows."""


class Row(NamedTuple):
    """A row of the outbox, without the event itself."""

    id: int
    event_type: str | None
    event_key: str | None
    timer: str | None
    size: int
    sent_at: float | None

    @property
    def is_cancel(self) -> bool:
        return self.event_type is None


class OutboxTable:
    """Reads and changes `tardis_outbox`.

    It keeps no position: a row with a lower id can commit later, so each read begins at the lowest that is there.
    """

    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    async def sendable(self, most: int) -> list[Row]:
        """The first rows, but for those that were refused and the events of their keys. A timer's name is as a key."""
        statement = f"""
            select {", ".join(Row._fields)} from tardis_outbox
            where error is null and (
                event_type is null or coalesce(event_key, timer, '') not in (
                    select coalesce(event_key, timer) from tardis_outbox
                    where error > '' and event_type is not null and coalesce(event_key, timer) is not null))
            order by id limit {most:d}"""
        return [Row(*row) for row in await self._execute(statement, {})]

    async def withdrawn_timers(self, last: int) -> list[int]:
        """The timers up to this row that a later row has replaced or cancelled before they were due.

        They must not be sent. After an outage they may be overdue, and would fire before the later row arrived.
        """
        statement = f"""
            select id from tardis_outbox earlier
            where id <= {last:d} and timer is not null and event_type is not null and (
                exists ({_LATER} and later.event_key = earlier.event_key)
                or exists ({_LATER} and later.event_key is null
                    and (later.event_type is null or earlier.event_key is null)))"""
        return [row_id for (row_id,) in await self._execute(statement, {})]

    async def mark(self, ids: Collection[int], now: float) -> None:
        """Note when these rows were first about to be sent. From then on, the router may have them."""
        statement = f"update tardis_outbox set sent_at = :now where id in ({_listed(ids)}) and sent_at is null"
        await self._execute(statement, {"now": now})

    async def events(self, ids: Collection[int]) -> dict[int, Frame]:
        statement = f"select id, event from tardis_outbox where id in ({_listed(ids)}) and event_type is not null"
        return {row_id: orjson.loads(event) for row_id, event in await self._execute(statement, {})}

    async def delete(self, ids: Collection[int]) -> None:
        if ids:
            await self._execute(f"delete from tardis_outbox where id in ({_listed(ids)})", {})

    async def set_aside(self, row_id: int, error: str, *, maybe_stored: bool) -> None:
        unmark = "" if maybe_stored else ", sent_at = null"
        statement = f"update tardis_outbox set error = :error{unmark} where id = {row_id:d}"
        await self._execute(statement, {"error": error[:MAX_ERROR]})

    async def count_set_aside(self) -> int:
        ((count,),) = await self._execute("select count(*) from tardis_outbox where error > ''", {})
        return int(count)


class LeaseTable:
    """Reads and changes the one row of `tardis_relay`, which names the relay that may send."""

    def __init__(self, execute: Execute) -> None:
        self._execute = execute

    async def holder(self) -> str:
        """The name in the row, which is empty if no relay sends."""
        if rows := await self._execute("select holder from tardis_relay where id = 1", {}):
            return str(rows[0][0])
        await self._execute("insert into tardis_relay (id, holder) values (1, '') on conflict do nothing", {})
        return await self.holder()

    async def replace(self, old: str, new: str) -> None:
        """Put in a new name, unless the old one is no longer there."""
        statement = "update tardis_relay set holder = :new where id = 1 and holder = :old"
        await self._execute(statement, {"old": old, "new": new})


_LATER = """
    select 1 from tardis_outbox later
    where later.timer = earlier.timer and later.id > earlier.id and later.written_at < earlier.due_at"""


def _listed(ids: Iterable[int]) -> str:
    return ", ".join(f"{row_id:d}" for row_id in ids)
