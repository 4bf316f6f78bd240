"""The client for code without asyncio: every call runs the async client's, on a background loop."""

import asyncio
import atexit
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent import futures
from dataclasses import replace
from datetime import datetime
from typing import Any, Self, Unpack

from tardis_client._connection.endpoint import Urls
from tardis_client._consume import declarations
from tardis_client._consume.declarations import HandlerOptions, LoopOptions, ScheduleOptions, Since
from tardis_client._loops import SyncEvents
from tardis_client._node.lifecycle import BackgroundLifecycle, Lifecycle, every_lifecycle
from tardis_client._payloads.text import as_text
from tardis_client._process import background
from tardis_client._state.states import Fields, KeyState
from tardis_client.client import DEFAULT_TIMEOUT, Client, Function
from tardis_client.errors import Duration, InvalidEvent
from tardis_client.events import NewEvent, Receipt, new_events
from tardis_client.protocol import Invalid

__all__ = ["SyncClient"]

EXIT_WITHIN = 5.0


class SyncClient:
    """Publishes and handles events like `Client`, but with blocking methods, for code without asyncio.

    Any thread may use it, and so may the child of a fork. Handlers run inside `with client` and during `client.run()`.
    Publishing needs neither.

    `url`, `token` and `ca_file` default to `TARDIS_URL`, `TARDIS_TOKEN` and `TARDIS_CA_FILE`, which are read on
    connecting. `concurrency` is how many events this node handles at once, and `grace` is how long closing waits for
    running handlers. Every duration is seconds, a `timedelta` or text like "10m".

    `rate`, such as "5/s", and `max_in_flight` limit the handlers of the whole client id, over all its nodes.
    """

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
        client = BackgroundClient(
            client_id,
            url=url,
            token=token,
            ca_file=ca_file,
            concurrency=concurrency,
            grace=grace,
            rate=rate,
            max_in_flight=max_in_flight,
        )
        self._lifecycle = client.lifecycle
        self.async_client: Client = client
        """The same node with async methods, which any event loop may await."""
        self.id = self.async_client.id
        self.on_missed = self.async_client.on_missed
        self.lifespan = self.async_client.lifespan
        self.middleware = self.async_client.middleware

    def publish(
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
        text = _text(payload, id)
        return background.wait(
            self.async_client.publish(
                type,
                text,
                id=id,
                key=key,
                headers=headers,
                delay=delay,
                at=at,
                timer=timer,
                expires=expires,
                group=group,
                cause=cause,
                timeout=timeout,
            )
        )

    def publish_many(
        self,
        events: Iterable[NewEvent | tuple[str, object] | Mapping[str, Any]],
        *,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> list[Receipt]:
        """Publish several events, of which the router stores all or none, and return their receipts in order.

        Each event is a `NewEvent`, a dict of its fields, or a `(type, payload)` pair. Errors are those of `publish`.
        """
        # Listed on the caller's thread: a generator may be reading from that thread's database connection.
        listed = [replace(event, payload=_text(event.payload, None)) for event in new_events(events)]
        return background.wait(self.async_client.publish_many(listed, timeout=timeout))

    def cancel(self, name: str, *, key: str | None = None, timeout: Duration = DEFAULT_TIMEOUT) -> bool:
        """Withdraw the timer with this name under `key`, or else under every key. Returns whether one was waiting.

        Raises `Refused` unless the token may publish the timer's type, and `TimedOut` if a router does not answer.
        """
        return background.wait(self.async_client.cancel(name, key=key, timeout=timeout))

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
        return self.async_client.on(*types, since=since, broadcast=broadcast, **options)

    def cron(
        self, expression: str, *, name: str, tz: str = "UTC", **options: Unpack[ScheduleOptions]
    ) -> Callable[[Function], Function]:
        """Have the decorated function run at the times of a cron expression, such as "0 2 * * *", on one node.

        The router keeps the schedule under `name`, and publishes each tick as an event with the payload `{"at": TIME}`.
        `tz` is a zone such as "Europe/Berlin". `max_attempts`, `backoff`, `timeout` and `priority` are as for `on`.
        """
        return self.async_client.cron(expression, name=name, tz=tz, **options)

    def every(
        self, interval: Duration, *, name: str, **options: Unpack[ScheduleOptions]
    ) -> Callable[[Function], Function]:
        """Have the decorated function run at this interval, on one node. The other arguments are those of `cron`."""
        return self.async_client.every(interval, name=name, **options)

    def events(
        self, *types: str, since: Since | str = None, broadcast: bool = False, **options: Unpack[LoopOptions]
    ) -> SyncEvents:
        """Receive events of these types in a `for` loop, instead of in a handler.

        Keep the result, and call its `ack` or `fail` for each event: nothing is acked by itself. The arguments are
        those of `on`, but for batches, which come from the result's `batches`.
        """
        return SyncEvents(self._lifecycle, declarations.of_loop(types, since, broadcast, options), broadcast)

    def get_state(self, key: str, *, of: str | None = None, fields: Fields = ()) -> KeyState | None:
        """Read the state of a key, or None if it has none.

        `of` names another client id to read from. Only the named `fields` are fetched; pass "all" for every one.
        """
        return background.wait(self.async_client.get_state(key, of=of, fields=fields))

    def list_states(
        self, *, of: str | None = None, labels: Iterable[str] = (), damaged: bool = False
    ) -> Iterator[KeyState]:
        """Iterate over the states that have all the `labels`, in the order of their keys and without their fields.

        `of` names another client id to read from. With `damaged`, only the states that are marked as damaged come.
        """
        found = self.async_client.list_states(of=of, labels=labels, damaged=damaged)

        async def take() -> KeyState | None:
            return await anext(found, None)

        while state := background.wait(take()):
            yield state

    def count_states(self, *, of: str | None = None) -> dict[str, int]:
        """Count the states that have each label, for this client id or the one named by `of`."""
        return background.wait(self.async_client.count_states(of=of))

    def ready(self, timeout: Duration = DEFAULT_TIMEOUT) -> None:
        """Wait until a router is reached, and every router that is up has stored the handlers' subscriptions.

        Raises `TimedOut` after `timeout`, and `CannotConnect` if the URL, the token or the certificate is wrong.
        """
        background.wait(self.async_client.ready(timeout))

    def run(self) -> None:
        """Handle events until the client is closed or interrupted. Running handlers then get their `grace`."""
        try:
            background.wait(self.async_client.run())
        except (KeyboardInterrupt, SystemExit):
            self.close()
            raise

    def close(self, grace: Duration | None = None) -> None:
        """Let running handlers finish, send their acks and all waiting publishes, and disconnect.

        Handlers that outlast `grace`, which defaults to the client's, are cancelled. Their events go back to the
        router, as do those that were not started.
        """
        try:
            background.wait(self.async_client.close(grace))
        except (KeyboardInterrupt, SystemExit):
            background.start(self.async_client.close(0))
            raise

    def __enter__(self) -> Self:
        background.wait(self.async_client.__aenter__())
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _text(payload: object, event_id: str | None) -> str:
    """The payload as text, made on the caller's thread: a model's validators may block, or use its database."""
    try:
        return payload if isinstance(payload, str) else as_text(payload)
    except Invalid as error:
        raise InvalidEvent(str(error), error.code, event_id) from None


class BackgroundClient(Client):
    """The `async_client` of a `SyncClient`.

    It passes each call to the background loop, so that blocking and async callers share one connection.
    """

    _new_lifecycle = BackgroundLifecycle

    @property
    def lifecycle(self) -> Lifecycle:
        return self._lifecycle

    async def publish(self, *arguments: Any, **options: Any) -> Receipt:
        return await self._lifecycle.on_own_loop(super().publish(*arguments, **options))

    async def publish_many(self, *arguments: Any, **options: Any) -> list[Receipt]:
        return await self._lifecycle.on_own_loop(super().publish_many(*arguments, **options))

    async def cancel(self, *arguments: Any, **options: Any) -> bool:
        return await self._lifecycle.on_own_loop(super().cancel(*arguments, **options))

    async def ready(self, timeout: Duration = DEFAULT_TIMEOUT) -> None:
        await self._lifecycle.on_own_loop(super().ready(timeout))

    async def run(self) -> None:
        try:
            await self._lifecycle.on_own_loop(super().run())
        except asyncio.CancelledError:
            if not background.is_current():  # Cancelling reaches the other loop, but does not wait for it.
                await self.close()
            raise

    async def close(self, grace: Duration | None = None) -> None:
        await self._lifecycle.on_own_loop(super().close(grace))

    async def __aenter__(self) -> Self:
        await self._lifecycle.on_own_loop(super().__aenter__())
        return self


@atexit.register
def _close_all() -> None:
    """Send the last acks and say goodbye. Being registered on import, this runs after the program's own hooks."""
    live = [each for each in every_lifecycle() if isinstance(each, BackgroundLifecycle) and each.live_node()]
    futures.wait([background.start(each.close(0)) for each in live], EXIT_WITHIN)
