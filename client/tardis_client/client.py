"""The library's front: publish events, and register handlers for them."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Self, TypeVar
from weakref import WeakValueDictionary

from tardis_client import states, tracing
from tardis_client.endpoint import Endpoint, Urls
from tardis_client.errors import ClientClosed, InvalidEvent, TimedOut, seconds
from tardis_client.events import NewEvent, Receipt, as_text, to_wire
from tardis_client.handlers import Handler, Registry, Since, declaration
from tardis_client.loops import Events, Open
from tardis_client.node import Node
from tardis_client.protocol import MAX_BATCH, MAX_CREDIT, MAX_TIMEOUT, Frame, Invalid, check_client_id
from tardis_client.publisher import LATE_BY

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")

DEFAULT_TIMEOUT = 15.0

_clients: WeakValueDictionary[int, "Client"] = WeakValueDictionary()


def every_client() -> list["Client"]:
    """Those of this process. Another thread may be making one meanwhile, which `values` would not survive."""
    return [client for reference in _clients.valuerefs() if (client := reference())]


class Client:
    """One node of a client id. It connects when first used, and reconnects by itself.

    Handlers run inside `async with client` and during `await client.run()`. Publishing needs neither.
    """

    def __init__(
        self,
        client_id: str,
        *,
        url: Urls = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        concurrency: int = 16,
        grace: float | timedelta = 25.0,
    ) -> None:
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CREDIT:
            raise ValueError(f"concurrency must be a whole number from 1 to {MAX_CREDIT}, not {concurrency!r}")
        self.id = check_client_id(client_id)
        self.concurrency = concurrency
        self.grace = seconds(grace)
        self._endpoints: Callable[[], list[Endpoint]] = lambda: Endpoint.resolve(url, token, ca_file)
        self._registry = Registry()
        self._node: Node | None = None
        self._parents: list[Node] = []
        self._closed = self._handling = False
        _clients[id(self)] = self

    @property
    def async_client(self) -> "Client":
        """Itself. A `SyncClient` has this too, so code that takes either need not tell them apart."""
        return self

    async def publish(
        self,
        type: str,
        payload: object,
        *,
        id: str | None = None,
        key: str | None = None,
        headers: Mapping[str, str] | None = None,
        delay: float | timedelta | None = None,
        at: datetime | None = None,
        timeout: float | timedelta = DEFAULT_TIMEOUT,
    ) -> Receipt:
        """Returns once the event is on the router's disk. A `str` payload is sent as it is; any other as JSON."""
        try:
            text = payload if isinstance(payload, str) else as_text(payload)
            wait = DEFAULT_TIMEOUT if timeout is DEFAULT_TIMEOUT else _checked_timeout(timeout)
            if tracing.is_on():
                with tracing.publishing([event := to_wire(type, text, id, key, headers, delay, at)], self.id):
                    return await self._started_node().publisher.publish(event, wait)
            publisher = self._started_node().publisher
            plain = id is None and headers is None and delay is None and at is None
            stored = publisher.publish_next(type, text, key, wait) if plain else None
            return await (stored or publisher.publish(to_wire(type, text, id, key, headers, delay, at), wait))
        except Invalid as error:
            raise InvalidEvent(str(error), error.code, id) from None

    async def publish_many(
        self,
        events: Iterable[NewEvent | tuple[str, object] | Mapping[str, Any]],
        *,
        timeout: float | timedelta = DEFAULT_TIMEOUT,
    ) -> list[Receipt]:
        """Store all of the events or none. Each is a `NewEvent`, its fields as a dict, or `(type, payload)`."""
        try:
            new = list(map(_new_event, events))
            if len(new) > MAX_BATCH:
                raise Invalid(f"batch has {len(new):,} events; the limit is {MAX_BATCH:,}", "too_large")
            if not new:
                return []
            wire = [to_wire(e.type, e.payload, e.id, e.key, e.headers, e.delay, e.at) for e in new]
            wait = _checked_timeout(timeout)
            with tracing.publishing(wire, self.id):
                return await self._started_node().publisher.publish_many(wire, wait)
        except Invalid as error:
            raise InvalidEvent(str(error), error.code) from None

    def on(
        self, *types: str, since: Since | str = None, max_attempts: int | None = None, broadcast: bool = False
    ) -> Callable[[Function], Function]:
        """Register a handler for these types or patterns. Returning acks the event; raising retries it."""
        declarations = _declarations(types, since, max_attempts, broadcast)

        def register(function: Function) -> Function:
            self._registry.of_kind(broadcast).add(function, declarations, sys._getframe(1).f_locals)
            if node := self._live_node():
                node.loop.call_soon_threadsafe(node.handlers_changed)
            return function

        return register

    def events(
        self, *types: str, since: Since | str = None, max_attempts: int | None = None, broadcast: bool = False
    ) -> Events:
        """Events for an `async for` loop. Asking for the next one acks the last; leaving the loop does not."""
        return Events(self._loop_opener(types, since, max_attempts, broadcast), self._on_own_loop)

    def on_missed(self, function: Function) -> Function:
        """Register a function, of no arguments, to call whenever this node may have missed broadcast events."""
        self._registry.on_missed.append(Handler.of(function))
        return function

    async def get_state(self, key: str, *, of: str | None = None, fields: states.Fields = ()) -> states.KeyState | None:
        """The state of a key, for this client id or `of` another, with the named fields or "all"."""
        return await states.get_state(self._read, key, of or self.id, fields)

    def list_states(
        self, *, of: str | None = None, labels: Iterable[str] = (), damaged: bool = False
    ) -> AsyncIterator[states.KeyState]:
        """The states that have all the labels, by key and without fields. With `damaged`, only the marked ones."""
        return states.list_states(self._each_router(), of or self.id, labels, damaged)

    async def count_states(self, *, of: str | None = None) -> dict[str, int]:
        """How many states have each label."""
        return await states.count_states(self._each_router(), of or self.id)

    async def ready(self, timeout: float | timedelta = DEFAULT_TIMEOUT) -> None:
        """Wait until a router is reached, and all that are up have stored the running handlers' subscriptions."""
        await asyncio.sleep(0)  # A task that was just made to call `run` gets to do so first.
        node, timeout = self._started_node(), seconds(timeout)
        waiting = asyncio.ensure_future(node.ready.wait())
        try:
            either: list[asyncio.Future[Any]] = [waiting, node.ended]
            done, _ = await asyncio.wait(either, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            waiting.cancel()
        if node.ended.done():
            raise node.ended.result() or ClientClosed("the client was closed first", "closed")
        if not done:
            raise TimedOut(f"gave up after {timeout:g} s: {node.trouble() or 'no answer'}", "timeout")

    async def run(self) -> None:
        """Handle events until cancelled or closed. Either way, running handlers get their `grace`."""
        node = self._open()
        try:
            failure = await asyncio.shield(node.ended)
        except asyncio.CancelledError:
            await self.close()
            raise
        if failure:
            raise failure

    async def close(self, grace: float | timedelta | None = None) -> None:
        """Finish running handlers, send their acks and all publishes, and give the other events back."""
        await asyncio.sleep(0)  # A task that was just made to call `publish` or `run` gets to do so first.
        self._closed, self._handling = True, False
        if node := self._live_node():
            ended = node.close(self.grace if grace is None else seconds(grace))
            # A handler that waited for its own client here would be waiting for itself.
            if not node.is_calling():
                await asyncio.shield(ended)

    async def __aenter__(self) -> Self:
        self._open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> Node:
        self._closed, self._handling = False, True
        node = self._started_node()
        node.start_handling()
        return node

    def _loop_opener(self, types: Sequence[str], since: Since | str, max_attempts: int | None, broadcast: bool) -> Open:
        declarations = _declarations(types, since, max_attempts, broadcast)

        def open_node(handler: Callable[..., Any]) -> Node:
            registry = Registry(on_missed=self._registry.on_missed)
            registry.of_kind(broadcast).add(handler, declarations, {})
            return self._started_node().branch(registry)

        return open_node

    async def _on_own_loop(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return await coroutine

    def _each_router(self) -> list[states.Ask]:
        return [partial(self._read, position=position) for position in range(len(self._endpoints()))]

    async def _read(self, request: Frame, position: int | None = None) -> Frame:
        async def ask() -> Frame:
            return await self._started_node().readers.ask(request, position)

        return await self._on_own_loop(ask())

    def _live_node(self) -> Node | None:
        node = self._node
        if node is not None and node.pid != os.getpid():
            # After a fork, the parent's connection must be neither used nor torn down.
            self._parents.append(node)
            node = self._node = None
            self._handling = False
        return None if node is None or node.ended.done() or node.loop.is_closed() else node

    def _started_node(self) -> Node:
        node = self._live_node()
        if node is None:
            if self._closed:
                raise ClientClosed("the client is closed; open it again with `async with` or `run`", "closed")
            node = self._node = Node(self.id, self._endpoints, self.concurrency, self._registry)
            if self._handling:
                node.start_handling()
        elif node.loop is not asyncio.get_running_loop():
            raise RuntimeError("this client is in use on another event loop; each loop needs its own")
        return node


def _checked_timeout(timeout: float | timedelta) -> float:
    wait = seconds(timeout)
    if not isinstance(wait, (int, float)) or not 0 < wait <= MAX_TIMEOUT:
        raise Invalid(f"timeout must be more than 0 and at most {MAX_TIMEOUT} seconds")
    return min(wait, MAX_TIMEOUT / (1 + LATE_BY))  # Past the longest, the router may not know a resend.


def _declarations(types: Sequence[str], since: Since | str, max_attempts: int | None, broadcast: bool) -> list[Frame]:
    if not types or callable(types[0]):
        raise TypeError('name the types to handle, as in @client.on("invoice.*")')
    if broadcast and (since is not None or max_attempts is not None):
        raise ValueError("a broadcast has no history and no retries, so no since or max_attempts")
    return [declaration(pattern, since, max_attempts) for pattern in types]


def _new_event(event: NewEvent | tuple[str, object] | Mapping[str, Any]) -> NewEvent:
    match event:
        case NewEvent():
            return event
        case (event_type, payload):
            return NewEvent(event_type, payload)
        case {"type": _, "payload": _} if NewEvent.__dataclass_fields__.keys() >= event.keys():
            return NewEvent(**event)
    raise Invalid("each event must be a NewEvent, a dict of its fields, or a (type, payload) pair")
