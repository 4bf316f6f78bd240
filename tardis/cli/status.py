"""`tardis status`."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import aclosing, nullcontext
from typing import Any

import click
from rich.console import Group, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from tardis.cli.merged_status import merged
from tardis.cli.options import json_option, url_option
from tardis.cli.output import print_json, say
from tardis.cli.routers import Routers
from tardis.cli.signals import until_stopped
from tardis.cli.stdout import Stdout
from tardis.cli.tables import cell, moment, new_table, terminal
from tardis_client.protocol import show_shard
from tardis_client.shards import number_in

COUNTS = ("nodes", "published", "delivered", "acked", "pending", "in_flight", "dead")
SHOWN_SUBSCRIPTIONS = 10
URGENT = ("storage", "dead", "blocked_key", "numbering")
LOST = "Lost the router; trying again."
ROUTER_COUNTS = ("nodes", "published", "pending", "in_flight", "dead")


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@json_option
@url_option
def status(watch: bool, as_json: bool, url: str | None) -> None:
    """Show each client id's counts, and what needs attention."""
    if watch:
        asyncio.run(until_stopped(_watch(url, as_json), Stdout().reader_left))
        return
    with Routers(url) as routers:
        (print_json if as_json else show)(asyncio.run(fetch(routers)))


async def fetch(routers: Routers) -> dict[str, Any]:
    return merged(routers.urls, await routers.each(lambda router: router.get("status")))


def show(report: dict[str, Any]) -> None:
    terminal().print(Group(*_parts(report)))


async def _watch(url: str | None, as_json: bool) -> None:
    """A terminal is redrawn in place. A pipe gets each new report after the last."""
    console, redraws = terminal(), sys.stdout.isatty() and not as_json
    routers, latest = Routers(url), dict[str, Any]()
    async with aclosing(routers.follow("status", "stream")) as reports:
        with Live(console=console, auto_refresh=False) if redraws else nullcontext() as live:
            async for source, news in reports:
                latest[source] = news
                if len(latest) < len(routers.urls):
                    continue
                answering = {url: latest[url] for url in routers.urls if latest[url]}
                report = merged(routers.urls, answering) if answering else None
                if live:
                    # More rows than the screen has would take longer to lay out than the next report to come.
                    parts = _parts(report, console.height) if report else [Text(LOST, "bold red")]
                    live.update(Group(*parts), refresh=True)
                elif report is None:
                    say(LOST)
                elif as_json:
                    print_json(report)
                else:
                    console.print(Group(*_parts(report), Text()))


def _parts(report: dict[str, Any], most: int | None = None) -> Iterator[RenderableType]:
    """With `most`, what needs attention comes first, since the end may not fit on the screen."""
    clients, notes = report["clients"][:most], list(_notes(report))
    table = _table(clients) if clients else Text("No client ids yet. Try: tardis publish greeting hello")
    gap = [Text()] if notes else []
    if "routers" in report:
        yield from (_routers(report["routers"]), Text())
    yield from [*notes[: most // 2], *gap, table] if most else [table, *gap, *notes]


def _notes(report: dict[str, Any]) -> Iterator[Text]:
    if report["attention"]:
        yield Text("Needs attention", "bold")
    for item in report["attention"]:
        subject = item.get("client") or item.get("type")
        yield cell(
            f"  {f'{subject}: ' if subject else ''}{item['message']}{_where(item)}",
            "red" if item["kind"] in URGENT else "yellow",
        )
    if report["attention_more"]:
        yield Text(f"  and {report['attention_more']:,} more", "dim")
    for repair in report["repairs"]:
        yield cell(
            f"Repair at {moment(repair['time'])}: {repair['message']}{_where(repair)}",
            "red" if repair["lost"] else "yellow",
        )


def _where(item: dict[str, Any]) -> str:
    return f" (at {item['router']})" if "router" in item else ""


def _routers(routers: list[dict[str, Any]]) -> Table:
    table = new_table("router", "")
    for name in ROUTER_COUNTS:
        table.add_column(name.replace("_", " "), justify="right", no_wrap=True)
    for router in routers:
        if report := router["status"]:
            counts = [Text(f"{report['totals'][name]:,}") for name in ROUTER_COUNTS]
            table.add_row(cell(router["url"], "bold"), cell(show_shard(number_in(report))), *counts)
        else:
            table.add_row(cell(router["url"], "bold"), Text("no answer", "red"))
    return table


def _table(clients: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("client id", overflow="fold")
    for name in COUNTS:
        table.add_column(name.replace("_", " "), justify="right", no_wrap=True)
    for client in clients:
        counts = [Text(f"{client[name]:,}", "red" if name == "dead" and client[name] else "") for name in COUNTS]
        table.add_row(Text("\n").join([cell(client["id"], "bold"), *_subscriptions(client)]), *counts)
    return table


def _subscriptions(client: dict[str, Any]) -> list[Text]:
    lines = [
        cell(f"  {pattern} (no node)", "yellow") if pattern in client["undeclared"] else cell(f"  {pattern}", "dim")
        for pattern in client["subscriptions"][:SHOWN_SUBSCRIPTIONS]
    ]
    if more := len(client["subscriptions"]) - len(lines):
        lines.append(Text(f"  and {more:,} more", "dim"))
    return lines
