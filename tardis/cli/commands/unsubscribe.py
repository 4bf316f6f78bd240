"""`tardis unsubscribe`."""

import asyncio

import click

from tardis.cli.api.routers import RouterList
from tardis.cli.options import ask_option, client_id_option, discard_option, types_argument, url_option
from tardis.cli.shared.subscriptions import end_if_confirmed, end_subscriptions


@click.command()
@client_id_option
@types_argument
@discard_option
@ask_option
@url_option
def unsubscribe(client_id: str, types: tuple[str, ...], discard: bool, ask: bool, url: str | None) -> None:
    """End subscriptions of a client id.

    Give each TYPE as it was subscribed. Stop the nodes that handle it first.
    """
    with RouterList(url) as routers:
        if ask:
            click.echo(end_if_confirmed(routers, client_id, types))
        else:
            click.echo(asyncio.run(end_subscriptions(routers, client_id, types, discard=discard)))
