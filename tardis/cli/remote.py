"""HTTP calls to a running router. Whatever goes wrong is a `TardisError` with a message of one line."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.parse import quote

import aiohttp
import orjson

from tardis_client import CannotConnect, Refused
from tardis_client.connector import describe
from tardis_client.endpoint import Endpoint

REACH_WITHIN = 4.0
ANSWER_WITHIN = 35.0
"""Longer than the router waits for its disk, so that its own account of a slow write arrives first."""


class Remote:
    """A path is given as its segments, and each is quoted: no name can reach another path."""

    def __init__(self, http: aiohttp.ClientSession, endpoint: Endpoint) -> None:
        self.url = endpoint.url
        self._http = http
        self._tls = endpoint.tls

    async def reach(self, within: float = REACH_WITHIN) -> None:
        """Fail soon unless a router answers. The library would go on trying, and a real call may wait long."""
        if await self._call("GET", ["livez"], None, min(within, REACH_WITHIN)) != {"alive": True}:
            raise self._not_a_router(200)

    async def get(self, *path: str) -> Any:
        return await self._call("GET", ["v1", *path], None, ANSWER_WITHIN)

    async def post(self, *path: str, body: object) -> Any:
        return await self._call("POST", ["v1", *path], orjson.dumps(body), ANSWER_WITHIN)

    async def _call(self, method: str, path: list[str], body: bytes | None, within: float) -> Any:
        try:
            async with self._http.request(
                method,
                self.url.joinpath(*(quote(segment, safe="") for segment in path), encoded=True),
                data=body,
                ssl=self._tls,
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=within),
            ) as response:
                content = await response.read()
        except aiohttp.ClientSSLError as error:
            message = f"cannot reach the router at {self.url}: {describe(error)}; check the URL and TARDIS_CA_FILE"
            raise CannotConnect(message, "bad_url") from None
        except (aiohttp.ClientError, OSError) as error:
            raise self._unreachable(describe(error)) from None
        try:
            answer = orjson.loads(content)
            if response.status != 200:
                raise Refused(answer["error"]["message"], answer["error"]["code"])
        except (ValueError, KeyError, TypeError):
            if response.status >= 500:  # As a proxy does when the router behind it is down.
                raise self._unreachable(f"it answered {response.status}") from None
            raise self._not_a_router(response.status) from None
        return answer

    def _unreachable(self, cause: str) -> CannotConnect:
        way_out = "start it with `tardis serve`, or set --url or TARDIS_URL"
        return CannotConnect(f"cannot reach the router at {self.url}: {cause}; {way_out}", "unreachable")

    def _not_a_router(self, status: int) -> CannotConnect:
        message = f"{self.url} is not a Tardis router (it answered {status}); check --url or TARDIS_URL"
        return CannotConnect(message, "bad_url")


@asynccontextmanager
async def connect(url: str | None, within: float = REACH_WITHIN) -> AsyncIterator[Remote]:
    """Gives a router that has just answered."""
    endpoint = Endpoint.resolve(url, None, None)
    # No connection is kept: one that the router closed meanwhile would fail the next call.
    async with aiohttp.ClientSession(
        headers=endpoint.headers, connector=aiohttp.TCPConnector(force_close=True)
    ) as http:
        remote = Remote(http, endpoint)
        await remote.reach(within)
        yield remote


async def reach(url: str | None, within: float = REACH_WITHIN) -> None:
    """For a command that goes on with the library."""
    async with connect(url, within):
        pass
