"""The real server on a thread of the test's process, and what a test can ask of it."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pytest

from tardis import config
from tardis.engine.runtime import Clock
from tardis.errors import CannotStart
from tardis.server.server import Server
from tardis.testing.timeline import Failure, Outcome, SkippingWall, Timeline
from tardis_client import Event
from tardis_client._node.fixture_clients import FixtureClients
from tardis_client.errors import seconds
from tardis_client.protocol.durations import parse_duration

Result = TypeVar("Result")

DEFAULTS = {"server.port": 0, "storage.min_free": "1MiB"}
TIMEOUT = 30.0


class RouterFixture:
    """What `tardis_router` gives. An async test awaits the same methods on `aio`."""

    def __init__(self, url: str, timeline: Timeline, loop: asyncio.AbstractEventLoop) -> None:
        self.url = url
        self.aio = AsyncRouterFixture(timeline, loop)
        self._timeline = timeline
        self._loop = loop

    @property
    def now(self) -> datetime:
        """The router's time, with all that was skipped."""
        return datetime.fromtimestamp(self._timeline.wall(), UTC)

    def published(self, pattern: str = "*") -> list[Event]:
        """Every event stored so far whose type matches, oldest first."""
        return asyncio.run_coroutine_threadsafe(self._timeline.published(pattern), self._loop).result()

    def wait_until_handled(self, *, allow_failures: bool = False, timeout: float = TIMEOUT) -> list[Failure]:
        """Wait for every event that is due. Fails the test with the traceback of a handler that raised."""
        __tracebackhide__ = True
        return self._wait(self._timeline.wait_until_handled(allow_failures, timeout))

    def skip(
        self, duration: float | str | timedelta, *, allow_failures: bool = False, timeout: float = TIMEOUT
    ) -> list[Failure]:
        """Move the router's time on. What comes due is handled in order, each before time moves further."""
        __tracebackhide__ = True
        return self._wait(self._timeline.skip(parse_duration(duration), allow_failures, timeout))

    def _wait(self, coroutine: Coroutine[Any, Any, Outcome]) -> list[Failure]:
        __tracebackhide__ = True
        if asyncio._get_running_loop() is not None:
            coroutine.close()
            raise RuntimeError("this would block the test's event loop; await the same method of tardis_router.aio")
        return _judge(asyncio.run_coroutine_threadsafe(coroutine, self._loop).result())


class AsyncRouterFixture:
    """The methods of `RouterFixture`, for an async test to await."""

    def __init__(self, timeline: Timeline, loop: asyncio.AbstractEventLoop) -> None:
        self._timeline = timeline
        self._loop = loop

    async def published(self, pattern: str = "*") -> list[Event]:
        return await self._wait(self._timeline.published(pattern))

    async def wait_until_handled(self, *, allow_failures: bool = False, timeout: float = TIMEOUT) -> list[Failure]:
        __tracebackhide__ = True
        return _judge(await self._wait(self._timeline.wait_until_handled(allow_failures, timeout)))

    async def skip(
        self, duration: float | str | timedelta, *, allow_failures: bool = False, timeout: float = TIMEOUT
    ) -> list[Failure]:
        __tracebackhide__ = True
        return _judge(await self._wait(self._timeline.skip(parse_duration(duration), allow_failures, timeout)))

    async def _wait(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        await asyncio.sleep(0)  # A task that was just made to publish or to run a client gets to do so first.
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, self._loop))


def _judge(outcome: Outcome) -> list[Failure]:
    __tracebackhide__ = True
    if outcome.complaint:
        raise AssertionError(outcome.complaint)
    return outcome.failures


@contextmanager
def running_router(given: Mapping[str, object]) -> Iterator[RouterFixture]:
    """Run a router in a temporary directory. `given` holds settings with names like `delivery_retry_first`."""
    with TemporaryDirectory(prefix="tardis-") as folder, pytest.MonkeyPatch.context() as patch:
        settings, wall = _settings(Path(folder), given), SkippingWall()
        server = Server(settings, Clock(wall=wall), owns_process=False)
        with _serving(server) as loop:
            patch.setenv("TARDIS_URL", server.url)
            patch.delenv("TARDIS_TOKEN", raising=False)
            patch.delenv("TARDIS_CA_FILE", raising=False)
            if token := settings.auth.admin_token or settings.auth.client_token:
                patch.setenv("TARDIS_TOKEN", token.get_secret_value())
            clients = FixtureClients(server.url)
            try:
                yield RouterFixture(server.url, Timeline(server.engine.operator, wall, clients), loop)
            finally:
                clients.release()


def _settings(folder: Path, given: Mapping[str, object]) -> config.Settings:
    """Neither the project's `application.toml` nor the environment has a say."""
    empty = folder / "application.toml"
    empty.touch()
    named = {name.replace("_", ".", 1): seconds(v) if isinstance(v, timedelta) else v for name, v in given.items()}
    try:
        return config.load(empty, {}, DEFAULTS | named)
    except CannotStart as error:
        raise ValueError(f"the tardis marker: {str(error).partition(': ')[2]}") from None


@contextmanager
def _serving(server: Server) -> Iterator[asyncio.AbstractEventLoop]:
    started: Future[asyncio.AbstractEventLoop] = Future()
    ended: Future[None] = Future()

    async def serve() -> None:
        operator = server.engine.operator
        async with operator.keep_history():  # No history goes, however much time is skipped.
            await server.run(lambda: started.set_result(asyncio.get_running_loop()))

    def work() -> None:
        try:
            ended.set_result(asyncio.run(serve()))
        except BaseException as error:
            (ended if started.done() else started).set_exception(error)

    thread = threading.Thread(target=work, name="tardis-router", daemon=True)
    thread.start()
    loop = started.result()
    try:
        yield loop
    finally:
        if not ended.done():
            loop.call_soon_threadsafe(server.stop)
        thread.join()
        ended.result()
