"""`tardis find`."""

import asyncio
from typing import Any

import click
from rich.text import Text

from tardis.cli.api.remote import RemoteRouter
from tardis.cli.api.routers import RouterList
from tardis.cli.options import PastTime, json_option, url_option
from tardis.cli.output.tables import cell, moment, new_table, terminal
from tardis.cli.output.text import print_json, say
from tardis_client.protocol import check_name

MAX_PAGE = 1000


@click.command()
@click.argument("text")
@click.option("--type", metavar="TYPE", help="Only this type, which may hold `*`.")
@click.option("--since", type=PastTime(), help='Only those published since: a time with its zone, or an age like "2h".')
@click.option("--until", type=PastTime(), help="Only those published before this time or age.")
@click.option("--limit", metavar="N", type=click.IntRange(1, 100_000), default=50, help="At most.  [default: 50]")
@json_option
@url_option
def find(text: str, limit: int, as_json: bool, url: str | None, **filters: str | None) -> None:
    """List the events that have a text in their id, key, type, headers or payload, newest first.

    `tardis story` then shows what became of one.
    """
    query = {"text": check_name("the text", text.strip())} | {name: each for name, each in filters.items() if each}
    query |= {} if as_json else {"preview": "0"}
    with RouterList(url) as routers:
        answers = asyncio.run(routers.each(lambda router: _search(router, query, limit + 1)))
        events = [event | routers.label(at) for at, (found, _) in answers.items() for event in found]
        events.sort(key=lambda event: (event["published_at"], event["seq"]), reverse=True)
        for event in events[:limit] if as_json else ():
            print_json(event)
        if not events:
            say(f"No pending or retained event has {text!r} in it.")
        elif not as_json:
            _show(events[:limit], with_router=routers.is_list)
        if len(events) > limit:
            say(f"These are the newest {limit:,}; raise --limit for more.")
        elif horizon := max(filter(None, (history_from for _, history_from in answers.values())), default=None):
            say(f"Finished events from before {moment(horizon)} are gone, and were not searched.")


async def _search(router: RemoteRouter, query: dict[str, str], most: int) -> tuple[list[Any], str | None]:
    """Up to so many events, and where history begins if that left some out."""
    events: list[Any] = []
    paging: dict[str, str] = {}
    while True:
        paging["limit"] = str(min(MAX_PAGE, most - len(events)))
        page = await router.get("events", query=[*query.items(), *paging.items()])
        events += page["events"]
        if page["next"] is None or len(events) == most:
            return events, page["history_from"]
        paging["cursor"] = str(page["next"])


def _show(events: list[Any], *, with_router: bool) -> None:
    table = new_table("Published", "Id", "Seq", "Type", "Found in", *["Router"] * with_router)
    for event in events:
        match = event["match"]
        found = [
            cell(f"{match['field']}: ", "dim"),
            cell(match["before"]),
            cell(match["text"], "bold yellow"),
            cell(match["after"]),
        ]
        names = moment(event["published_at"]), event["id"], str(event["seq"]), event["type"]
        table.add_row(*map(cell, names), Text.assemble(*found), *[cell(event.get("router", ""))] * with_router)
    terminal().print(table)
