"""The client for code without asyncio: every call runs the async client's, on a background loop."""

import asyncio
import atexit
import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent import futures
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any, Self, TypeVar

from tardis_client import background
from tardis_client.client import DEFAULT_TIMEOUT, Client, Function, every_client
from tardis_client.endpoint import Urls
from tardis_client.events import NewEvent, Receipt
from tardis_client.handlers import Since
from tardis_client.loops import SyncEvents
from tardis_client.states import Fields, KeyState

Result = TypeVar("Result")

EXIT_WITHIN = 5.0


class SyncClient:
    """`Client` with blocking methods. Any thread may use it, and so may the child of a fork."""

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
        self.async_client: Client = _BackgroundClient(
            client_id, url=url, token=token, ca_file=ca_file, concurrency=concurrency, grace=grace
        )
        """The same node with async methods, which any event loop may await."""
        self.id = self.async_client.id
        self.on_missed = self.async_client.on_missed

    def publish(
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
        """Returns once the event is on the router's disk."""
        return background.wait(
            self.async_client.publish(
                type, payload, id=id, key=key, headers=headers, delay=delay, at=at, timeout=timeout
            )
        )

    def publish_many(
        self,
        events: Iterable[NewEvent | tuple[str, object] | Mapping[str, Any]],
        *,
        timeout: float | timedelta = DEFAULT_TIMEOUT,
    ) -> list[Receipt]:
        """Store all of the events or none."""
        # Listed on the caller's thread: a generator may be reading from that thread's database connection.
        return background.wait(self.async_client.publish_many(list(events), timeout=timeout))

    def on(
        self, *types: str, since: Since | str = None, max_attempts: int | None = None, broadcast: bool = False
    ) -> Callable[[Function], Function]:
        """Register a handler for these types or patterns. Returning acks the event; raising retries it."""
        return self.async_client.on(*types, since=since, max_attempts=max_attempts, broadcast=broadcast)

    def events(
        self, *types: str, since: Since | str = None, max_attempts: int | None = None, broadcast: bool = False
    ) -> SyncEvents:
        """Events for a `for` loop. Asking for the next one acks the last; leaving the loop does not."""
        return SyncEvents(self.async_client._loop_opener(types, since, max_attempts, broadcast))

    def get_state(self, key: str, *, of: str | None = None, fields: Fields = ()) -> KeyState | None:
        """The state of a key, for this client id or `of` another, with the named fields or "all"."""
        return background.wait(self.async_client.get_state(key, of=of, fields=fields))

    def list_states(
        self, *, of: str | None = None, labels: Iterable[str] = (), damaged: bool = False
    ) -> Iterator[KeyState]:
        """The states that have all the labels, by key and without fields. With `damaged`, only the marked ones."""
        found = self.async_client.list_states(of=of, labels=labels, damaged=damaged)

        async def take() -> KeyState | None:
            return await anext(found, None)

        while state := background.wait(take()):
            yield state

    def count_states(self, *, of: str | None = None) -> dict[str, int]:
        """How many states have each label."""
        return background.wait(self.async_client.count_states(of=of))

    def ready(self, timeout: float | timedelta = DEFAULT_TIMEOUT) -> None:
        """Wait until a router is reached, and all that are up have stored the running handlers' subscriptions."""
        background.wait(self.async_client.ready(timeout))

    def run(self) -> None:
        """Handle events until closed or interrupted. Either way, running handlers get their `grace`."""
        try:
            background.wait(self.async_client.run())
        except (KeyboardInterrupt, SystemExit):
            self.close()
            raise

    def close(self, grace: float | timedelta | None = None) -> None:
        """Finish running handlers, send their acks and all publishes, and give the other events back."""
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


class _BackgroundClient(Client):
    """Its node always lives on the background loop, so that blocking and async callers share one connection."""

    async def publish(self, *arguments: Any, **options: Any) -> Receipt:
        return await self._on_own_loop(super().publish(*arguments, **options))

    async def publish_many(self, *arguments: Any, **options: Any) -> list[Receipt]:
        return await self._on_own_loop(super().publish_many(*arguments, **options))

    async def ready(self, timeout: float | timedelta = DEFAULT_TIMEOUT) -> None:
        await self._on_own_loop(super().ready(timeout))

    async def run(self) -> None:
        try:
            await self._on_own_loop(super().run())
        except asyncio.CancelledError:
            if not background.is_current():  # Cancelling reaches the other loop, but does not wait for it.
                await self.close()
            raise

    async def close(self, grace: float | timedelta | None = None) -> None:
        await self._on_own_loop(super().close(grace))

    async def __aenter__(self) -> Self:
        await self._on_own_loop(super().__aenter__())
        return self

    async def _on_own_loop(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        return await (coroutine if background.is_current() else asyncio.wrap_future(background.start(coroutine)))

    def __del__(self) -> None:
        """The background loop never ends, so a client that was dropped would stay connected for ever."""
        with suppress(AttributeError):  # Its arguments were refused.
            if (node := self._live_node()) and not self._handling:
                node.loop.call_soon_threadsafe(node.close, self.grace)


@atexit.register
def _close_all() -> None:
    """Send the last acks and say goodbye. Being registered on import, this runs after the program's own hooks."""
    clients = [client for client in every_client() if isinstance(client, _BackgroundClient) and client._live_node()]
    futures.wait([background.start(client.close(0)) for client in clients], EXIT_WITHIN)
