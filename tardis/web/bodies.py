"""Reading request bodies as JSON, within limits, whatever their `Content-Type` says."""

import asyncio
import zlib
from collections.abc import Sized
from typing import TypeVar

from starlette.datastructures import Headers
from starlette.requests import Request

from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.web import models
from tardis.web.middleware import cleanups_of
from tardis.web.parsing import Model, by_size, decode, encode, parse
from tardis.web.transport.budget import MemoryBudget, Reservation
from tardis_client.protocol import MAX_BATCH, over_limit, show_size

Shape = TypeVar("Shape", bound=Model)

READ_WITHIN = 30.0

_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_READABLE = (["gzip"], ["x-gzip"], ["deflate"])


class Bodies:
    """Reads request bodies within the limits on size, time and shared memory."""

    def __init__(self, router: Router) -> None:
        self._router = router
        self._limit = router.settings.limits.message
        self._budget = MemoryBudget(self._limit)

    async def read(self, request: Request, shape: type[Shape]) -> Shape:
        """Read a JSON body and validate it with a model. An empty body counts as an empty object."""
        body = await self.take(request)
        return await by_size(
            self._router, len(body), lambda: parse(shape.model_validate_json, encode(decode(body or b"{}")))
        )

    async def take(self, request: Request) -> bytearray:
        """Read a body's bytes, and decompress them if need be.

        The body counts against the budget until the request ends, because what is made from it lives as long.
        """
        self._check_size(int(request.headers.get("content-length", "").lstrip("0") or 0))
        body, deadline = bytearray(), asyncio.timeout(READ_WITHIN)
        refusals: list[Refusal] = []

        def give_up(refusal: Refusal) -> None:
            refusals.append(refusal)
            if not deadline.expired():
                deadline.reschedule(0)

        reservation = Reservation(give_up)
        cleanups_of(request).callback(self._budget.release, reservation)
        try:
            async with deadline:
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
                    if not refusals:
                        self._budget.resize(reservation, len(body), arriving=True)
                if body and not refusals and can_decompress(codings_of(request.headers)):
                    body[:] = decompress(body, self._limit)
                    self._budget.resize(reservation, len(body), arriving=True)
        except TimeoutError:
            refusals.append(Refusal("too_slow", f"the body did not arrive within {READ_WITHIN:g} s"))
        finally:
            self._budget.resize(reservation, reservation.size, arriving=False)
        if refusals:
            body.clear()  # The refusal and this frame refer to each other, so only a collection would free it.
            raise refusals[0]
        return body

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise over_limit("the body", size, self._limit)


def codings_of(headers: Headers) -> list[str]:
    """The codings that the sender has applied to the body, and that the HTTP parser has not undone."""
    named = ",".join([*headers.getlist("content-encoding"), *headers.getlist("transfer-encoding")])
    return [coding for part in named.lower().split(",") if (coding := part.strip()) not in ("", "identity", "chunked")]


def can_decompress(codings: list[str]) -> bool:
    return codings in _READABLE


def decompress(body: bytearray, limit: int) -> bytes:
    """Decompress a body, stopping at the limit so that a small one cannot take more memory than a large one."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        plain = stream.decompress(body, limit + 1)
    except zlib.error as error:
        raise Refusal("invalid", f"the body is not compressed as its Content-Encoding says: {error}") from None
    if len(plain) > limit:
        raise Refusal("too_large", f"the body, once decompressed, is over the limit of {show_size(limit)}")
    if not stream.eof or stream.unused_data:
        raise Refusal("invalid", "the compressed body is cut short, or goes on past its end; send one whole stream")
    return plain


def events_in(body: bytearray) -> tuple[list[models.Event], bool]:
    """The events of a publish, and whether they came as an array."""
    document = decode(body)
    is_array = isinstance(document, list)
    items = document if is_array else [document]
    check_batch(items)
    events = []
    for index, item in enumerate(items):
        if isinstance(item, dict) and not isinstance(item.get("payload", ""), str):
            item["payload"] = encode(item["payload"]).decode()
        where = f"event {index}: " if is_array else ""
        if isinstance(item, dict) and "specversion" in item:
            media_type = f"application/cloudevents{'-batch' if is_array else ''}+json"
            raise Refusal("invalid", f"{where}this is a CloudEvent; send it with Content-Type: {media_type}")
        events.append(parse(models.Event.model_validate_json, encode(item), where))
    return events, is_array


def check_batch(items: Sized) -> None:
    if len(items) > MAX_BATCH:
        raise Refusal("too_large", f"batch has {len(items):,} events; the limit is {MAX_BATCH:,}")
