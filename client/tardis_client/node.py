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
from dataclasses import dataclass, field

from tardis_client.broadcasts import Broadcasts
from tardis_client.channel import Lost, Party, Request
from tardis_client.connector import Connector
from tardis_client.consumer import Consumer
from tardis_client.endpoint import Endpoint
from tardis_client.errors import CannotConnect, ClientClosed, TardisError
from tardis_client.handlers import IN_HANDLER, Caller, Handler, Handlers
from tardis_client.protocol import VERSION, Frame
from tardis_client.publisher import Publisher
from tardis_client.states import Reader

log = logging.getLogger("tardis_client")

LAST_WORDS = 2.0
"""How long acks and the goodbye may take once the grace is used up."""
UNWIND_WITHIN = 1.0
"""How long cancelled handlers get for their `finally` blocks before their events go to other nodes."""
POLL = 0.005
PING_WITHIN = 1.0


@dataclass
class Registry:
    lasting: Handlers = field(default_factory=Handlers)
    broadcast: Handlers = field(default_factory=Handlers)
    on_missed: list[Handler] = field(default_factory=list)

    def of_kind(self, broadcast: bool) -> Handlers:
        return self.broadcast if broadcast else self.lasting


class Node:
    """It is itself a party to the connection: it declares the subscriptions, and says goodbye."""

    def __init__(self, client_id: str, endpoint: Callable[[], Endpoint], concurrency: int, registry: Registry) -> None:
        self.loop = asyncio.get_running_loop()
        self.pid = os.getpid()
        self.ended: asyncio.Future[TardisError | None] = self.loop.create_future()
        """Gives the error that ended it, or None after a close."""
        self.ready = asyncio.Event()
        """Set while it is connected and its subscriptions are stored."""
        self.branches: list[Node] = []
        """The nodes of the client's `for` loops. They close with this one, which publishes for them."""
        self._client_id = client_id
        self._endpoint = endpoint
        self._registry = registry
        self._instance = secrets.token_hex(8)
        self._name = f"{socket.gethostname()[:64]}-{self.pid}-{self._instance[:6]}"
        self._work = asyncio.Event()
        self._caller = Caller()
        self.reader = Reader(self._work, self.trouble)
        self._consumer = Consumer(client_id, registry.lasting, self._caller, concurrency, self._work, self.reader)
        self._broadcasts = Broadcasts(client_id, registry.broadcast, registry.on_missed, self._caller)
        self.publisher = Publisher(self._instance, self._work, self.trouble)
        parties: list[Party] = [self, self._consumer, self.reader, self.publisher]
        self._connector = Connector(endpoint, self._hello, parties, self._on_push, self._work)
        self._handling = False
        self._declare_due = self._declared_before = False
        self._listening = self._missed_some = False
        self._declarations = 0
        self._reconnect_due = False
        self._pings: list[asyncio.Event] = []
        self._goodbye_due = self._goodbye_answered = False
        self._closing: asyncio.Task[None] | None = None
        self._grace_ends = math.inf
        # An empty context: handlers must not inherit the variables of whichever request first published.
        self._task = self.loop.create_task(self._connect(), context=contextvars.Context())

    def trouble(self) -> str | None:
        return None if self._connector.connected else self._connector.trouble

    def branch(self, registry: Registry) -> "Node":
        """A node that takes one event at a time, so that a slow loop hoards nothing."""
        if self._closing:
            raise ClientClosed("the client is closing", "closed")
        node = Node(self._client_id, self._endpoint, 1, registry)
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
        self._reconnect_due = True
        self.ready.clear()
        self._work.set()

    async def is_at_rest(self) -> bool:
        """After a round trip to the router: whether it is subscribed, with no publish or broadcast under way."""
        if self.ready.is_set():
            answered = asyncio.Event()
            self._pings.append(answered)
            self._work.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(PING_WITHIN):
                    await answered.wait()
                return self.publisher.idle and not self._broadcasts.busy
        return self.ended.done()

    def start_handling(self) -> None:
        if not self._handling and self._closing is None:
            self._handling = True
            self._consumer.start_taking()
            self.handlers_changed()

    def handlers_changed(self) -> None:
        if self._handling:
            self._declare_due, self._declared_before = True, False
            self.ready.clear()
            self._work.set()

    def close(self, grace: float) -> asyncio.Future[TardisError | None]:
        """A later call can shorten the grace."""
        self._grace_ends = min(self._grace_ends, self.loop.time() + grace)
        for branch in self.branches:
            branch.close(grace)
        if self._closing is None and not self.ended.done():
            self._closing = self.loop.create_task(self._close())
        return self.ended

    def connected(self, welcome: Frame) -> None:
        if self._reconnect_due:
            return
        self._declare_due = self._handling
        if not self._handling:
            self.ready.set()

    def disconnected(self) -> None:
        self._missed_some = self._listening
        self._reconnect_due = False
        self.ready.clear()

    def next_request(self) -> Request | None:
        if self._reconnect_due:
            raise Lost("its address may have changed")
        if self._pings:
            answered = self._pings.pop()
            return {"op": "ping"}, lambda _: answered.set()
        if self._declare_due:
            self._declare_due = False
            return self._declaration()
        if self._goodbye_due:
            self._goodbye_due, self._connector.ending = False, True
            return {"op": "goodbye", "confirm": self.publisher.confirmation()}, self._on_goodbye
        return None

    def _declaration(self) -> Request:
        self._declarations += 1
        number, again = self._declarations, self._declared_before
        frame = {
            "op": "declare",
            "subscriptions": list(self._registry.lasting.declarations.values()),
            "broadcasts": list(self._registry.broadcast.declarations),
            "again": again,
        }

        def answered(reply: Frame) -> None:
            if error := reply.get("error"):
                if error["code"] != "unavailable":
                    raise CannotConnect(f"the router refused to subscribe: {error['message']}", error["code"])
                return
            if self._missed_some and self._closing is None:
                self._broadcasts.missed()
            self._listening, self._missed_some = bool(frame["broadcasts"]), False
            if not again and reply["undeclared"] and frame["subscriptions"]:
                log.warning(
                    "%r also subscribes to %r, which no live node handles; those events pile up until one does, "
                    "or until `tardis unsubscribe`",
                    self._client_id,
                    reply["undeclared"],
                )
            if number == self._declarations and not self._declare_due:
                self._declared_before = True
                self.ready.set()

        return frame, answered

    def _on_goodbye(self, reply: Frame) -> None:
        self._goodbye_answered = True

    def _hello(self) -> Frame:
        identity = {"client": self._client_id, "node": self._name, "instance": self._instance}
        return {"op": "hello", "version": VERSION, **identity, "holding": self._consumer.holding()}

    def _on_push(self, frame: Frame) -> None:
        if frame["op"] == "events":
            self._consumer.receive(frame["events"])
        elif frame["op"] == "broadcast" and self._closing is None:
            self._broadcasts.receive(frame)

    async def _connect(self) -> None:
        failure: TardisError | None = None
        try:
            await self._connector.run()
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
            self.reader.fail_all(failure or ClientClosed("the client was closed first", "closed"))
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
        self._goodbye_due = True
        self._work.set()
        await self._until(lambda: self._goodbye_answered or not self._connector.connected, LAST_WORDS)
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
