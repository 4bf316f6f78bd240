"""`tardis schedule`: listing, running and removing schedules."""

import asyncio
from typing import Any

import click

from tardis.cli.api.routers import RouterList
from tardis.cli.options import client_id_option, json_option, url_option
from tardis.cli.output.tables import cell, moment, new_table, terminal
from tardis.cli.output.text import print_json, say
from tardis.words import some
from tardis_client._program.text import printable
from tardis_client.protocol import check_client_id
from tardis_client.protocol.durations import show_duration
from tardis_client.protocol.schedules import tick_type

STYLES = {"acked": "green", "dead": "red", "backing_off": "red"}


@click.group()
def schedule() -> None:
    """List, run or remove schedules. A program declares them, with `cron` or `every`."""


@schedule.command("list")
@json_option
@url_option
def list_schedules(as_json: bool, url: str | None) -> None:
    """List the schedules, each with its last result and its next time."""
    with RouterList(url) as routers:
        answers = asyncio.run(routers.each(lambda router: router.get("schedules")))
        found = [each | routers.label(at) for at, answer in answers.items() for each in answer["schedules"]]
        found.sort(key=lambda each: (each["client"], each["name"]))
        if as_json:
            for each in found:
                print_json(each)
        elif found:
            _show(found)
        else:
            say("There are no schedules.")


@schedule.command()
@client_id_option
@click.argument("name")
@json_option
@url_option
def run(client_id: str, name: str, as_json: bool, url: str | None) -> None:
    """Publish a tick of a schedule now. Its next time stays as it is.

    If the last tick is unfinished, that one is tried at once instead.
    """
    path = _path(client_id, name, "run")
    with RouterList(url) as routers:
        tick, *_ = asyncio.run(routers.each(lambda router: router.post(*path, body={}))).values()
        if as_json:
            print_json(tick)
        else:
            words = "Published the tick" if tick["new"] else "Published no tick, since the last is unfinished:"
            click.echo(printable(f"{words} {tick['id']}"))


@schedule.command()
@client_id_option
@click.argument("name")
@url_option
def remove(client_id: str, name: str, url: str | None) -> None:
    """Remove a schedule, with its unfinished ticks. Stop the nodes that declare it first."""
    path = _path(client_id, name, "remove")
    with RouterList(url) as routers:
        answers = asyncio.run(routers.each(lambda router: router.post(*path, body={}))).values()
        discarded = some(sum(answer["discarded"] for answer in answers), "unfinished tick")
        click.echo(printable(f"Removed the schedule {name!r} of {client_id!r}, and discarded {discarded}."))


def _path(client_id: str, name: str, action: str) -> tuple[str, ...]:
    tick_type(check_client_id(client_id), name)
    return "clients", client_id, "schedules", name, action


def _show(schedules: list[dict[str, Any]]) -> None:
    table = new_table("client id", "name", "when", "last tick", "result", "next tick", "")
    for each in schedules:
        last = each["last"] or {}
        flags = {
            "no live node": not each["declared"],
            "waits for the last tick": each["overdue"],
            "the clock was set back": each["clock_set_back_at"],
        }
        table.add_row(
            cell(each["client"], "bold"),
            cell(each["name"], "bold"),
            cell(f"every {show_duration(each['every'])}" if each["every"] else f"{each['cron']} ({each['tz']})"),
            cell(moment(last["at"]) if last else "-"),
            cell(last.get("state", "-").replace("_", " "), STYLES.get(last.get("state", ""), "")),
            cell(moment(each["next_at"]) if each["next_at"] else "never"),
            cell("; ".join(flag for flag, is_set in flags.items() if is_set), "yellow"),
        )
    terminal().print(table)
