"""`tardis status`."""

import asyncio
import sys
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tardis.cli import remote
from tardis.cli.options import url_option
from tardis.cli.output import json_line, printable

COUNTS = ("nodes", "published", "delivered", "acked", "pending", "in_flight", "dead")
SHOWN_SUBSCRIPTIONS = 10
UNWRAPPED = 2000
"""A width that no row reaches, for output to a pipe or a file."""


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print everything that the router reports, as JSON.")
@url_option
def status(as_json: bool, url: str | None) -> None:
    """Show each client id with its subscriptions, nodes and counts."""

    async def fetch() -> Any:
        async with remote.connect(url) as router:
            return await router.get("status")

    report = asyncio.run(fetch())
    if as_json:
        click.echo(json_line(report).encode())
    else:
        show(report)


def show(report: dict[str, Any]) -> None:
    console = Console(width=None if sys.stdout.isatty() else UNWRAPPED)
    if report["clients"]:
        console.print(_table(report["clients"]))
    else:
        console.print(Text("No client ids yet. Try: tardis publish greeting hello"))
    if not report["accepting_publishes"]:
        console.print(_text(f"Publishes are refused: {report['refusing_because']}", "bold red"))
    for repair in report["repairs"]:
        console.print(_text(f"Repair: {repair}", "yellow"))


def _table(clients: list[dict[str, Any]]) -> Table:
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    table.add_column("client id", overflow="fold")
    for name in COUNTS:
        table.add_column(name.replace("_", " "), justify="right", no_wrap=True)
    for client in clients:
        counts = [Text(f"{client[name]:,}", "red" if name == "dead" and client[name] else "") for name in COUNTS]
        table.add_row(Text("\n").join([_text(client["id"], "bold"), *_subscriptions(client)]), *counts)
    return table


def _subscriptions(client: dict[str, Any]) -> list[Text]:
    lines = [
        _text(f"  {pattern} (no node)", "yellow") if pattern in client["undeclared"] else _text(f"  {pattern}", "dim")
        for pattern in client["subscriptions"][:SHOWN_SUBSCRIPTIONS]
    ]
    if more := len(client["subscriptions"]) - len(lines):
        lines.append(Text(f"  and {more:,} more", "dim"))
    return lines


def _text(text: str, style: str) -> Text:
    """Rich reads markup and emoji codes in a `str`, but not in a `Text`."""
    return Text(printable(text), style)
