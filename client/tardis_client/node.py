"""One life of a client, from its first use to its close, on one event loop in one process."""

import asyncio
import contextvars
import logging
import math
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

from tardis_client.broadcasts import Broadcasts
from tardis_client.connector import together
from tardis_client.consumer import Consumer
from tardis_client.endpoint import Endpoint
from tardis_client.errors import CannotConnect, ClientClosed, TardisError
from tardis_client.handlers import IN_HANDLER, Caller, Registry
from tardis_client.link import Common, Link
from tardis_client.publisher import Publisher
from tardis_client.readers import Readers

log = logging.getLogger("tardis_client")

LAST_WORDS = 2.0
"""How long acks and the goodbye may take once the grace is used up."""
UNWIND_WITHIN = 1.0
"""How long cancelled handlers get for their `finally` blocks before their events go to other nodes."""
POLL = 0.005
PING_WITHIN = 1.0
ROLL_CALL = 1.0
"""How long after the first router has answered the node waits for those that neither answer nor refuse."""


class Node:
    """One consumer and one publisher, with a link to each router of the list."""

    def __init__(
        self, client_id: str, endpoints: Callable[[], list[Endpoint]], concurrency: int, registry: Registry
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.pid = os.getpid()
        self.ended: asyncio.Future[TardisError | None] = self.loop.create_future()
        """Gives the error that ended it, or None after a close."""
        self.ready = asyncio.Event()
        """Set while a router has stored its subscriptions, and so have all that are up."""
        self.branches: list[Node] = []
        """The nodes of the client's `for` loops. They close with this one, which publishes for them."""
        self._client_id = client_id
        self._endpoints = endpoints
        self._registry = registry
        instance = secrets.token_hex(8)
        name = f"{socket.gethostname()[:64]}-{self.pid}-{instance[:6]}"
        self._work = asyncio.Event()
        self._caller = Caller()
        self._consumer = Consumer(client_id, registry.lasting, self._caller, concurrency, self._work)
        self._broadcasts = Broadcasts(client_id, registry.broadcast, registry.on_missed, self._caller)
        self.publisher = Publisher(instance, self._work, self.trouble)
        self.readers = Readers(self._work, self.trouble, self.publisher.lane_of)
        self._common = Common(
            {"client": client_id, "node": name, "instance": instance},
            endpoints,
            registry,
            self._consumer,
            self._broadcasts,
            self.publisher,
            self.readers,
            self._work,
            self._links_changed,
        )
        self._links = self._common.links
        self._roll_call: asyncio.TimerHandle | None = None
        self._closing: asyncio.Task[None] | None = None
        self._grace_ends = math.inf
        # An empty context: handlers must not inherit the variables of whichever request first published.
        self._task = self.loop.create_task(self._connect(), context=contextvars.Context())

    def trouble(self) -> str | None:
        return "; ".join(filter(None, map(Link.trouble, self._links))) or None

    def branch(self, registry: Registry) -> "Node":
        """A node that takes one event at a time, so that a slow loop hoards nothing."""
        if self._closing:
            raise ClientClosed("the client is closing", "closed")
        node = Node(self._client_id, self._endpoints, 1, registry)
        node.start_handling()
        self.branches.append(node)
        node.ended.add_done_callback(lambda _: self.branches.remove(node))
        return node

    def is_calling(self) -> bool:
        """Whether the caller is one of this node's handlers, or the body of one of its loops."""
        own = IN_HANDLER.get() in (self._registry.lasting, self._registry.broadcast)
        return own or any(branch.is_calling() for branch in self.branches)

    def reconnect(self) -> None:
        """Read the URL and the token again."""
        for link in self._links:
            link.reconnect()
        self._links_changed()

    async def is_at_rest(self) -> bool:
        """After a round trip to each router: whether it is subscribed, with no publish or broadcast under way."""
        if self.ready.is_set():
            pings = [link.ping() for link in self._links if link.ready]
            self._work.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(PING_WITHIN):
                    for answered in pings:
                        await answered.wait()
                return self.publisher.idle and not self._broadcasts.busy
        return self.ended.done()

    def start_handling(self) -> None:
        if not self._common.handling and self._closing is None:
            self._common.handling = True
            self._consumer.start_taking()
            self.handlers_changed()

    def handlers_changed(self) -> None:
        if self._common.handling:
            for link in self._links:
                link.declare()
            self._links_changed()

    def close(self, grace: float) -> asyncio.Future[TardisError | None]:
        """A later call can shorten the grace."""
        self._grace_ends = min(self._grace_ends, self.loop.time() + grace)
        for branch in self.branches:
            branch.close(grace)
        if self._closing is None and not self.ended.done():
            self._common.closing = True
            self._closing = self.loop.create_task(self._close())
        return self.ended

    def _links_changed(self) -> None:
        links, up = self._links, [link for link in self._links if link.up]
        if not self._common.roll_called:
            # Only the others can tell from when a subscription counts, or that two routers share a number.
            if len(links) == 1 or (up and all(link.tried for link in links)):
                self._end_roll_call()
            elif up and self._roll_call is None:
                self._roll_call = self.loop.call_later(ROLL_CALL, self._end_roll_call)
            return
        self.publisher.routers_changed()
        self.readers.routers_changed()
        self._work.set()
        if any(link.ready for link in links) and all(link.ready for link in up):
            for link in links:
                if not link.connector.connected:
                    link.went_without()
            self.ready.set()
        else:
            self.ready.clear()

    def _end_roll_call(self) -> None:
        self._common.roll_called = True
        self._links_changed()

    async def _connect(self) -> None:
        failure: TardisError | None = None
        try:
            routers = self._endpoints()
            self._links += [Link(self._common, position, routers) for position in range(len(routers))]
            self._links_changed()
            await together(link.connector.run() for link in self._links)
        except CannotConnect as error:
            log.error("%s", error)
            failure = error
        except Exception as error:
            log.exception("the connection to the router failed in an unforeseen way")
            failure = CannotConnect(f"cannot talk to the router: {error!r}", "internal")
        finally:
            self._consumer.stop_taking()
            self._consumer.abandon()
            self._broadcasts.abandon()
            self._caller.close()
            for branch in self.branches:
                branch.close(0)
            self.publisher.fail_all(failure or ClientClosed("the client was closed first", "closed"))
            self.readers.fail_all(failure or ClientClosed("the client was closed first", "closed"))
            self.ended.set_result(failure)

    async def _close(self) -> None:
        consumer, broadcasts, publisher = self._consumer, self._broadcasts, self.publisher
        consumer.stop_taking()
        broadcasts.stop()
        await self._until(lambda: not consumer.busy and not broadcasts.busy and not self.branches, 0, or_grace=True)
        consumer.abandon()
        broadcasts.abandon()
        await self._until(lambda: not consumer.unwinding and not broadcasts.busy, UNWIND_WITHIN)
        publisher.accepting = False
        await self._until(lambda: publisher.idle and not consumer.has_unreported, LAST_WORDS, or_grace=True)
        publisher.fail_all(ClientClosed("the client was closed first", "closed"))
        for link in self._links:
            link.leave()
        self._work.set()
        await self._until(lambda: all(link.has_left or not link.up for link in self._links), LAST_WORDS)
        await self._until(lambda: not self.branches, LAST_WORDS)
        self._task.cancel()

    async def _until(self, condition: Callable[[], bool], within: float, *, or_grace: bool = False) -> None:
        """With `or_grace`, it also waits for as long as the grace lasts."""
        deadline = self.loop.time() + within
        await asyncio.sleep(0)
        while not condition() and not self.ended.done():
            if self.loop.time() >= (max(deadline, self._grace_ends) if or_grace else deadline):
                return
            await asyncio.sleep(POLL)
