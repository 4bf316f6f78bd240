"""Reading request bodies as JSON, within limits, whatever their `Content-Type` says."""

import asyncio
import json
from collections.abc import Callable, Sized
from typing import Any, NoReturn, TypeVar

import orjson
from starlette.requests import Request

from tardis.errors import Refusal
from tardis.web import models
from tardis.web.budget import Budget, Share
from tardis.web.gate import ending_of
from tardis_client.protocol import MAX_BATCH, over_limit

Shape = TypeVar("Shape", bound=models.Model)

READ_WITHIN = 30.0
MAX_NESTING = 250
"""The least that is sure to pass; orjson stops a few levels deeper."""


class Bodies:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._budget = Budget(limit)

    async def read(self, request: Request, shape: type[Shape]) -> Shape:
        body = await self.take(request)
        return models.parse(shape.model_validate_json, encode(decode(body or b"{}")))

    async def take(self, request: Request) -> bytearray:
        """The body counts against the budget until the request ends, because what is made from it lives as long."""
        self._check_size(int(request.headers.get("content-length", "").lstrip("0") or 0))
        body, deadline = bytearray(), asyncio.timeout(READ_WITHIN)
        refusals: list[Refusal] = []

        def give_up(refusal: Refusal) -> None:
            refusals.append(refusal)
            if not deadline.expired():
                deadline.reschedule(0)

        share = Share(give_up)
        ending_of(request).callback(self._budget.release, share)
        try:
            async with deadline:
                async for chunk in request.stream():
                    body += chunk
                    self._check_size(len(body))
                    if not refusals:
                        self._budget.resize(share, len(body), arriving=True)
        except TimeoutError:
            refusals.append(Refusal("too_slow", f"the body did not arrive within {READ_WITHIN:g} s"))
        finally:
            self._budget.resize(share, share.size, arriving=False)
        if refusals:
            body.clear()  # The refusal and this frame refer to each other, so only a collection would free it.
            raise refusals[0]
        return body

    def _check_size(self, size: int) -> None:
        if size > self._limit:
            raise over_limit("the body", size, self._limit)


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
        events.append(models.parse(models.Event.model_validate_json, encode(item), where))
    return events, is_array


def check_batch(items: Sized) -> None:
    if len(items) > MAX_BATCH:
        raise Refusal("too_large", f"batch has {len(items):,} events; the limit is {MAX_BATCH:,}")


def decode(body: bytes | bytearray) -> Any:
    try:
        return decode_text(body.decode(json.detect_encoding(body)))
    except UnicodeDecodeError as error:
        raise Refusal("invalid", f"the body is not JSON: {error}") from None


def decode_text(text: str, number: Callable[[str], object] = orjson.Fragment) -> Any:
    """By default numbers stay as the text they came in, so none is rounded."""
    try:
        models.check_values(text)
        return json.loads(text, parse_int=number, parse_float=number, parse_constant=_refuse)
    except RecursionError:
        raise _too_deep() from None
    except ValueError as error:
        raise Refusal("invalid", f"the body is not JSON: {error}") from None


def encode(value: Any) -> bytes:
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
