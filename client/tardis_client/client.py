"""The asyncio client, with which a program publishes events and registers handlers for them."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import Any, Self, TypeVar, Unpack
from weakref import WeakValueDictionary

from tardis_client import _tracing
from tardis_client._connection.endpoint import Endpoint, Urls
from tardis_client._consume import declarations
from tardis_client._consume.declarations import HandlerOptions, LoopOptions, ScheduleOptions, Since
from tardis_client._consume.handlers import Handler, Registry
from tardis_client._consume.middleware import check_middleware
from tardis_client._consume.origins import Origin
from tardis_client._loops import Events
from tardis_client._node.lifecycle import Lifecycle
from tardis_client._node.lifespans import as_context_manager
from tardis_client._publish.publisher import LATE_BY
from tardis_client._state import states
from tardis_client.errors import ClientClosed, Duration, InvalidEvent, TimedOut, seconds
from tardis_client.events import NewEvent, Receipt, new_events, to_row
from tardis_client.protocol import MAX_CREDIT, MAX_TIMEOUT, Frame, Invalid, check_client_id, check_name
from tardis_client.protocol.options import check_options

__all__ = ["Client"]

Function = TypeVar("Function", bound=Callable[..., Any])

DEFAULT_TIMEOUT = 15.0

_clients: WeakValueDictionary[int, "Client"] = WeakValueDictionary()
_keepers: list[list["Client"]] = []


class Client:
    """Publishes and handles events, as one node of a client id. Nodes with the same id share that id's events.

    It connects when first used, and reconnects by itself. Handlers run inside `async with client` and during `await
    client.run()`. Publishing needs neither.

    `url`, `token` and `ca_file` default to `TARDIS_URL`, `TARDIS_TOKEN` and `TARDIS_CA_FILE`, which are read on
    connecting. `concurrency` is how many events this node handles at once, and `grace` is how long closing waits for
    running handlers. Every duration is seconds, a `timedelta` or text like "10m".

    `rate`, such as "5/s", and `max_in_flight` limit the handlers of the whole client id, over all its nodes.
    """

    _new_lifecycle = Lifecycle
    _named_only = False
    """Whether the options that it does not set stay as they are, as they should for a tool that only looks in."""

    def __init__(
        self,
        client_id: str,
        *,
        url: Urls = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        concurrency: int = 16,
        grace: Duration = 25.0,
        rate: str | None = None,
        max_in_flight: int | None = None,
    ) -> None:
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CREDIT:
            raise ValueError(f"concurrency must be a whole number from 1 to {MAX_CREDIT}, not {concurrency!r}")
        self.id = check_client_id(client_id)

        def endpoints() -> list[Endpoint]:
            return Endpoint.resolve(url, token, ca_file)

        registry = Registry(check_options({"rate": rate, "max_in_flight": max_in_flight}), self._named_only)
        self._lifecycle = self._new_lifecycle(
            self.id, endpoints, concurrency, seconds(grace), Origin.of(Client), registry
        )
        _clients[id(self)] = self
        for kept in _keepers:
            kept.append(self)

    @property
    def concurrency(self) -> int:
        """How many events this node handles at once. A new value holds from when the client is next opened."""
        return self._lifecycle.concurrency

    @concurrency.setter
    def concurrency(self, concurrency: int) -> None:
        self._lifecycle.concurrency = concurrency

    @property
    def grace(self) -> float:
        """How many seconds `close` waits for running handlers."""
        return self._lifecycle.grace

    @grace.setter
    def grace(self, grace: Duration) -> None:
        self._lifecycle.grace = seconds(grace)

    @property
    def async_client(self) -> "Client":
        """This same client. A `SyncClient` has the attribute too, so code can accept either kind."""
        return self

    async def publish(
        self,
        type: str,
        payload: object,
        *,
        id: str | None = None,
        key: str | None = None,
        headers: Mapping[str, str] | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        timer: str | None = None,
        expires: Duration | datetime | None = None,
        group: str | None = None,
        cause: str | None = None,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> Receipt:
        """Publish one event, and return its receipt once it is on the router's disk.

        A `str` payload is sent as it is, and any other as JSON. Publishing the same `id` again within the router's
        `delivery.dedup_window` stores nothing and returns the first receipt. Events with the same `key` are handled one
        at a time, in order. `delay` or `at` holds the event back until later, and `timer` names it meanwhile, so that
        publishing under that name and key again replaces it. No attempt starts after `expires`, which is a time, or a
        duration from when the event is due. The events of different `group`s, such as tenants, take turns.
        `cause` is the id of the event that this one answers, which inside a handler is that handler's by default.

        Raises `InvalidEvent` for a bad event, `Refused` if the router says no, and `TimedOut` if no answer comes within
        `timeout`. Each error's `maybe_stored` tells whether the event may have been stored all the same.
        """
        try:
            row = to_row(type, payload, id, key, headers, delay, at, timer, expires, group, cause)
            wait = DEFAULT_TIMEOUT if timeout is DEFAULT_TIMEOUT else _checked_timeout(timeout)
            if _tracing.is_on():
                with _tracing.publishing([row], self.id) as (row,):
                    return await self._lifecycle.started_node().publisher.publish(row, wait)
            return await self._lifecycle.started_node().publisher.publish(row, wait)
        except Invalid as error:
            raise InvalidEvent(str(error), error.code, id) from None

    async def publish_many(
        self,
        events: Iterable[NewEvent | tuple[str, object] | Mapping[str, Any]],
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> list[Receipt]:
        """Publish several events, of which the router stores all or none, and return their receipts in order.

        Each event is a `NewEvent`, a dict of its fields, or a `(type, payload)` pair. Errors are those of `publish`.
        """
        try:
            if not (new := new_events(events)):
                return []
            rows = [
                to_row(e.type, e.payload, e.id, e.key, e.headers, e.delay, e.at, e.timer, e.expires, e.group, e.cause)
                for e in new
            ]
            wait = _checked_timeout(timeout)
            with _tracing.publishing(rows, self.id) as rows:
                return await self._lifecycle.started_node().publisher.publish_many(rows, wait)
        except Invalid as error:
            raise InvalidEvent(str(error), error.code) from None

    async def cancel(self, name: str, *, key: str | None = None, timeout: Duration = DEFAULT_TIMEOUT) -> bool:
        """Withdraw the timer with this name under `key`, or else under every key. Returns whether one was waiting.

        Raises `Refused` unless the token may publish the timer's type, and `TimedOut` if a router does not answer.
        """
        try:
            name, wait = check_name("timer", name), _checked_timeout(timeout)
            key = None if key is None else check_name("key", key)
        except Invalid as error:
            raise InvalidEvent(str(error), error.code) from None
        publisher = self._lifecycle.started_node().publisher
        return await publisher.cancel(name, key, wait, lambda: len(self._lifecycle.endpoints()))

    def on(
        self, *types: str, since: Since | str = None, broadcast: bool = False, **options: Unpack[HandlerOptions]
    ) -> Callable[[Function], Function]:
        """Register the decorated function as a handler of these event types, in which `*` matches any text.

        The event is acked when the handler returns, and tried again if it raises, until `max_attempts` are used up. A
        plain `def` runs on a thread. `since` is where a new subscription starts: "now", "earliest" or a time. With
        `broadcast`, every running node gets each event, with no history and no retries.

        Over all nodes, `rate` limits how often the handler starts, and `max_in_flight` and `max_per_group` how many
        run at once. A higher `priority` goes first. `backoff` is the first and the longest wait after a failure, and
        `timeout` how long one call may take. With `batch`, the handler gets a list of up to that many events, once
        there are so many or the first has waited for `batch_wait`.
        """
        return self._registering(declarations.of_handler(types, since, broadcast, options), broadcast)

    def cron(
        self, expression: str, *, name: str, tz: str = "UTC", **options: Unpack[ScheduleOptions]
    ) -> Callable[[Function], Function]:
        """Have the decorated function run at the times of a cron expression, such as "0 2 * * *", on one node.

        The router keeps the schedule under `name`, and publishes each tick as an event with the payload `{"at": TIME}`.
        `tz` is a zone such as "Europe/Berlin". `max_attempts`, `backoff`, `timeout` and `priority` are as for `on`.
        """
        return self._registering(declarations.of_schedule(self.id, name, {"cron": expression, "tz": tz}, options))

    def every(
        self, interval: Duration, *, name: str, **options: Unpack[ScheduleOptions]
    ) -> Callable[[Function], Function]:
        """Have the decorated function run at this interval, on one node. The other arguments are those of `cron`."""
        return self._registering(declarations.of_schedule(self.id, name, {"every": interval}, options))

    def events(
        self, *types: str, since: Since | str = None, broadcast: bool = False, **options: Unpack[LoopOptions]
    ) -> Events:
        """Receive events of these types in an `async for` loop, instead of in a handler.

        Keep the result, and call its `ack` or `fail` for each event: nothing is acked by itself. The arguments are
        those of `on`, but for batches, which come from the result's `batches`.
        """
        return Events(self._lifecycle, declarations.of_loop(types, since, broadcast, options), broadcast)

    def on_missed(self, function: Function) -> Function:
        """Register a function, of no arguments, to call whenever this node may have missed broadcast events."""
        self._lifecycle.registry.on_missed.register(function, Handler.without_arguments(function))
        return function

    def lifespan(self, function: Function) -> Function:
        """Register a generator, async or not, that sets up what the handlers need and then cleans it up.

        What precedes its `yield` runs in each process before the first event, and the rest runs after the last.
        """
        if self._lifecycle.handling:
            raise RuntimeError("the client's handlers are running already; register the lifespan before that")
        self._lifecycle.registry.lifespans.register(function, as_context_manager(function))
        return function

    def middleware(self, function: Function) -> Function:
        """Register an `async def wrap(event, call_next)` that runs around every handler of this client.

        `await call_next(event)` runs the handler, and raises what that raises. The first registered is the outermost.
        """
        check_middleware(function)
        self._lifecycle.registry.middleware.register(function, function)
        return function

    async def get_state(self, key: str, *, of: str | None = None, fields: states.Fields = ()) -> states.KeyState | None:
        """Read the state of a key, or None if it has none.

        `of` names another client id to read from. Only the named `fields` are fetched; pass "all" for every one.
        """
        return await states.get_state(self._read, key, of or self.id, fields)

    def list_states(
        self, *, of: str | None = None, labels: Iterable[str] = (), damaged: bool = False
    ) -> AsyncIterator[states.KeyState]:
        """Iterate over the states that have all the `labels`, in the order of their keys and without their fields.

        `of` names another client id to read from. With `damaged`, only the states that are marked as damaged come.
        """
        return states.list_states(self._each_router(), of or self.id, labels, damaged)

    async def count_states(self, *, of: str | None = None) -> dict[str, int]:
        """Count the states that have each label, for this client id or the one named by `of`."""
        return await states.count_states(self._each_router(), of or self.id)

    async def ready(self, timeout: Duration = DEFAULT_TIMEOUT) -> None:
        """Wait until a router is reached, and every router that is up has stored the handlers' subscriptions.

        Raises `TimedOut` after `timeout`, and `CannotConnect` if the URL, the token or the certificate is wrong.
        """
        await asyncio.sleep(0)  # A task that was just made to call `run` gets to do so first.
        node, timeout = self._lifecycle.started_node(), seconds(timeout)
        waiting = asyncio.ensure_future(node.wait_until_ready())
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
        """Handle events until this is cancelled or the client is closed. Running handlers then get their `grace`."""
        node = self._lifecycle.start_handling()
        try:
            failure = await asyncio.shield(node.ended)
        except asyncio.CancelledError:
            await self.close()
            raise
        if failure:
            raise failure

    async def close(self, grace: Duration | None = None) -> None:
        """Let running handlers finish, send their acks and all waiting publishes, and disconnect.

        Handlers that outlast `grace`, which defaults to the client's, are cancelled. Their events go back to the
        router, as do those that were not started.
        """
        await self._lifecycle.close(self.grace if grace is None else seconds(grace))

    async def __aenter__(self) -> Self:
        try:
            await self._lifecycle.start_handling().wait_for_lifespans()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _registering(self, declared: list[Frame], broadcast: bool = False) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self._lifecycle.registry.of_kind(broadcast).add(function, declared, sys._getframe(1).f_locals)
            if node := self._lifecycle.live_node():
                node.loop.call_soon_threadsafe(node.handlers_changed)
            return function

        return register

    def _each_router(self) -> list[states.Ask]:
        return [partial(self._read, position=position) for position in range(len(self._lifecycle.endpoints()))]

    async def _read(self, request: Frame, position: int | None = None) -> Frame:
        async def ask() -> Frame:
            return await self._lifecycle.started_node().readers.ask(request, position)

        return await self._lifecycle.on_own_loop(ask())


def clients_with_handlers(load: Callable[[], object]) -> list[Client]:
    """Call `load`, and give this process's clients that have a handler, even one that it made and did not keep."""
    _keepers.append([])
    try:
        load()
        return [client for client in list(_clients.values()) if client._lifecycle.registry.has_handlers]
    finally:
        _keepers.pop()


def _checked_timeout(timeout: Duration) -> float:
    wait = seconds(timeout)
    if not isinstance(wait, (int, float)) or not 0 < wait <= MAX_TIMEOUT:
        raise Invalid(f"timeout must be more than 0 and at most {MAX_TIMEOUT} seconds")
    return min(wait, MAX_TIMEOUT / (1 + LATE_BY))  # Past the longest, the router may not know a resend.
