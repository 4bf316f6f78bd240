"""The node that a client runs in this process, from its first use to its close."""

import asyncio
import contextvars
import logging
import math
import os
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress

from tardis_client._connection.endpoint import Endpoint
from tardis_client._consume.broadcasts import Broadcasts
from tardis_client._consume.handlers import IN_HANDLER, Caller, Registry
from tardis_client._consume.pool import HandlerPool
from tardis_client._node.lifespans import Lifespans
from tardis_client._node.links import NodeParts, RouterLinks
from tardis_client._node.readers import StateReaders
from tardis_client._publish.publisher import Publisher
from tardis_client.errors import CannotConnect, ClientClosed, TardisError

log = logging.getLogger("tardis_client")

FLUSH_WITHIN = 2.0
"""How long acks and the goodbye may take once the grace is used up."""
UNWIND_WITHIN = 1.0
"""How long cancelled handlers get for their `finally` blocks before their events go to other nodes."""
CLEAN_UP_WITHIN = 10.0
"""How long lifespans get to end when the node has failed, and so has no grace."""
POLL = 0.005
PING_WITHIN = 1.0


class LocalNode:
    """Joins a publisher and a pool of handlers to a link with each router, and closes them in the right order.

    It lives on one event loop in one process.
    """

    def __init__(
        self,
        client_id: str,
        endpoints: Callable[[], list[Endpoint]],
        concurrency: int,
        registry: Registry,
        is_branch: bool = False,
    ) -> None:
        self.loop = asyncio.get_running_loop()
        self.pid = os.getpid()
        self.ended: asyncio.Future[BaseException | None] = self.loop.create_future()
        """Gives the error that ended it, or None after a close."""
        self.closing: asyncio.Future[None] = self.loop.create_future()
        """Done once it has been told to close."""
        self.branches: list[LocalNode] = []
        """The nodes of the client's `for` loops. They close with this one, which publishes for them."""
        self._client_id = client_id
        self._endpoints = endpoints
        self._registry = registry
        self._is_branch = is_branch
        instance = secrets.token_hex(8)
        name = self.name = f"{socket.gethostname()[:64]}-{self.pid}-{instance[:6]}"
        self._work = asyncio.Event()
        self._caller = Caller(registry.middleware)
        self._pool = HandlerPool(client_id, registry.lasting, self._caller, concurrency, self._work)
        self._broadcasts = Broadcasts(client_id, registry.broadcast, registry.on_missed, self._caller)
        self.publisher = Publisher(instance, self._work, self.trouble)
        self.readers = StateReaders(self._work, self.trouble, self.publisher.queue_of)
        parts = NodeParts(
            {"client": client_id, "node": name, "instance": instance},
            endpoints,
            registry,
            self._pool,
            self._broadcasts,
            self.publisher,
            self.readers,
            self._work,
        )
        self._links = RouterLinks(parts)
        self.ready = self._links.ready
        self._closing: asyncio.Task[None] | None = None
        self._grace_ends = math.inf
        self._lifespans: Lifespans | None = None
        self._lifespan_error: BaseException | None = None
        self._started = asyncio.Event()
        # An empty context: handlers must not inherit the variables of whichever request first published.
        self._task = self.loop.create_task(self._connect(), context=contextvars.Context())

    @property
    def is_starting(self) -> bool:
        """Whether its handlers wait for a lifespan."""
        return self._lifespans is not None and not self._links.handling

    @property
    def is_ready(self) -> bool:
        """Whether it has reached a router, which has its subscriptions."""
        return self.ready.is_set() and not self.is_starting

    @property
    def is_busy(self) -> bool:
        """Whether a handler of a leased event is running."""
        return self._pool.busy or any(branch.is_busy for branch in self.branches)

    @property
    def has_unreported(self) -> bool:
        return self._pool.has_unreported

    def trouble(self) -> str | None:
        """Why some routers cannot be reached now, if any cannot."""
        return self._links.trouble()

    def branch(self, registry: Registry, concurrency: int) -> "LocalNode":
        """A node for a `for` loop, with only as many slots as the loop takes events at once."""
        if self._closing:
            raise ClientClosed("the client is closing", "closed")
        node = LocalNode(self._client_id, self._endpoints, concurrency, registry, is_branch=True)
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
        self._links.reconnect()

    async def is_at_rest(self) -> bool:
        """After a round trip to each router: whether it is subscribed, with no publish or broadcast under way."""
        if self.is_ready:
            pings = [link.ping() for link in self._links if link.ready]
            self._work.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(PING_WITHIN):
                    for answered in pings:
                        await answered.wait()
                return self.publisher.idle and not self._broadcasts.busy
        return self.ended.done()

    def start_handling(self) -> None:
        """Subscribe and take events, once the lifespans have begun."""
        if self._links.handling or self._lifespans or self._closing:
            return
        if self._registry.lifespans:
            self._lifespans = Lifespans(self._registry)
            self._lifespans.begun.add_done_callback(lambda begun: self._after_start(begun.result()))
        else:
            self._after_start(None)

    async def wait_until_ready(self) -> None:
        """Wait until its subscriptions are stored. It never returns if a lifespan has failed."""
        if self._lifespans and not self.is_calling():
            await self._started.wait()
        await self.ready.wait()

    async def wait_for_lifespans(self) -> None:
        """Wait until their first halves have run. If one fails, this raises its error once the node has ended."""
        if self._lifespans and not self.is_calling():
            await asyncio.wait([self._lifespans.begun, self.ended], return_when=asyncio.FIRST_COMPLETED)
            if self._lifespan_error:
                await asyncio.shield(self.ended)
                raise self._lifespan_error

    def pause(self) -> None:
        """Start no more events until `resume`, and give back those that wait."""
        self._pool.stop_taking()

    def resume(self) -> None:
        if self._closing is None and not self.ended.done():
            self._pool.start_taking()
            self._work.set()

    def handlers_changed(self) -> None:
        self._links.declare()

    def close(self, grace: float) -> asyncio.Future[BaseException | None]:
        """Begin to close, and return `ended`. A later call can shorten the grace."""
        self._grace_ends = min(self._grace_ends, self.loop.time() + grace)
        for branch in self.branches:
            branch.close(grace)
        if self._closing is None and not self.ended.done():
            self._links.start_closing()
            if not self.closing.done():
                self.closing.set_result(None)
            self._closing = self.loop.create_task(self._close())
        return self.ended

    def _after_start(self, error: BaseException | None) -> None:
        if error is not None:
            self._lifespan_error = error
            self.close(CLEAN_UP_WITHIN)
        elif self._closing is None and not self.ended.done():
            self._pool.start_taking()
            self._links.start_handling()
            self._started.set()

    async def _end_lifespans(self) -> None:
        if lifespans := self._lifespans:
            lifespans.end()
            await self._until(lifespans.begun.done, UNWIND_WITHIN)
            lifespans.cancel_start()
            await self._until(lambda: lifespans.have_ended, UNWIND_WITHIN, or_grace=True)
            lifespans.abandon()

    async def _connect(self) -> None:
        failure: TardisError | None = None
        try:
            self._links.open()
            await self._stay_connected()
        except CannotConnect as error:
            log.error("%s", error)
            failure = error
        except Exception as error:
            log.exception("the connection to the router failed in an unforeseen way")
            failure = CannotConnect(f"cannot talk to the router: {error!r}", "internal")
        finally:
            self._pool.stop_taking()
            self._pool.abandon()
            self._broadcasts.abandon()
            self._caller.close()
            for branch in self.branches:
                branch.close(0)
            self.publisher.fail_all(failure or ClientClosed("the client was closed first", "closed"))
            self.readers.fail_all(failure or ClientClosed("the client was closed first", "closed"))
            try:
                if failure and self._lifespans:
                    self._grace_ends = min(self._grace_ends, self.loop.time() + CLEAN_UP_WITHIN)
                    self.publisher.stop_accepting()
                    await self._end_lifespans()
            finally:
                self.ended.set_result(self._lifespan_error or failure)

    async def _stay_connected(self) -> None:
        """Keep the links connected until cancelled.

        The end of `asyncio.run` cuts the connections. A loop's node then connects once more, for its last acks.
        """
        try:
            await self._links.stay_connected()
        except asyncio.CancelledError:
            if self._closing and self._closing.cancelled():
                self._closing = None
            closed = self._closing is not None and self._closing.done()
            if self._is_branch and not closed and self._pool.has_unreported:
                self.close(0)
                await self._links.stay_connected()
            raise

    async def _close(self) -> None:
        pool, broadcasts, publisher = self._pool, self._broadcasts, self.publisher
        pool.stop_taking()
        broadcasts.stop()
        await self._until(lambda: not pool.busy and not broadcasts.busy and not self.branches, 0, or_grace=True)
        pool.abandon()
        broadcasts.abandon()
        await self._until(lambda: not pool.unwinding and not broadcasts.busy, UNWIND_WITHIN)
        await self._end_lifespans()
        publisher.stop_accepting()
        await self._until(lambda: publisher.idle and not pool.has_unreported, FLUSH_WITHIN, or_grace=True)
        publisher.fail_all(ClientClosed("the client was closed first", "closed"))
        for link in self._links:
            link.leave()
        self._work.set()
        await self._until(lambda: all(link.has_left or not link.up for link in self._links), FLUSH_WITHIN)
        await self._until(lambda: not self.branches, FLUSH_WITHIN)
        self._task.cancel()

    async def _until(self, condition: Callable[[], bool], within: float, *, or_grace: bool = False) -> None:
        """Wait for the condition, for `within` seconds or, with `or_grace`, until the grace ends if that is later."""
        deadline = self.loop.time() + within
        await asyncio.sleep(0)
        while not condition() and not self.ended.done():
            if self.loop.time() >= (max(deadline, self._grace_ends) if or_grace else deadline):
                return
            await asyncio.sleep(POLL)
