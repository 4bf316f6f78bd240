"""`tardis replay`, `pause`, `resume` and `remove`: what an operator does to a client id as a whole."""

import asyncio
from typing import Any

import click

from tardis.cli.api import jobs
from tardis.cli.api.routers import RouterList
from tardis.cli.options import (
    PastTime,
    ask_option,
    client_id_option,
    dry_run_option,
    json_option,
    url_option,
    yes_option,
)
from tardis.cli.output.text import print_result, say
from tardis.words import some
from tardis_client.protocol import check_client_id, check_pattern

any_types = click.argument("types", metavar="[TYPE]...", nargs=-1)


@click.command()
@client_id_option
@any_types
@click.option("--since", type=PastTime(), required=True, help='A time with its zone, an age like "2h", or "earliest".')
@click.option("--until", type=PastTime(), help="The same.  [default: now]")
@dry_run_option
@ask_option
@json_option
@url_option
def replay(
    client_id: str,
    types: tuple[str, ...],
    since: str,
    until: str | None,
    dry_run: bool,
    ask: bool,
    as_json: bool,
    url: str | None,
) -> None:
    """Give a client id past events again.

    It gets the retained events that it subscribes to, or only those of the TYPEs. No other id gets them.
    It counts them first. From then on, the router goes on with the replay if this command is interrupted.
    """
    path, body = _path(client_id, "replay"), {"types": _patterns(types), "since": since, "until": until}

    def describe(counted: dict[str, Any]) -> str | None:
        if counted["discarded"]:
            say(f"The replay includes {some(counted['discarded'], 'event')} that had been discarded.")
        return f"replay {some(counted['count'], 'event')} to {client_id!r}" if ask and counted["count"] else None

    with RouterList(url) as routers:
        if dry_run:
            describe(result := jobs.total(jobs.run(routers, path, body | {"dry_run": True}, "Counting")))
        else:
            result = jobs.total(jobs.run_if_confirmed(routers, path, body, "Replaying", describe))
        words = f"{'Would replay' if dry_run else 'Replayed'} {some(result['count'], 'event')} to {client_id!r}."
        print_result(result, words, as_json)
        if result["expired"]:
            say(f"Passed over {some(result['expired'], 'event')} that had expired.")
        if result["history_from"]:
            say(f"History reaches back only to {result['history_from']}.")


@click.command()
@client_id_option
@any_types
@json_option
@url_option
def pause(client_id: str, types: tuple[str, ...], as_json: bool, url: str | None) -> None:
    """Stop delivering to a client id, or only some types.

    Its events go on collecting, and those in flight finish.
    """
    _change_pause("pause", client_id, {"types": _patterns(types)}, as_json, url)


@click.command()
@client_id_option
@any_types
@click.option("--exact", is_flag=True, help="End only the pauses of these very patterns, not those that they cover.")
@json_option
@url_option
def resume(client_id: str, types: tuple[str, ...], exact: bool, as_json: bool, url: str | None) -> None:
    """End a client id's pauses, or those of some types."""
    _change_pause("resume", client_id, {"types": _patterns(types), "exact": exact}, as_json, url)


def _change_pause(change: str, client_id: str, body: dict[str, Any], as_json: bool, url: str | None) -> None:
    path = _path(client_id, change)
    with RouterList(url) as routers:
        results = asyncio.run(routers.each(lambda router: router.post(*path, body=body)))
        paused = sorted({pattern for result in results.values() for pattern in result["paused"]})
        some_types = f"paused for {', '.join(map(repr, paused))}"
        state = "not paused" if not paused else "paused" if "*" in paused else some_types
        print_result({"paused": paused}, f"{client_id!r} is {state}.", as_json)
        for pattern in body["types"]:
            if all(pattern in result.get("unmatched", ()) for result in results.values()):
                say(f"{pattern!r} matches no subscription of {client_id!r}, and no type that it has received.")
        resumed = {pattern for result in results.values() for pattern in result.get("resumed", ())}
        if covered := sorted(resumed.difference(body["types"])):
            say(f"This ended the pauses of {', '.join(map(repr, covered))}.")


@click.command()
@client_id_option
@dry_run_option
@yes_option
@json_option
@url_option
def remove(client_id: str, dry_run: bool, yes: bool, as_json: bool, url: str | None) -> None:
    """Remove a client id, with its subscriptions and events.

    It says how many events that discards, and asks. Stop the id's nodes first.
    """
    path = _path(client_id, "remove")

    def describe(counted: dict[str, Any]) -> str:
        return f"remove {client_id!r} and discard {_held(counted)}"

    with RouterList(url) as routers:
        if dry_run:
            results = jobs.run(routers, path, {"dry_run": True}, "Counting")
        elif yes:
            results = jobs.run(routers, path, {"discard": True}, "Discarding")
        else:
            way_out = "If events keep arriving, --yes discards all that it has by then."
            results = jobs.run_if_confirmed(routers, path, {}, "Discarding", describe, way_out)
        words = f"Would remove {client_id!r} and discard" if dry_run else f"Removed {client_id!r} and discarded"
        print_result(jobs.total(results), f"{words} {_held(jobs.total(results))}.", as_json)


def _held(result: dict[str, Any]) -> str:
    events = f"{some(result['pending'], 'pending event')} and {some(result['dead'], 'dead letter')}"
    return f"{events}, and the state of {some(result['states'], 'key')}" if result["states"] else events


def _path(client_id: str, action: str) -> tuple[str, ...]:
    return "clients", check_client_id(client_id), action


def _patterns(types: tuple[str, ...]) -> list[str]:
    return list(map(check_pattern, types)) or ["*"]
