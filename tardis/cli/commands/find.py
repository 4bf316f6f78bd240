"""`tardis find`."""

import asyncio
from typing import Any, NamedTuple

import click
from rich.text import Text

from tardis.cli.api.remote import RemoteRouter
from tardis.cli.api.routers import RouterList
from tardis.cli.options import PastTime, json_option, url_option
from tardis.cli.output.tables import cell, moment, new_table, terminal
from tardis.cli.output.text import print_json, say
from tardis.cli.shared.engine import all_option, hidden_note, is_engine
from tardis_client.protocol import check_name

MAX_PAGE = 1000
SEQS_AT_ONCE = 200


class Found(NamedTuple):
    """What one router has found. `history_from` is where history begins, if that left some out."""

    events: list[Any]
    hidden: int
    history_from: str | None


@click.command()
@click.argument("text")
@click.option("--type", metavar="TYPE", help="Only this type, which may hold `*`.")
@click.option("--since", type=PastTime(), help='Only those published since: a time with its zone, or an age like "2h".')
@click.option("--until", type=PastTime(), help="Only those published before this time or age.")
@click.option("--limit", metavar="N", type=click.IntRange(1, 100_000), default=50, help="At most.  [default: 50]")
@all_option
@json_option
@url_option
def find(text: str, limit: int, show_all: bool, as_json: bool, url: str | None, **filters: str | None) -> None:
    """List the events that have a text in their id, key, type, headers or payload, newest first.

    `tardis story` then shows what became of one.
    """
    query = {"text": check_name("the text", text.strip())} | {name: each for name, each in filters.items() if each}
    query |= {} if as_json else {"preview": "0"}
    hides = not (show_all or as_json or is_engine(query["text"]) or is_engine(query.get("type")))
    with RouterList(url) as routers:
        answers = asyncio.run(routers.each(lambda router: _search(router, query, limit + 1, hides=hides)))
        events = [event | routers.label(at) for at, found in answers.items() for event in found.events]
        events.sort(key=lambda event: (event["published_at"], event["seq"]), reverse=True)
        for event in events[:limit] if as_json else ():
            print_json(event)
        if events and not as_json:
            _show(events[:limit], with_router=routers.is_list)
        if hidden := sum(found.hidden for found in answers.values()):
            say(hidden_note(hidden, "event"))
        elif not events:
            say(f"No pending or retained event has {text!r} in it.")
        if len(events) > limit:
            say(f"These are the newest {limit:,}; raise --limit for more.")
        elif horizon := max(filter(None, (found.history_from for found in answers.values())), default=None):
            say(f"Finished events from before {moment(horizon)} are gone, and were not searched.")


async def _search(router: RemoteRouter, query: dict[str, str], most: int, *, hides: bool) -> Found:
    """Up to so many events. With `hides`, the flow engine's are only counted, unless something is wrong with them."""
    events: list[Any] = []
    paging: dict[str, str] = {}
    hidden = 0
    while True:
        paging["limit"] = str(MAX_PAGE if hidden else min(MAX_PAGE, most - len(events)))
        page = await router.get("events", query=[*query.items(), *paging.items()])
        quiet = await _quiet(router, page["events"], query["text"]) if hides else set()
        for event in page["events"]:
            if len(events) == most:
                break
            if event["seq"] in quiet:
                hidden += 1
            else:
                events.append(event)
        if page["next"] is None or len(events) == most:
            return Found(events, hidden, page["history_from"])
        paging["cursor"] = str(page["next"])


async def _quiet(router: RemoteRouter, events: list[Any], text: str) -> set[int]:
    """The seqs of the engine's events, but for one that the text names, and those that are dead or failing."""
    own = [event for event in events if is_engine(event["type"]) and text not in (event["id"], str(event["seq"]))]
    quiet = {event["seq"] for event in own}
    for client in (await router.get("status"))["clients"] if own else ():
        seqs = [("seq", str(event["seq"])) for event in own if client["id"] in event["subscribers"]]
        for count, listing, narrowing in (("dead", "dead", []), ("failing", "pending", [("failing", "true")])):
            for start in range(0, len(seqs) if client[count] else 0, SEQS_AT_ONCE):
                which = [*seqs[start : start + SEQS_AT_ONCE], ("limit", str(SEQS_AT_ONCE)), ("preview", "0")]
                page = await router.get("clients", client["id"], listing, query=[*which, *narrowing])
                quiet -= {event["seq"] for event in page["events"]}
    return quiet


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
