"""Publishing one event: its options, and what to tell the person afterwards."""

from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import click

from tardis.cli.options import Duration
from tardis_client import Client, Receipt, TardisError
from tardis_client.client import DEFAULT_TIMEOUT
from tardis_client.protocol import MAX_TIMEOUT, parse_time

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
    """Add an event's options to a command. Each is named as the argument of `Client.publish` that it fills."""
    options = [
        click.option("--id", metavar="ID", help="The event's id. A second publish with it stores nothing new."),
        click.option("--key", metavar="KEY", help="Events of one key are handled one at a time, in order."),
        click.option(
            "--header", "headers", metavar="NAME=VALUE", multiple=True, callback=_headers, help="May be repeated."
        ),
        click.option("--delay", type=Duration(), help="Deliver it after this long, like 30s or 2h."),
        click.option("--at", metavar="TIME", callback=_time, help="Deliver it at a time, like 2030-01-31T09:00:00Z."),
        click.option("--timer", metavar="NAME", help="Name the delayed event. It replaces one of this name and key."),
        click.option(
            "--expires", metavar="WHEN", help="Start no attempt after this time, or this long after it is due."
        ),
        click.option("--group", metavar="NAME", help="Whose event it is, such as a tenant. Groups take turns."),
        click.option("--cause", metavar="ID", help="The id of the event that this one answers."),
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


async def send(client: Client, event_type: str, payload: str, options: dict[str, Any]) -> Receipt:
    """Publish the event. If it fails but may be stored, the error says how to try again safely."""
    try:
        return await client.publish(event_type, payload, **options)
    except TardisError as error:
        if not error.maybe_stored:
            raise
        message = f"{error}; the event may be stored, so to try again use --id {error.event_id!r}"
        raise TardisError(message, error.code, error.event_id, maybe_stored=True) from None


def nobody_subscribes(event_type: str) -> str:
    return f"Stored, but nobody subscribes to {event_type!r} yet."
