"""`tardis unsubscribe`."""

import asyncio
from collections.abc import Sequence

import click

from tardis.cli import remote
from tardis.cli.options import client_id_option, discard_option, types_argument, url_option
from tardis.cli.routers import Routers
from tardis_client import Refused
from tardis_client.protocol import check_client_id, check_pattern


@click.command()
@client_id_option
@types_argument
@discard_option
@url_option
def unsubscribe(client_id: str, types: tuple[str, ...], discard: bool, url: str | None) -> None:
    """End subscriptions of a client id.

    Give each TYPE as it was subscribed. Stop the nodes that handle it first.
    """
    with Routers(url) as routers:
        click.echo(asyncio.run(end_subscriptions(routers, client_id, types, discard=discard)))


async def end_subscriptions(routers: Routers, client_id: str, types: Sequence[str], *, discard: bool) -> str:
    """Returns what was done, in words."""
    body = {"types": list(map(check_pattern, types)), "discard": discard}
    path = "clients", check_client_id(client_id), "unsubscribe"

    async def ask(router: remote.Remote) -> int:
        try:
            discarded: int = (await router.post(*path, body=body))["discarded"]
        except Refused as error:
            if error.code == "would_strand":
                raise Refused(f"{error} with --discard", error.code) from None
            raise
        return discarded

    discarded = sum((await routers.each(ask)).values())
    return f"Unsubscribed {client_id!r} from {', '.join(map(repr, types))}. Events discarded: {discarded:,}."
