"""Whether a client is open, and which node serves it now."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from tardis_client._connection.endpoint import Endpoint
from tardis_client._consume.handlers import Registry
from tardis_client._consume.origins import Origin, warn_of_second_import
from tardis_client._node.node import LocalNode
from tardis_client._process import background
from tardis_client.errors import ClientClosed
from tardis_client.protocol import Frame

Result = TypeVar("Result")

_lifecycles: WeakValueDictionary[int, "Lifecycle"] = WeakValueDictionary()


def every_lifecycle() -> list["Lifecycle"]:
    """Those of all this process's clients. Another thread may be making one, which `values` would not survive."""
    return [lifecycle for reference in _lifecycles.valuerefs() if (lifecycle := reference())]


class Lifecycle:
    """Starts and closes the nodes of one client, which gets a new node after each close and each fork."""

    def __init__(
        self,
        client_id: str,
        endpoints: Callable[[], list[Endpoint]],
        concurrency: int,
        grace: float,
        origin: Origin,
        registry: Registry,
    ) -> None:
        self.client_id = client_id
        self.endpoints = endpoints
        self.concurrency = concurrency
        self.grace = grace
        self.origin = origin
        self.registry = registry
        self.closed = False
        self.handling = False
        """Whether the program has started the handlers, with `run` or a `with` block."""
        self._node: LocalNode | None = None
        self._parents: list[LocalNode] = []
        warn_of_second_import(origin, [other.origin for other in every_lifecycle() if other.client_id == client_id])
        _lifecycles[id(self)] = self

    def live_node(self) -> LocalNode | None:
        """The client's node, unless there is none that this process can still use."""
        node = self._node
        if node is not None and node.pid != os.getpid():
            # After a fork, the parent's connection must be neither used nor torn down.
            self._parents.append(node)
            node = self._node = None
            self.handling = False
        return None if node is None or node.ended.done() or node.loop.is_closed() else node

    def started_node(self) -> LocalNode:
        """The client's node, which is started on the running event loop if there is none."""
        node = self.live_node()
        if node is None:
            if self.closed:
                raise ClientClosed("the client is closed; open it again with `async with` or `run`", "closed")
            node = self._node = LocalNode(self.client_id, self.endpoints, self.concurrency, self.registry)
            if self.handling:
                node.start_handling()
        elif node.loop is not asyncio.get_running_loop():
            raise RuntimeError("this client is in use on another event loop; each loop needs its own")
        return node

    def start_handling(self) -> LocalNode:
        self.closed, self.handling = False, True
        node = self.started_node()
        node.start_handling()
        return node

    def open_branch(
        self, declarations: Sequence[Frame], broadcast: bool, handler: Callable[..., Any], concurrency: int
    ) -> LocalNode:
        """Start a further node with this one handler, for a `for` loop."""
        registry = Registry(self.registry.limits, self.registry.named_only, on_missed=self.registry.on_missed)
        registry.of_kind(broadcast).add(handler, declarations, {})
        return self.started_node().branch(registry, concurrency)

    async def close(self, grace: float) -> None:
        await asyncio.sleep(0)  # A task that was just made to call `publish` or `run` gets to do so first.
        self.closed, self.handling = True, False
        if node := self.live_node():
            ended = node.close(grace)
            # A handler that waited for its own client here would be waiting for itself.
            if not node.is_calling():
                await asyncio.shield(ended)

    def reopen(self) -> None:
        """Let a closed client connect again when it is next used."""
        self.closed = False

    def reset(self) -> None:
        """Make a client whose node has ended as it was when new: open, and not handling."""
        self.closed = self.handling = False

    async def on_own_loop(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        """Run the coroutine on the event loop that the client's nodes live on."""
        return await coroutine


class BackgroundLifecycle(Lifecycle):
    """The lifecycle of a `SyncClient`, whose nodes always live on the background loop."""

    async def on_own_loop(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return await (coroutine if background.is_current() else asyncio.wrap_future(background.start(coroutine)))

    def live_node(self) -> LocalNode | None:
        node = super().live_node()
        if node is None or background.is_loop(node.loop):
            return node
        self._node = None  # gevent has patched the program since, as it does after gunicorn's `post_fork` hook.
        node.loop.call_soon_threadsafe(node.close, self.grace)
        return None

    def __del__(self) -> None:
        """The background loop never ends, so a client that was dropped would stay connected for ever."""
        if (node := self.live_node()) and not self.handling:
            node.loop.call_soon_threadsafe(node.close, self.grace)
