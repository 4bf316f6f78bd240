"""Getting a connection to the router, and getting it again."""

import asyncio
import logging
import os
import random
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import suppress
from socket import SHUT_RDWR
from socket import socket as Socket
from typing import Any, NoReturn

import aiohttp
import orjson
from yarl import URL

from tardis_client._connection.channel import DOUBT_AFTER, Channel, Lost, OnReply, Requester, receive
from tardis_client._connection.clock import RouterClock
from tardis_client._connection.endpoint import Endpoint
from tardis_client._process import forks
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

_reporters: dict[tuple[int, tuple[URL, ...]], "Connector"] = {}
"""By process and router, the connector that logs an outage. One program may have many clients, as a flows app does."""


class Connector:
    """Keeps one connection to one router, at whichever of its addresses leads.

    Each address is dialled on its own for as long as no connection answers, so one that hangs holds up no other.
    A silent connection is kept meanwhile: its router may only be slow.
    It gives up only where the fault is in the URL, the token or the certificate.
    """

    def __init__(
        self,
        endpoint: Callable[[], Endpoint],
        hello: Callable[[], Frame],
        requesters: Sequence[Requester],
        on_push: OnReply,
        on_answering: Callable[[bool], None],
        work: asyncio.Event,
        clock: RouterClock,
        *,
        in_list: bool,
    ) -> None:
        """`on_answering` hears whenever it turns out that the router does, or does not."""
        self.connected = False
        self._ending = False
        self._endpoint = endpoint
        self._hello = hello
        self._requesters = requesters
        self._on_push = on_push
        self._tell = on_answering
        self._work = work
        self._clock = clock
        self._in_list = in_list
        self._addresses = 1
        self._router: tuple[int, tuple[URL, ...]] = (0, ())
        self._wanted = asyncio.Event()
        self._talking = asyncio.Lock()
        self._talk: tuple[URL, asyncio.Timeout] | None = None
        self._troubles: dict[int, str] = {}
        self._was_welcomed = False
        self._warned_at: float | None = None

    @property
    def trouble(self) -> str:
        """Why there is no connection now."""
        return "; ".join(self._troubles.values()) or "still connecting"

    def expect_end(self) -> None:
        """The client is saying goodbye, so neither log the end of this connection nor make another."""
        self._ending = True

    async def run(self) -> None:
        urls = self._endpoint().urls
        self._addresses, self._router = len(urls), (os.getpid(), urls)
        self._wanted.set()
        try:
            dialler = aiohttp.TCPConnector(socket_factory=_new_socket)
            async with aiohttp.ClientSession(connector=dialler, middlewares=[_explain_refusal]) as http:
                await together(self._keep_dialling(http, number) for number in range(self._addresses))
        finally:
            self._stop_reporting()

    def _stop_reporting(self) -> None:
        if _reporters.get(self._router) is self:
            del _reporters[self._router]

    async def _keep_dialling(self, http: aiohttp.ClientSession, number: int) -> None:
        loop, wait = asyncio.get_running_loop(), FIRST_WAIT
        while await self._wanted.wait() and not self._ending:
            endpoint, began = self._endpoint(), loop.time()
            url = endpoint.urls[number % len(endpoint.urls)]
            try:
                await self._dial(http, endpoint, url)
            except (Lost, aiohttp.ClientError, OSError) as error:
                self._judge(error, url, number)
            wait = FIRST_WAIT if loop.time() - began > LONGEST_WAIT else min(LONGEST_WAIT, wait * 2)
            await asyncio.sleep(wait * random.uniform(0.5, 1))

    async def _dial(self, http: aiohttp.ClientSession, endpoint: Endpoint, url: URL) -> None:
        """A standby refuses the handshake and a frozen router never ends it, so whoever accepts it leads."""
        async with asyncio.timeout(CONNECT_WITHIN):
            socket = await http.ws_connect(
                url / "v1/ws",
                headers=endpoint.headers,
                ssl=endpoint.tls,
                max_msg_size=0,  # The router limits what it accepts; whatever it accepted must arrive.
                timeout=aiohttp.ClientWSTimeout(ws_close=0.2),
            )
        try:
            if self._wanted.is_set():
                await self._use_socket(socket, url)
            elif self._talk and self._talk[0] != url:
                log.warning(
                    "%s and %s both lead, and only the first is used. Commas join a router to its standbys; "
                    "put spaces between different routers",
                    self._talk[0],
                    url,
                )
        finally:
            await _hang_up(socket)

    async def _use_socket(self, socket: "aiohttp.ClientWebSocketResponse[bool]", url: URL) -> NoReturn:
        self._wanted.clear()
        if self._talk and not self._talk[1].expired():
            self._talk[1].reschedule(0)
        async with self._talking, asyncio.timeout(CONNECT_WITHIN) as limit:
            self._wanted.clear()
            self._talk = url, limit
            doubt = asyncio.get_running_loop().call_later(DOUBT_AFTER, self._wanted.set)
            try:
                asked_at = asyncio.get_running_loop().time()
                await socket.send_bytes(orjson.dumps(self._hello()))
                welcome = await receive(socket)
                self._clock.note(welcome, asked_at)
                doubt.cancel()
                limit.reschedule(None)
                await self._converse(socket, url, welcome)
            finally:
                doubt.cancel()
                self._talk, self.connected = None, False
                for requester in self._requesters:
                    requester.disconnected()
                self._on_answering(False)

    async def _converse(self, socket: "aiohttp.ClientWebSocketResponse[bool]", url: URL, welcome: Frame) -> NoReturn:
        log.log(logging.DEBUG if self._warned_at is None else logging.INFO, "connected to %s", url)
        self.connected, self._was_welcomed, self._warned_at = True, True, None
        self._troubles.clear()
        self._stop_reporting()
        for requester in self._requesters:
            requester.connected(welcome)
        self._on_answering(True)
        on_answering = self._on_answering if self._addresses > 1 or self._in_list else None
        await Channel(socket, welcome, self._requesters, self._on_push, self._work, self._clock, on_answering).run()

    def _on_answering(self, answering: bool) -> None:
        if answering:
            self._wanted.clear()
        else:
            self._wanted.set()
        self._tell(answering)

    def _judge(self, error: Exception, url: URL, number: int) -> None:
        """Raise if trying again cannot help; otherwise log it, but not at every try."""
        if isinstance(error, Lost) and error.error and error.error["code"] in _HOPELESS:
            raise CannotConnect(f"the router at {url} refused: {error}", error.error["code"]) from None
        # Once the URL has worked, a wrong answer is more likely a proxy that is being set up anew.
        if not self._was_welcomed:
            if isinstance(error, aiohttp.ClientSSLError):
                raise CannotConnect(f"cannot make a TLS connection to {url}: {error.__cause__}", "bad_url") from None
            if isinstance(error, aiohttp.ClientResponseError) and error.status < 500 and error.status not in _BUSY:
                raise CannotConnect(f"{url} is not a Tardis router: it answered {error.status}", "bad_url") from None
        if self.connected or self._ending:
            return
        self._troubles[number] = f"no connection to the router at {url}: {describe(error)}"
        if not self._was_welcomed and len(self._troubles) < self._addresses:
            return  # A standby's refusal is no news while the leader may yet answer.
        self._tell(False)
        if _reporters.setdefault(self._router, self) is not self:
            return
        now = asyncio.get_running_loop().time()
        if self._warned_at is None or now - self._warned_at > REMIND_EVERY:
            self._warned_at = now
            log.warning("%s; trying again", self.trouble)


async def together(jobs: Iterable[Coroutine[Any, Any, None]]) -> None:
    """The first failure ends them all, and is raised as it is."""
    try:
        async with asyncio.TaskGroup() as tasks:
            for job in jobs:
                tasks.create_task(job)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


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


def _new_socket(address: aiohttp.AddrInfoType) -> Socket:
    family, kind, protocol, *_ = address
    return forks.keep_from_children(Socket(family, kind, protocol))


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


async def _hang_up(socket: "aiohttp.ClientWebSocketResponse[bool]") -> None:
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
