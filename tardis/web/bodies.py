"""Reading request bodies as JSON, within limits, whatever their `Content-Type` says."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NoReturn, TypeVar

import orjson
from starlette.requests import Request

from tardis.errors import Refusal
from tardis.web import models
from tardis_client.protocol import MAX_BATCH, over_limit

Shape = TypeVar("Shape", bound=models.Model)

READ_WITHIN = 30.0
MAX_NESTING = 250
"""The least that is sure to pass; orjson stops a few levels deeper."""
BODIES_AT_ONCE = 32
"""All bodies in memory together take at most this many times the largest allowed."""
SMALL = 16 * 1024
"""A body of this size is always read, so large uploads cannot keep acks out."""


class Bodies:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._held = 0

    async def read(self, request: Request, shape: type[Shape]) -> Shape:
        async with self.hold(request) as body:
            return models.parse(shape.model_validate_json, _encode(_decode(body or b"{}")))

    @asynccontextmanager
    async def hold(self, request: Request) -> AsyncIterator[bytearray]:
        body = bytearray()
        try:
            self._check_size(int(request.headers.get("content-length", 0)))
            async with asyncio.timeout(READ_WITHIN):
                async for chunk in request.stream():
                    body += chunk
                    self._held += len(chunk)
                    self._check_size(len(body))
                    if len(body) > SMALL and self._held > BODIES_AT_ONCE * self._limit:
                        raise Refusal("limit_reached", "too many large requests are under way; try again")
        except BaseException as error:
            self._held -= len(body)
            if isinstance(error, TimeoutError):
                raise Refusal("too_slow", f"the body did not arrive within {READ_WITHIN:g} s") from None
            raise
        try:
            yield body
        finally:
            self._held -= len(body)

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise over_limit("the body", size, self._limit)


def events_in(body: bytearray) -> tuple[list[models.Event], bool]:
    """The events of a publish, and whether they came as an array."""
    document = _decode(body)
    is_array = isinstance(document, list)
    items = document if is_array else [document]
    if len(items) > MAX_BATCH:
        raise Refusal("too_large", f"batch has {len(items):,} events; the limit is {MAX_BATCH:,}")
    events = []
    for index, item in enumerate(items):
        if isinstance(item, dict) and not isinstance(item.get("payload", ""), str):
            item["payload"] = _encode(item["payload"]).decode()
        where = f"event {index}: " if is_array else ""
        events.append(models.parse(models.Event.model_validate_json, _encode(item), where))
    return events, is_array


def _decode(body: bytes | bytearray) -> Any:
    """Numbers stay as the text they came in, so none is rounded."""
    try:
        return json.loads(body, parse_int=orjson.Fragment, parse_float=orjson.Fragment, parse_constant=_refuse)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Refusal("invalid", f"the body is not JSON: {error}") from None


def _encode(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        if "Recursion" in str(error):
            raise _too_deep() from None
        raise Refusal("invalid", "the body has half of a surrogate pair, which is not text") from None


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


def _too_deep() -> Refusal:
    return Refusal("too_large", f"the body is nested too deeply; the limit is {MAX_NESTING} levels")
