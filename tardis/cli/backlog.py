"""`tardis pending` and `tardis dead`: looking at a client id's unfinished events, and acting on them."""

import asyncio
import heapq
from collections.abc import AsyncIterator, Callable
from typing import Any, NamedTuple, get_args

import click
from rich.text import Text

from tardis.cli import jobs, remote
from tardis.cli.options import Duration, client_id_option, dry_run_option, json_option, url_option, yes_option
from tardis.cli.output import print_json, printable, say, some
from tardis.cli.routers import Routers
from tardis.cli.tables import cell, last_line, moment, new_table, terminal
from tardis.core.actions import State
from tardis_client.protocol import check_client_id, check_name, check_pattern

PAGE = 1000
PENDING_STATES = [state for state in get_args(State) if state != "dead"]
NOUNS = {"pending": "pending event", "dead": "dead letter"}


class Action(NamedTuple):
    help: str
    doing: str
    done: str
    would: str


@click.group()
def pending() -> None:
    """List or act on the events that a client id has not acked."""


@click.group()
def dead() -> None:
    """List, resend or discard a client id's dead letters."""


def _filter_options(kind: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    options = [
        client_id_option,
        click.option("--event", "ids", metavar="ID", multiple=True, help="Only this event. May be repeated."),
        click.option("--type", metavar="TYPE", help="Only this type, which may hold `*`."),
        click.option("--key", metavar="KEY", help="Only this key."),
        click.option("--older-than", type=Duration(), help="Only those published at least this long ago."),
        click.option("--failing", is_flag=True, help="Only those with a failed attempt."),
    ]
    if kind == "pending":
        options.append(click.option("--state", type=click.Choice(PENDING_STATES), help="Only those in this state."))

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _filter(ids: tuple[str, ...], **given: Any) -> dict[str, Any]:
    """An empty text, as an unset shell variable gives, is refused: it must never mean "all of them"."""
    wanted = {name: value for name, value in given.items() if value is not None and value is not False}
    if "type" in wanted:
        check_pattern(wanted["type"])
    if "key" in wanted:
        check_name("key", wanted["key"])
    return wanted | ({"ids": [check_name("event id", event_id) for event_id in ids]} if ids else {})


def _add_list(group: click.Group) -> None:
    kind = str(group.name)

    @group.command("list", help=f"List {NOUNS[kind]}s, oldest first. `tardis trace` shows one in full.")
    @_filter_options(kind)
    @click.option(
        "--limit", metavar="N", type=click.IntRange(min=1), help="At most this many.  [default: 100; all with --json]"
    )
    @json_option
    @url_option
    def command(client_id: str, limit: int | None, as_json: bool, url: str | None, **given: Any) -> None:
        path, wanted = ("clients", check_client_id(client_id), kind), _filter(**given)
        query = [("id", event_id) for event_id in wanted.pop("ids", ())]
        query += [(name, str(value)) for name, value in wanted.items()] + ([] if as_json else [("preview", "0")])
        limit = limit or (None if as_json else 100)

        async def gather(router: remote.Remote) -> list[dict[str, Any]]:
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

        with Routers(url) as routers:
            found = asyncio.run(routers.each(gather)).values()
            rows = list(heapq.merge(*found, key=lambda event: event["published_at"] or ""))
            if as_json:
                for event in rows[:limit]:
                    print_json(event)
            elif rows:
                _show(rows[:limit], routers.is_list)
            else:
                say(f"{client_id!r} has no {NOUNS[kind]}s{' that match' if any(given.values()) else ''}.")
            if limit and len(rows) > limit:
                say(f"There are more than these {limit:,}; raise --limit, or narrow the filter.")


async def _events(
    router: remote.Remote, path: tuple[str, ...], query: remote.Query, size: int
) -> AsyncIterator[dict[str, Any]]:
    cursor = 0
    while cursor is not None:
        page = await router.get(*path, query=[*query, ("limit", str(size)), ("cursor", str(cursor))])
        for event in page["events"]:
            yield event
        cursor = page["next"]


def _show(events: list[dict[str, Any]], with_router: bool) -> None:
    table = new_table(
        "event id", "type", "key", "published", "state", "attempts", "last error", *["router"] * with_router
    )
    for event in events:
        table.add_row(
            cell(event["id"] or f"(damaged, seq {event['seq']})", "bold"),
            cell(event["type"] or ""),
            cell(event["key"] or "-"),
            cell(moment(event["published_at"]) if event["published_at"] else "-"),
            cell(event["state"]),
            Text(f"{event['attempts']:,}"),
            cell(last_line(event["error"] or ""), "red"),
            *([cell(event["router"])] if with_router else []),
        )
    terminal().print(table)


def _add_action(group: click.Group, name: str, action: Action) -> None:
    kind, destroys = str(group.name), name == "discard"

    @group.command(name, help=f"{action.help}\n\nWith no filter, it acts on all of them.")
    @_filter_options(kind)
    @dry_run_option
    @json_option
    @url_option
    def command(client_id: str, dry_run: bool, as_json: bool, url: str | None, yes: bool = False, **given: Any) -> None:
        path, wanted = ("clients", check_client_id(client_id), kind, name), _filter(**given)

        def events(count: int) -> str:
            return f"{some(count, NOUNS[kind])} of {client_id!r}"

        asks = destroys and not (yes or dry_run)
        counts = dry_run or asks
        with Routers(url) as routers:
            results = jobs.run(routers, path, wanted | {"dry_run": counts}, "Counting" if counts else action.doing)
            if asks and (count := jobs.total(results)["count"]):
                jobs.confirm(f"discard {events(count)} for good")
                # Events that were published while the person made up their mind are not part of the answer.
                counted = {router: {"last_seq": result["last_seq"]} for router, result in results.items()}
                results = jobs.run(routers, path, wanted, action.doing, counted)
            count = jobs.total(results)["count"]
            if as_json:
                print_json({"count": count, "dry_run": dry_run})
            else:
                click.echo(printable(f"{action.would if dry_run else action.done} {events(count)}."))

    if destroys:
        yes_option(command)


_RETRY = "End the back-off of failed events now. A delayed event is sent early only by --event or --state delayed."
_BURY = "Make pending events dead letters, which frees their keys."

_add_list(pending)
_add_action(pending, "retry", Action(_RETRY, "Retrying", "Retried", "Would retry"))
_add_action(pending, "dead", Action(_BURY, "Setting aside", "Made dead letters of", "Would make dead letters of"))
_add_action(pending, "discard", Action("Drop pending events for good.", "Discarding", "Discarded", "Would discard"))
_add_list(dead)
_add_action(dead, "resend", Action("Send dead letters again, to this id alone.", "Resending", "Resent", "Would resend"))
_add_action(dead, "discard", Action("Drop dead letters for good.", "Discarding", "Discarded", "Would discard"))
