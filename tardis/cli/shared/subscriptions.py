"""Ending a client id's subscriptions, and closing a subscriber that cannot print its event."""

import asyncio
import logging
from collections.abc import Sequence

from tardis.cli.api import remote
from tardis.cli.api.routers import RouterList
from tardis_client import Client, Refused
from tardis_client.protocol import check_client_id, check_pattern


class CommandClient(Client):
    """A client that looks in on a service's id from the command line. It changes only the options that it names."""

    _named_only = True


async def end_subscriptions(routers: RouterList, client_id: str, types: Sequence[str], *, discard: bool) -> str:
    """Unsubscribe at every router, and return a sentence that says what was done."""
    body = {"types": list(map(check_pattern, types)), "discard": discard}
    path = "clients", check_client_id(client_id), "unsubscribe"

    async def ask(router: remote.RemoteRouter) -> int:
        try:
            discarded: int = (await router.post(*path, body=body))["discarded"]
        except Refused as error:
            if error.code == "would_strand":
                raise Refused(f"{error} with --discard", error.code) from None
            raise
        return discarded

    discarded = sum((await routers.each(ask)).values())
    return f"Unsubscribed {client_id!r} from {', '.join(map(repr, types))}. Events discarded: {discarded:,}."


async def close_unhandled(client: Client) -> None:
    """Close the client from its handler, and give the event back. Raising would count as a failed attempt."""
    logging.disable(logging.WARNING)
    await client.close(grace=0)
    await asyncio.Event().wait()  # The close cancels this.
