"""Posting webhooks, and turning each answer into an ack or a retry."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

import aiohttp
from yarl import URL

from tardis import __version__
from tardis.cli.commands.forward import messages
from tardis_client import Event, Retry
from tardis_client._connection.connector import describe
from tardis_client._program.text import printable
from tardis_client.protocol.durations import show_duration

log = logging.getLogger("tardis.forward")

RETRY_AFTER = (1.0, 86400.0)
"""The shortest and the longest wait that a receiver can ask for."""
SHOWN_BODY = 200
BODY_WITHIN = 1.0
WITHIN_TIMEOUT = 0.98
"""A request ends a little before its handler would be cancelled, so that the error can name the receiver."""
_BUSY = (408, 429, 502, 503, 504)


class NotAccepted(Exception):
    """The receiver did not take a batch. That comes again in halves, since one event may be the cause."""


class Poster:
    """Posts to one URL. Its errors name only the host, as the rest of a webhook's URL is often a secret."""

    _http: aiohttp.ClientSession

    def __init__(self, url: URL, secrets: Sequence[bytes], timeout: float) -> None:
        self._url = url
        self._secrets = secrets
        self._timeout = timeout

    async def session(self) -> AsyncIterator[None]:
        """A lifespan that keeps the connections. Only the client's `concurrency` limits their number."""
        async with aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(),
            headers={"User-Agent": f"Tardis/{__version__}"},
        ) as self._http:
            yield

    async def post_event(self, event: Event) -> None:
        await self._post(messages.of_event(event), is_batch=False)

    async def post_batch(self, events: list[Event]) -> None:
        await self._post(messages.of_batch(events), is_batch=len(events) > 1)

    async def _post(self, message: messages.Message, *, is_batch: bool) -> None:
        headers, host = message.headers(self._secrets, time.time()), self._url.host
        after, may_be_its_fault = None, False
        try:
            async with (
                asyncio.timeout(self._timeout * WITHIN_TIMEOUT),
                self._http.post(self._url, data=message.body, headers=headers, allow_redirects=False) as answer,
            ):
                if 200 <= answer.status < 300:
                    return
                after = _retry_after(answer.headers.get("Retry-After", ""))
                cause, may_be_its_fault = await self._explain(answer), after is None and answer.status not in _BUSY
        except TimeoutError:
            cause, may_be_its_fault = f"no answer from {host} within {show_duration(self._timeout)} (--timeout)", True
        except aiohttp.ClientResponseError:
            cause = f"the answer of {host} is not HTTP"
        except aiohttp.ServerDisconnectedError:
            cause = f"{host} closed the connection before it had answered"
        except aiohttp.ClientError as error:
            cause = f"no answer from {host}: {describe(error)}"
        if is_batch and may_be_its_fault:
            raise NotAccepted(cause)
        log.warning("webhook %s failed: %s", message.id, cause)
        raise Retry(cause, after=after)

    async def _explain(self, answer: aiohttp.ClientResponse) -> str:
        if 300 <= answer.status < 400:
            return f"{self._url.host} answered {answer.status}, and redirects are not followed"
        body = b""
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(BODY_WITHIN):
                body = await answer.content.read(SHOWN_BODY)
        said = printable(" ".join(body.decode(errors="replace").split()))
        return f"{self._url.host} answered {answer.status}{said and f': {said}'}"


def _retry_after(text: str) -> float | None:
    """The seconds that the header asks for, as a number or a date, or None if it has neither."""
    if (text := text.strip()).isascii() and text.isdecimal():
        seconds = float(text)
    else:
        try:
            date = parsedate_to_datetime(text)
        except (ValueError, OverflowError):
            return None
        seconds = date.replace(tzinfo=date.tzinfo or UTC).timestamp() - time.time()
    return min(max(seconds, RETRY_AFTER[0]), RETRY_AFTER[1])
