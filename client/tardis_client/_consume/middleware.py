"""Calling a handler through a client's middleware."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from tardis_client._consume import results
from tardis_client._consume.parameters import check_takes
from tardis_client.events import Event

CallNext = Callable[[Event], Awaitable[None]]
Middleware = Callable[[Event, CallNext], Awaitable[object]]


def check_middleware(function: Callable[..., Any]) -> None:
    if not any(map(inspect.iscoroutinefunction, (function, type(function).__call__))):
        raise TypeError("middleware is an `async def wrap(event, call_next)`, even around a plain `def` handler")
    check_takes(function, "middleware", "the event", "call_next")


async def call_through(
    middleware: Sequence[Middleware], call: Callable[[Event], Awaitable[object]], event: Event
) -> None:
    """Make the call inside each of the middleware, of which the first is the outermost."""
    if not middleware:
        await results.finish(await call(event))
        return
    unfinished = 0

    async def inner(event: Event) -> None:
        nonlocal unfinished
        try:
            await call_through(middleware[1:], call, event)
        finally:
            unfinished -= 1

    def call_next(event: Event = event) -> Awaitable[None]:
        nonlocal unfinished
        unfinished += 1
        return inner(event)

    await results.finish(await middleware[0](event, call_next))
    if unfinished:  # Returning would ack an event that has not been handled.
        raise TypeError("the middleware returned before its handler had run; write `await call_next(event)`")
