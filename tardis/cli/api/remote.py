"""HTTP calls to a running router. Whatever goes wrong is a `TardisError` with a message of one line."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import quote

import aiohttp
import orjson
from yarl import URL

from tardis_client import CannotConnect, Refused, TardisError
from tardis_client._connection.connector import describe
from tardis_client._connection.endpoint import Endpoint
from tardis_client._connection.shards import number_in
from tardis_client.protocol import Shard

REACH_WITHIN = 4.0
ANSWER_WITHIN = 35.0
"""Longer than the router waits for its disk, so that its own account of a slow write arrives first."""
RECONNECT_EVERY = 0.5
LEAD_WITHIN = 10.0
"""Long enough for a standby to take over."""

Query = Sequence[tuple[str, str]]
Result = TypeVar("Result")


class RemoteRouter:
    """One router's HTTP API. With several addresses, each call goes to the one that leads.

    A path is given as its segments, and each is quoted, so no name can reach another path.
    """

    def __init__(self, http: aiohttp.ClientSession, endpoint: Endpoint) -> None:
        self.url = str(endpoint)
        self._http = http
        self._endpoint = endpoint

    async def reach(self, within: float = REACH_WITHIN) -> None:
        """Fail soon unless a router answers. The library would go on trying, and a real call may wait long."""
        await _first([self._reach(url, min(within, REACH_WITHIN)) for url in self._endpoint.urls])

    async def shard(self) -> Shard | None:
        """Which shard the router is, if any.

        It is asked where no token is needed, since a token that may publish need not be allowed to view the status.
        """
        try:
            return number_in(await self._call("GET", ["healthz"], ANSWER_WITHIN))
        except Refused as refusal:
            raise Refused(f"{self.url}: {refusal}", refusal.code) from None

    async def get(self, *path: str, query: Query | None = None) -> Any:
        return await self._call("GET", ["v1", *path], ANSWER_WITHIN, query=query)

    async def post(self, *path: str, body: object) -> Any:
        return await self._call("POST", ["v1", *path], ANSWER_WITHIN, body=body)

    async def delete(self, *path: str, query: Query | None = None) -> Any:
        return await self._call("DELETE", ["v1", *path], ANSWER_WITHIN, query=query)

    def stream(
        self, method: str, *path: str, query: Query | None = None, body: object = None, accept: str = "*/*"
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        """Open a response whose body may take any time. A break while it is read is a `CannotConnect`."""
        timeout = aiohttp.ClientTimeout(total=None, connect=REACH_WITHIN)
        return self._open(method, ["v1", *path], timeout, query, body, accept)

    async def follow(self, *path: str, query: Query | None = None, wait: bool = False) -> AsyncGenerator[Any, None]:
        """The messages of a stream of server-sent events, for ever. Each loss of the router gives one None.

        With `wait`, so does a router that is not there at the start.
        """
        limits = aiohttp.ClientTimeout(total=None, connect=REACH_WITHIN, sock_read=ANSWER_WITHIN)
        ever_heard = heard = wait
        while True:
            try:
                if wait:
                    await self.reach()
                async with self._open("GET", ["v1", *path], limits, query, None, "text/event-stream") as response:
                    async for line in lines(response):
                        if line.startswith(b"data:"):
                            heard = ever_heard = True
                            yield orjson.loads(line.removeprefix(b"data:"))
            except TardisError as error:
                if not ever_heard or error.code not in ("unreachable", "unavailable"):
                    raise
            if heard:
                yield None
            heard = False
            await asyncio.sleep(RECONNECT_EVERY)

    async def _reach(self, url: URL, within: float) -> None:
        if await self._call("GET", ["livez"], within, at=url) != {"alive": True}:
            raise self._not_a_router(200)

    async def _leader(self) -> URL:
        """Find the address that leads. This precedes each call, since one to a frozen former leader would hang."""
        if len(self._endpoint.urls) == 1:
            return self._endpoint.urls[0]
        troubles: dict[URL, str] = {}

        async def leads(url: URL) -> URL:
            while True:
                try:
                    await self._call("GET", ["healthz"], REACH_WITHIN, at=url)
                    return url
                except Refused as refusal:
                    if refusal.code != "unavailable":
                        raise
                    troubles[url] = f"{url} says that {refusal}"
                except CannotConnect as error:
                    if error.code != "unreachable":
                        raise
                await asyncio.sleep(RECONNECT_EVERY)

        try:
            return await asyncio.wait_for(_first(list(map(leads, self._endpoint.urls))), LEAD_WITHIN)
        except TimeoutError:
            why = "; ".join(troubles.get(url, f"{url} does not answer") for url in self._endpoint.urls)
            raise self._unreachable(f"none of its addresses leads: {why}") from None

    async def _call(
        self,
        method: str,
        path: list[str],
        within: float,
        query: Query | None = None,
        body: object = None,
        at: URL | None = None,
    ) -> Any:
        async with self._open(method, path, aiohttp.ClientTimeout(total=within), query, body, at=at) as response:
            content = await response.read()
        try:
            return orjson.loads(content)
        except ValueError:
            raise self._not_a_router(response.status) from None

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: list[str],
        limits: aiohttp.ClientTimeout,
        query: Query | None,
        body: object,
        accept: str = "application/json",
        at: URL | None = None,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            async with self._http.request(
                method,
                (at or await self._leader()).joinpath(*map(_quoted, path), encoded=True),
                params=query,
                data=None if body is None else orjson.dumps(body),
                headers={"Accept": accept},
                ssl=self._endpoint.tls,
                allow_redirects=False,
                timeout=limits,
            ) as response:
                if response.status != 200:
                    raise self._refusal(response.status, await response.read())
                yield response
        except aiohttp.ClientSSLError as error:
            message = f"cannot reach the router at {self.url}: {describe(error)}; check the URL and TARDIS_CA_FILE"
            raise CannotConnect(message, "bad_url") from None
        # Not every OSError: one from the caller's own file or pipe passes through here too.
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(describe(error)) from None

    def _refusal(self, status: int, content: bytes) -> TardisError:
        try:
            error = orjson.loads(content)["error"]
            return Refused(error["message"], error["code"])
        except (ValueError, KeyError, TypeError):
            if status >= 500:  # As a proxy does when the router behind it is down.
                return self._unreachable(f"it answered {status}")
            return self._not_a_router(status)

    def _unreachable(self, cause: str) -> CannotConnect:
        way_out = "start it with `tardis serve`, or set --url or TARDIS_URL"
        error = CannotConnect(f"cannot reach the router at {self.url}: {cause}; {way_out}", "unreachable")
        error.add_note(cause)  # For an account of several routers.
        return error

    def _not_a_router(self, status: int) -> CannotConnect:
        message = f"{self.url} is not a Tardis router (it answered {status}); check --url or TARDIS_URL"
        return CannotConnect(message, "bad_url")


async def _first(tries: Sequence[Coroutine[Any, Any, Result]]) -> Result:
    """The first to succeed, or else the first one's failure."""
    tasks = list(map(asyncio.create_task, tries))
    try:
        for done in asyncio.as_completed(tasks):
            with suppress(TardisError):
                return await done
        return tasks[0].result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _quoted(segment: str) -> str:
    """Quote a path's segment, dots too, or an event whose id is ".." would be folded out of the path."""
    return quote(segment, safe="").replace(".", "%2E")


async def lines(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    """The lines of a response. aiohttp's own reader has a limit that is smaller than one event can be."""
    rest = b""
    async for chunk in response.content.iter_any():
        *whole, rest = (rest + chunk).split(b"\n")
        for line in whole:
            yield line


@asynccontextmanager
async def session(endpoint: Endpoint) -> AsyncIterator[RemoteRouter]:
    # No connection is kept: one that the router closed meanwhile would fail the next call.
    async with aiohttp.ClientSession(
        headers=endpoint.headers, connector=aiohttp.TCPConnector(force_close=True)
    ) as http:
        yield RemoteRouter(http, endpoint)


@asynccontextmanager
async def connect_to(endpoint: Endpoint, within: float = REACH_WITHIN) -> AsyncIterator[RemoteRouter]:
    """Gives a router that has just answered."""
    async with session(endpoint) as router:
        await router.reach(within)
        yield router


def connect(url: str | None, within: float = REACH_WITHIN) -> AbstractAsyncContextManager[RemoteRouter]:
    """Connect to the one router that the URL names, for a command that cannot work on a list."""
    first, *others = Endpoint.resolve(url, None, None)
    if others:
        raise CannotConnect(f"this command works on one router at a time; name it, as in --url {first}", "bad_url")
    return connect_to(first, within)


async def reach(url: str | None, within: float = REACH_WITHIN) -> None:
    """Fail soon unless a router of the list answers, for a command that goes on with the library."""

    async def one(endpoint: Endpoint) -> None:
        async with connect_to(endpoint, within):
            pass

    await _first(list(map(one, Endpoint.resolve(url, None, None))))
