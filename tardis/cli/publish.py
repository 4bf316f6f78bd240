"""`tardis publish`."""

import asyncio
import logging
import sys
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import click

from tardis.cli import remote
from tardis.cli.options import Duration, url_option
from tardis.cli.output import json_line, say
from tardis_client import Client, Receipt, TardisError
from tardis_client.client import DEFAULT_TIMEOUT
from tardis_client.protocol import MAX_TIMEOUT, Invalid, parse_time, show_size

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
@click.argument("event_type", metavar="TYPE")
@click.argument("payload")
@event_options
@click.option("--publisher", metavar="ID", default="cli", show_default=True, help="The client id to publish as.")
@url_option
def publish(event_type: str, payload: str, publisher: str, url: str | None, **options: Any) -> None:
    """Publish one event and print its receipt.

    PAYLOAD is any text, and is sent as it is. `-` reads it from standard input.
    """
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
