"""`tardis publish`."""

import asyncio
import logging
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from tardis.cli import remote
from tardis.cli.options import Duration, url_option
from tardis.cli.output import json_line, say
from tardis_client import Client, Receipt, TardisError
from tardis_client.client import DEFAULT_TIMEOUT
from tardis_client.protocol import MAX_TIMEOUT, Invalid, check_client_id, parse_time, show_size

Function = TypeVar("Function", bound=Callable[..., Any])

MAX_INPUT = 16 * 1024 * 1024
"""The most that `limits.payload` can be set to."""


def _headers(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str] | None:
    headers: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise click.BadParameter(f"{pair!r} is not NAME=VALUE")
        if name in headers:
            raise click.BadParameter(f"{name!r} is given twice")
        headers[name] = value
    return headers or None


def _time(ctx: click.Context, param: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    parse_time("--at", text)
    return datetime.fromisoformat(text)


def _timeout(ctx: click.Context, param: click.Parameter, seconds: float) -> float:
    if not 0 < seconds <= MAX_TIMEOUT:
        raise click.BadParameter(f"it must be more than 0 and at most {MAX_TIMEOUT} seconds")
    return seconds


def event_options(command: Function) -> Function:
    """Each is named as the argument of `Client.publish` that it fills."""
    options = [
        click.option("--id", metavar="ID", help="The event's id. A second publish with it stores nothing new."),
        click.option("--key", metavar="KEY", help="Events of one key are handled one at a time, in order."),
        click.option(
            "--header", "headers", metavar="NAME=VALUE", multiple=True, callback=_headers, help="May be repeated."
        ),
        click.option("--delay", type=Duration(), help="Deliver it after this long, like 30s or 2h."),
        click.option("--at", metavar="TIME", callback=_time, help="Deliver it at a time, like 2030-01-31T09:00:00Z."),
        click.option(
            "--timeout",
            type=Duration(),
            default=DEFAULT_TIMEOUT,
            callback=_timeout,
            help=f"How long to wait for the receipt.  [default: {DEFAULT_TIMEOUT:g}s]",
        ),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.argument("event_type", metavar="TYPE", required=False)
@click.argument("payload", required=False)
@event_options
@click.option("--publisher", metavar="ID", help="The client id to publish as.  [default: cli]")
@click.option(
    "--file",
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
    help="Publish the JSON lines of this file, or with `-` of standard input.",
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

    Each line of a file is like {"type": "invoice.paid", "payload": {"number": 17}}. A second run on the same file
    goes on where the first stopped.
    """
    if publisher is not None:
        check_client_id(publisher)
    if file is not None:
        timeout = options.pop("timeout")
        if event_type is not None or any(value is not None for value in options.values()):
            raise click.UsageError("with --file, each line has its own type, payload, id, key, headers and delay")
        from tardis.cli.publish_file import publish_file  # Here, as one event should not wait for rich to load.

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


async def send(client: Client, event_type: str, payload: str, options: dict[str, Any]) -> Receipt:
    try:
        return await client.publish(event_type, payload, **options)
    except TardisError as error:
        if not error.maybe_stored:
            raise
        message = f"{error}; the event may be stored, so to try again use --id {error.event_id!r}"
        raise TardisError(message, error.code, error.event_id, maybe_stored=True) from None


def nobody_subscribes(event_type: str) -> str:
    return f"Stored, but nobody subscribes to {event_type!r} yet."


def _read_input() -> str:
    data = sys.stdin.buffer.read(MAX_INPUT + 1)
    if len(data) > MAX_INPUT:
        raise Invalid(f"the payload on standard input is over {show_size(MAX_INPUT)}, which no router accepts")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Invalid(f"standard input is not UTF-8 (at byte {error.start}); convert it, or use base64") from None
