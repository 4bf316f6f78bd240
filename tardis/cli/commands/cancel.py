"""`tardis cancel`."""

import asyncio

import click

from tardis.cli.api.routers import RouterList
from tardis.cli.options import json_option, url_option
from tardis.cli.output.text import print_json
from tardis_client._program.text import printable
from tardis_client.protocol import check_name


@click.command()
@click.argument("name")
@click.option("--key", metavar="KEY", help="Only the timer under this key.  [default: under every key]")
@json_option
@url_option
def cancel(name: str, key: str | None, as_json: bool, url: str | None) -> None:
    """Withdraw the timer with this name, if it is still waiting.

    `tardis delayed list --timer '*'` shows the timers.
    """
    check_name("timer", name)
    query = [] if key is None else [("key", check_name("key", key))]

    with RouterList(url) as routers:
        answers = asyncio.run(routers.each(lambda router: router.delete("timers", name, query=query)))
        cancelled = any(answer["cancelled"] for answer in answers.values())
        if as_json:
            print_json({"cancelled": cancelled})
        else:
            click.echo(printable(f"Cancelled the timer {name!r}." if cancelled else f"No timer {name!r} was waiting."))
