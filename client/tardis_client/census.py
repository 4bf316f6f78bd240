"""This process's clients, as a test's router needs them: to draw them in, wait for them, and let them go."""

import asyncio
from contextlib import suppress

from tardis_client.client import Client, every_client
from tardis_client.errors import CannotConnect
from tardis_client.node import Node

CLOSE_WITHIN = 10.0


class Census:
    """Make it once the environment names the router. It touches only the clients whose URL is that router's."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._older = [client._live_node() for client in self._clients() if client._handling]
        """Nodes whose handlers something that outlives the test has started."""
        for client in self._clients():
            client._closed = False
        for node in self._nodes():
            node.loop.call_soon_threadsafe(node.reconnect)

    async def is_at_rest(self) -> bool:
        nodes = [node for node in self._nodes() if node.loop.is_running()]
        asked = [asyncio.run_coroutine_threadsafe(node.is_at_rest(), node.loop) for node in nodes]
        answers = await asyncio.gather(*map(asyncio.wrap_future, asked), return_exceptions=True)
        return all(answer is True for answer in answers)

    def release(self) -> None:
        """Close what the test left open: it would go on to whichever router the environment names next."""
        for client in self._clients():
            node = client._live_node()
            if node and node in self._older:
                continue
            if node and node.loop.is_running():
                asyncio.run_coroutine_threadsafe(client.close(0), node.loop).result(CLOSE_WITHIN)
            elif node:
                node.loop.run_until_complete(client.close(0))
            client._closed = client._handling = False

    def _clients(self) -> list[Client]:
        found = []
        for client in every_client():
            with suppress(CannotConnect):
                if [str(router).rstrip("/") for router in client._endpoints()] == [self._url]:
                    found.append(client)
        return found

    def _nodes(self) -> list[Node]:
        trunks = [node for client in self._clients() if (node := client._live_node())]
        return [node for trunk in trunks for node in (trunk, *trunk.branches)]
