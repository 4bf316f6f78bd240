"""The clients that flows use. They ask the router two things that other clients cannot."""

from collections.abc import Sequence
from typing import Any, Protocol

from tardis_client import Client, KeyState
from tardis_client.flows._names import AppNames
from tardis_client.protocol import Frame
from tardis_client.sync import BackgroundClient


class Source(Protocol):
    """Where an app's catalog and runs are read from: a client, or the router that has them."""

    async def get_state(self, key: str, *, of: str, fields: Sequence[str] = ()) -> KeyState | None: ...

    async def work_of(self, names: AppNames, key: str) -> Frame: ...


class FlowClient(Client):
    """A client of the flow engine."""

    def __init__(self, client_id: str, *, is_worker: bool, **options: Any) -> None:
        super().__init__(client_id, **options)
        registry = self._lifecycle.registry
        registry.warns_of_undeclared = False  # Older runs may need them. The status says when work waits.
        registry.takes_own_id = not is_worker

    @property
    def node_name(self) -> str:
        return self._lifecycle.started_node().name

    @property
    def is_busy(self) -> bool:
        """Whether a handler is running, or the router has yet to hear how one ended."""
        node = self._lifecycle.live_node()
        return node is not None and (node.is_busy or node.has_unreported)

    def stop_taking(self) -> None:
        """Start no more events, but keep the subscriptions declared."""
        if node := self._lifecycle.live_node():
            node.pause()

    async def work_of(self, names: AppNames, key: str) -> Frame:
        """From the key's shard: what the app's running workers are, and what waits for them under that key."""
        return await self._read({"op": "work", "app": names.app, "key": key})

    async def drain(self, inputs: list[Frame]) -> tuple[bool, bool]:
        """End these subscriptions wherever they are empty and no node declares them.

        Returns whether any still has events, and whether any is left.
        """
        answers = [await ask({"op": "drain", "inputs": inputs}) for ask in self._each_router()]
        return any(each["unfinished"] for each in answers), any(each["subscribed"] for each in answers)


class BackgroundFlowClient(FlowClient, BackgroundClient):
    """One for code without asyncio, which lives on the background loop."""
