"""`tardis export`."""

import asyncio
import sys

import click
import orjson

from tardis.cli.api import remote
from tardis.cli.api.routers import RouterList
from tardis.cli.options import PastTime, url_option
from tardis.cli.output.text import json_line, say
from tardis.words import some
from tardis_client import TardisError
from tardis_client.protocol import check_name, check_pattern


@click.command()
@click.option("--type", metavar="TYPE", help="Only this type, which may hold `*`.")
@click.option("--key", metavar="KEY", help="Only this key.")
@click.option("--since", type=PastTime(), help='Only those published since: a time with its zone, or an age like "2h".')
@click.option("--until", type=PastTime(), help="Only those published before this time or age.")
@url_option
def export(url: str | None, **given: str | None) -> None:
    """Print the events that the router retains as JSON lines, oldest first.

    `tardis publish --file` reads them back.
    """
    wanted = {name: value for name, value in given.items() if value is not None}
    if "type" in wanted:
        check_pattern(wanted["type"])
    if "key" in wanted:
        check_name("key", wanted["key"])
    with RouterList(url) as routers:
        ends = asyncio.run(routers.each(lambda router: _export(router, wanted))).values()
        horizon = max(filter(None, (history_from for _, history_from in ends)), default=None)
        gone = f" Finished events from before {horizon} are gone." if horizon else ""
        say(f"Exported {some(sum(count for count, _ in ends), 'event')}.{gone}")


async def _export(router: remote.RemoteRouter, wanted: dict[str, str]) -> tuple[int, str | None]:
    """Returns how many events it printed, and where history begins if that left some out."""
    count, out, cause = 0, sys.stdout.buffer, "the router's answer ended early"
    try:
        async with router.stream("GET", "export", query=[*wanted.items()]) as response:
            async for line in remote.lines(response):
                item = orjson.loads(line)
                if "seq" in item:
                    out.write(f"{json_line(item)}\n".encode())
                    count += 1
                elif "error" in item:
                    cause = item["error"]["message"]
                else:
                    out.flush()
                    return count, item["history_from"]
    except TardisError as error:
        if not count:
            raise
        cause = str(error)
    raise TardisError(f"the output is incomplete, at {some(count, 'event')}: {cause}")
