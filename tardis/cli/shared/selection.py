"""What the commands that list events or act on them share: filters, pages, and the question before destroying."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable, Sequence
from typing import Any, NamedTuple

import click

from tardis.cli.api import jobs, remote
from tardis.cli.api.routers import RouterList
from tardis.cli.options import Duration
from tardis.cli.output.tables import cell, moment, new_table, terminal
from tardis.cli.output.text import print_json, say
from tardis_client._program.text import printable
from tardis_client.protocol import check_name, check_pattern

PAGE = 1000

Event = dict[str, Any]
Command = Callable[..., None]

limit_option = click.option(
    "--limit", metavar="N", type=click.IntRange(min=1), help="At most this many.  [default: 100; all with --json]"
)


class Column(NamedTuple):
    """A column of a table of events: its heading, and how to get its text from an event."""

    name: str
    text: Callable[[Event], str]
    style: str = ""


class ActionWording(NamedTuple):
    """The words for an action on events. Each but `help` is followed by a number of events."""

    help: str
    doing: str
    done: str
    would: str
    asks: str | None = None
    """The verb with which it asks first, if it cannot be undone."""


_COLUMNS = [
    Column("event id", lambda event: event["id"] or f"(damaged, seq {event['seq']})", "bold"),
    Column("type", lambda event: event["type"] or ""),
    Column("key", lambda event: event["key"] or "-"),
    Column("published", lambda event: moment(event["published_at"]) if event["published_at"] else "-"),
]


def filter_options(*more: Callable[[Command], Command]) -> Callable[[Command], Command]:
    options = [
        click.option("--event", "ids", metavar="ID", multiple=True, help="Only this event. May be repeated."),
        click.option("--type", metavar="TYPE", help="Only this type, which may hold `*`."),
        click.option("--key", metavar="KEY", help="Only this key."),
        click.option("--older-than", type=Duration(), help="Only those published at least this long ago."),
        *more,
    ]

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def read_filter(ids: tuple[str, ...], **given: Any) -> dict[str, Any]:
    """Check the filter options, and return those that were given.

    An empty text, as an unset shell variable gives, is refused: it must never mean "all of them".
    """
    wanted = {name: value for name, value in given.items() if value is not None and value is not False}
    if "type" in wanted:
        check_pattern(wanted["type"])
    if "key" in wanted:
        check_name("key", wanted["key"])
    return wanted | ({"ids": [check_name("event id", event_id) for event_id in ids]} if ids else {})


def list_events(
    path: tuple[str, ...],
    wanted: dict[str, Any],
    columns: Sequence[Column],
    if_none: str,
    *,
    limit: int | None,
    as_json: bool,
    url: str | None,
) -> None:
    query = [("id", event_id) for event_id in wanted.get("ids", ())]
    query += [(name, str(value)) for name, value in wanted.items() if name != "ids"]
    query += [] if as_json else [("preview", "0")]
    limit = limit or (None if as_json else 100)

    async def gather(router: remote.RemoteRouter) -> list[Event]:
        """One more than the limit, to tell whether there are more. With no limit, each is printed as it comes."""
        found = []
        async for event in _events(router, path, query, PAGE if limit is None else min(limit + 1, PAGE)):
            if limit is None:
                print_json(event | routers.label(router.url))
                continue
            found.append(event | routers.label(router.url))
            if len(found) > limit:
                break
        return found

    with RouterList(url) as routers:
        found = asyncio.run(routers.each(gather)).values()
        rows = list(heapq.merge(*found, key=lambda event: event["published_at"] or ""))
        if as_json:
            for event in rows[:limit]:
                print_json(event)
        elif rows:
            _show(rows[:limit], [*_COLUMNS, *columns, *[Column("router", lambda e: e["router"])] * routers.is_list])
        else:
            say(f"{if_none}{' that match' if wanted else ''}.")
        if limit and len(rows) > limit:
            say(f"There are more than these {limit:,}; raise --limit, or narrow the filter.")


def act(
    path: tuple[str, ...],
    wanted: dict[str, Any],
    action: ActionWording,
    events: Callable[[int], str],
    *,
    dry_run: bool,
    yes: bool,
    as_json: bool,
    url: str | None,
) -> None:
    """Do an action to the matching events, asking first if it destroys them. `events` words a count."""

    def describe(counted: dict[str, Any]) -> str | None:
        running = counted.get("in_flight")
        held = f", of which {running:,} in flight will hold their keys until their nodes are done" if running else ""
        return f"{action.asks} {events(counted['count'])} for good{held}" if counted["count"] else None

    with RouterList(url) as routers:
        if action.asks and not (yes or dry_run):
            results = jobs.run_if_confirmed(routers, path, wanted, action.doing, describe)
        else:
            results = jobs.run(routers, path, wanted | {"dry_run": dry_run}, "Counting" if dry_run else action.doing)
        count = jobs.total(results)["count"]
        if as_json:
            print_json({"count": count, "dry_run": dry_run})
        else:
            click.echo(printable(f"{action.would if dry_run else action.done} {events(count)}."))


async def _events(
    router: remote.RemoteRouter, path: tuple[str, ...], query: remote.Query, size: int
) -> AsyncIterator[Event]:
    cursor = 0
    while cursor is not None:
        page = await router.get(*path, query=[*query, ("limit", str(size)), ("cursor", str(cursor))])
        for event in page["events"]:
            yield event
        cursor = page["next"]


def _show(events: list[Event], columns: list[Column]) -> None:
    table = new_table(*(column.name for column in columns))
    for event in events:
        table.add_row(*(cell(column.text(event), column.style) for column in columns))
    terminal().print(table)
