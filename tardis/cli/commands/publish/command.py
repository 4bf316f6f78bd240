"""`tardis publish`."""

import asyncio
import logging
import sys
from pathlib import Path
from typing import Any

import click

from tardis.cli.api import remote
from tardis.cli.options import url_option
from tardis.cli.output.text import json_line, say
from tardis.cli.shared.publishing import MAX_INPUT, event_options, nobody_subscribes, send
from tardis_client import Client, Receipt
from tardis_client.protocol import Invalid, check_client_id, show_size


@click.command()
@click.argument("event_type", metavar="TYPE", required=False)
@click.argument("payload", required=False)
@event_options
@click.option("--publisher", metavar="ID", help="The client id to publish as.  [default: cli]")
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    help="Publish the events of this file, or with `-` of standard input.",
)
@click.option("--again", is_flag=True, help="With --file: publish all of it, whatever an earlier run did.")
@click.option(
    "--bookmark", type=click.Path(dir_okay=False, path_type=Path), help="With --file: where to note how far it came."
)
@url_option
def publish(
    event_type: str | None,
    payload: str | None,
    publisher: str | None,
    file: str | None,
    again: bool,
    bookmark: Path | None,
    url: str | None,
    **options: Any,
) -> None:
    """Publish one event and print its receipt, or with --file publish many.

    PAYLOAD is any text, and is sent as it is. `-` reads it from standard input.

    Each line of a file is like {"type": "invoice.paid", "payload": {"number": 17}}. A JSON array of such events
    will do too, and so will one of a router's event files. A second run on the same file goes on where the first
    stopped.
    """
    if publisher is not None:
        check_client_id(publisher)
    if file is not None:
        timeout = options.pop("timeout")
        if event_type is not None or any(value is not None for value in options.values()):
            raise click.UsageError("with --file, each line has its own type, payload and options")
        # Imported here, as one event should not wait for rich to load.
        from tardis.cli.commands.publish.from_file import publish_file

        publish_file(file, url=url, publisher=publisher, timeout=timeout, bookmark_at=bookmark, again=again)
    elif event_type is None or payload is None:
        raise click.UsageError(f"Missing argument '{'TYPE' if event_type is None else 'PAYLOAD'}'.")
    elif again or bookmark:
        raise click.UsageError("--again and --bookmark go with --file")
    else:
        _publish_one(event_type, payload, publisher or "cli", url, options)


def _publish_one(event_type: str, payload: str, publisher: str, url: str | None, options: dict[str, Any]) -> None:
    client = Client(publisher, url=url)
    logging.disable()  # What the library would log is in the error, if it comes to one.
    text = _read_input() if payload == "-" else payload

    async def run() -> Receipt:
        await remote.reach(url, options["timeout"])
        async with client:
            return await send(client, event_type, text, options)

    receipt = asyncio.run(run())
    click.echo(json_line(receipt._asdict()).encode())
    if not receipt.subscribers and not receipt.duplicate:
        say(nobody_subscribes(event_type))


def _read_input() -> str:
    data = sys.stdin.buffer.read(MAX_INPUT + 1)
    if len(data) > MAX_INPUT:
        raise Invalid(f"the payload on standard input is over {show_size(MAX_INPUT)}, which no router accepts")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid(f"standard input is not UTF-8 (at byte {error.start}); convert it, or use base64") from None
