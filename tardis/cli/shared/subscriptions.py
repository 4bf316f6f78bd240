"""Ending a client id's subscriptions, and closing a subscriber that cannot print its event."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Any

from tardis.cli.api import jobs, remote
from tardis.cli.api.routers import RouterList
from tardis.words import some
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

    return _ended(client_id, types, sum((await routers.each(ask)).values()))


def end_if_confirmed(routers: RouterList, client_id: str, types: Sequence[str]) -> str:
    """Like `end_subscriptions`, but say how many events it would discard, and ask first."""
    body = {"types": list(map(check_pattern, types)), "discard": True}
    path = "clients", check_client_id(client_id), "unsubscribe"

    def describe(counted: dict[str, Any]) -> str:
        return f"unsubscribe {client_id!r} and discard {some(counted['discarded'], 'event')}"

    way_out = "If events keep arriving, --discard without --ask discards all that there are by then."
    results = jobs.run_if_confirmed(routers, path, body, "Discarding", describe, way_out)
    return _ended(client_id, types, jobs.total(results)["discarded"])


def _ended(client_id: str, types: Sequence[str], discarded: int) -> str:
    return f"Unsubscribed {client_id!r} from {', '.join(map(repr, types))}. Events discarded: {discarded:,}."


async def close_unhandled(client: Client) -> None:
    """Close the client from its handler, and give the event back. Raising would count as a failed attempt."""
    logging.disable(logging.WARNING)
    await client.close(grace=0)
    await asyncio.Event().wait()  # The close cancels this.
