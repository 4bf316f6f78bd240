"""`tardis status`."""

import asyncio
import sys
from contextlib import aclosing, nullcontext
from typing import Any

import click
from rich.console import Group
from rich.live import Live
from rich.text import Text

from tardis.cli.api.routers import RouterList
from tardis.cli.options import json_option, url_option
from tardis.cli.output.stdout import Stdout
from tardis.cli.output.tables import terminal
from tardis.cli.output.text import print_json, say
from tardis.cli.shared.engine import all_option
from tardis.cli.shared.status import fetch_status, lay_out, merged, show_status
from tardis_client._program.signals import until_stopped

LOST = "Lost the router; trying again."


@click.command()
@click.option("--watch", is_flag=True, help="Keep it up to date, until Ctrl-C.")
@all_option
@json_option
@url_option
def status(watch: bool, show_all: bool, as_json: bool, url: str | None) -> None:
    """Show each client id's counts, and what needs attention."""
    if watch:
        asyncio.run(until_stopped(_watch(url, as_json, show_all), Stdout().reader_left))
        return
    with RouterList(url) as routers:
        report = asyncio.run(fetch_status(routers))
        if as_json:
            print_json(report)
        else:
            show_status(report, show_all=show_all)


async def _watch(url: str | None, as_json: bool, show_all: bool) -> None:
    """A terminal is redrawn in place. A pipe gets each new report after the last."""
    console, redraws = terminal(), sys.stdout.isatty() and not as_json
    routers, latest = RouterList(url), dict[str, Any]()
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
                    parts = lay_out(report, console.height, show_all=show_all) if report else [Text(LOST, "bold red")]
                    live.update(Group(*parts), refresh=True)
                elif report is None:
                    say(LOST)
                elif as_json:
                    print_json(report)
                else:
                    console.print(Group(*lay_out(report, show_all=show_all), Text()))
