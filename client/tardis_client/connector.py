"""Getting a connection to the router, and getting it again."""

import asyncio
import logging
import os
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from socket import SHUT_RDWR
from typing import NoReturn

import aiohttp
import orjson

from tardis_client.channel import Channel, Lost, OnReply, Party, receive
from tardis_client.endpoint import Endpoint
from tardis_client.errors import CannotConnect
from tardis_client.protocol import Frame

log = logging.getLogger("tardis_client")

CONNECT_WITHIN = 5.0
FIRST_WAIT = 0.05
LONGEST_WAIT = 1.0
"""Well inside the router's `reconnect_grace`, so that a node keeps its events over a restart."""
REMIND_EVERY = 60.0

_HOPELESS = ("unauthorized", "forbidden", "unsupported_version", "invalid")
_BUSY = (408, 429)


class Connector:
    """It gives up only where the fault is in the URL, the token or the certificate."""

    def __init__(
        self,
        endpoint: Callable[[], Endpoint],
        hello: Callable[[], Frame],
        parties: Sequence[Party],
        on_push: OnReply,
        work: asyncio.Event,
    ) -> None:
        self.connected = False
        self.trouble = "still connecting"
        """Why there is no connection now."""
        self.ending = False
        """Set once the client has said goodbye: the end of this connection is then no news."""
        self._endpoint = endpoint
        self._hello = hello
        self._parties = parties
        self._on_push = on_push
        self._work = work
        self._was_welcomed = False
        self._warned_at: float | None = None

    async def run(self) -> None:
        loop, wait = asyncio.get_running_loop(), FIRST_WAIT
        async with aiohttp.ClientSession(middlewares=[_explain_refusal]) as http:
            while not self.ending:
                endpoint, began = self._endpoint(), loop.time()
                try:
                    await self._converse(http, endpoint)
                except (Lost, aiohttp.ClientError, OSError) as error:
                    self._judge(error, endpoint)
                wait = FIRST_WAIT if loop.time() - began > LONGEST_WAIT else min(LONGEST_WAIT, wait * 2)
                await asyncio.sleep(wait * random.uniform(0.5, 1))

    async def _converse(self, http: aiohttp.ClientSession, endpoint: Endpoint) -> NoReturn:
        socket = None
        try:
            async with asyncio.timeout(CONNECT_WITHIN):
                socket = await http.ws_connect(
                    endpoint.url / "v1/ws",
                    headers=endpoint.headers,
                    ssl=endpoint.tls,
                    max_msg_size=0,  # The router limits what it accepts; whatever it accepted must arrive.
                    timeout=aiohttp.ClientWSTimeout(ws_close=0.2),
                )
                await socket.send_bytes(orjson.dumps(self._hello()))
                welcome = await receive(socket)
            log.log(logging.DEBUG if self._warned_at is None else logging.INFO, "connected to %s", endpoint.url)
            self.connected, self._was_welcomed, self._warned_at = True, True, None
            for party in self._parties:
                party.connected(welcome)
            await Channel(socket, welcome, self._parties, self._on_push, self._work).run()
        finally:
            self.connected = False
            for party in self._parties:
                party.disconnected()
            if socket is not None:
                await _hang_up(socket)

    def _judge(self, error: Exception, endpoint: Endpoint) -> None:
        """Raise if trying again cannot help; otherwise log it, but not at every try."""
        url = endpoint.url
        if isinstance(error, Lost) and error.error and error.error["code"] in _HOPELESS:
            raise CannotConnect(f"the router at {url} refused: {error}", error.error["code"]) from None
        # Once the URL has worked, a wrong answer is more likely a proxy that is being set up anew.
        if not self._was_welcomed:
            if isinstance(error, aiohttp.ClientSSLError):
                raise CannotConnect(f"cannot make a TLS connection to {url}: {error.__cause__}", "bad_url") from None
            if isinstance(error, aiohttp.ClientResponseError) and error.status < 500 and error.status not in _BUSY:
                raise CannotConnect(f"{url} is not a Tardis router: it answered {error.status}", "bad_url") from None
        self.trouble = f"no connection to the router at {url}: {describe(error)}"
        now = asyncio.get_running_loop().time()
        if not self.ending and (self._warned_at is None or now - self._warned_at > REMIND_EVERY):
            self._warned_at = now
            log.warning("%s; trying again", self.trouble)


def describe(error: Exception) -> str:
    """A failure to reach the router, in a few words."""
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return "its host name is unknown"
    if isinstance(error, aiohttp.ClientSSLError):
        return f"TLS failed: {error.__cause__}"
    if isinstance(error, aiohttp.ClientResponseError):
        return f"it answered {error.status}"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno).lower()
    return str(error) or type(error).__name__


async def _explain_refusal(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
    """aiohttp drops the body of a refused handshake, and that is where the router says why."""
    response = await send(request)
    if response.status >= 400 and response.content_type == "application/json":
        async with response:
            body = await response.content.read(4096)
        try:
            error = orjson.loads(body)["error"]
            lost = Lost(error["message"], error) if error["code"] != "not_found" else None
        except (ValueError, KeyError, TypeError):
            lost = None
        if lost:
            raise lost
    return response


async def _hang_up(socket: aiohttp.ClientWebSocketResponse[bool]) -> None:
    """A polite close would wait on a peer that has stopped reading."""
    raw = socket.get_extra_info("socket")
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                await socket.close()
    finally:
        # The loop keeps a socket open for as long as it has bytes unsent. uvloop shuts down only a copy.
        if raw is not None and raw.fileno() != -1:
            with suppress(OSError), raw.dup() as copy:
                copy.shutdown(SHUT_RDWR)
