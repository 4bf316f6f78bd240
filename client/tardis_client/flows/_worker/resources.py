"""Things that steps share, such as a pool: each is opened once a worker, when first used."""

import asyncio
import inspect
import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from typing import Any

from tardis_client._consume.exits import ends_program
from tardis_client._consume.failures import Failure, free_frames

log = logging.getLogger("tardis_client.flows")

Opener = Callable[[], Any]
Opening = asyncio.Future[tuple[Any, BaseException | None]]
"""Gives the resource, or the error that kept it from opening."""


class Resources:
    """Opens a worker's resources on first use, and closes them in reverse order.

    One that fails to open fails the try that wanted it, and the next try opens it anew.

    Each is opened and closed by a task of its own, because a task group or timeout in it belongs to the task that
    entered it. If that cancels the task, the resource is closed, and opened anew when it is next used.
    """

    def __init__(self, openers: Mapping[str, Opener]) -> None:
        self.openers = openers
        self._open: dict[str, Any] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._holders: dict[asyncio.Task[None], asyncio.Event] = {}
        """Each resource's task, oldest first, with the event that tells it to close."""

    def has(self, names: Iterable[str]) -> bool:
        return all(name in self.openers for name in names)

    async def get(self, name: str) -> Any:
        if name not in self._open:
            async with self._locks[name]:
                if name not in self._open:
                    return await self._start(name)
        return self._open[name]

    async def close(self) -> None:
        for holder, closing in reversed([*self._holders.items()]):
            closing.set()
            await asyncio.gather(holder, return_exceptions=True)

    async def _start(self, name: str) -> Any:
        opening: Opening = asyncio.get_running_loop().create_future()
        closing = asyncio.Event()
        holder = asyncio.create_task(self._hold(name, opening, closing))
        self._holders[holder] = closing
        holder.add_done_callback(self._holders.pop)
        try:
            resource, error = await opening
        finally:
            if opening.cancelled():
                holder.cancel()
        if error is not None:
            raise error
        return resource

    async def _hold(self, name: str, opening: Opening, closing: asyncio.Event) -> None:
        try:
            async with AsyncExitStack() as stack:
                resource = await _enter(self.openers[name](), stack)
                if not opening.cancelled():
                    self._open[name] = resource
                    opening.set_result((resource, None))
                    with suppress(asyncio.CancelledError):
                        await closing.wait()
                    del self._open[name]
        except BaseException as error:
            if ends_program(error):
                raise
            if not opening.done():
                opening.set_result((None, error))
                return
            if not opening.cancelled():
                Failure(error).log(log, "the resource %r closed with an error", name)
            free_frames(error)


async def _enter(given: Any, stack: AsyncExitStack) -> Any:
    """The resource, from what its function returned."""
    if inspect.isawaitable(given):
        given = await given
    while inspect.iscoroutine(given):  # Not any awaitable: an open pool or connection often is one.
        given = await given
    if inspect.isasyncgen(given):
        return await stack.enter_async_context(asynccontextmanager(lambda: given)())
    if inspect.isgenerator(given):
        return stack.enter_context(contextmanager(lambda: given)())
    # A lock or a connection is a context manager too, but it is the resource itself, for each step to enter.
    if all(name.startswith("_") for name in dir(type(given))):
        if isinstance(given, AbstractAsyncContextManager):
            return await stack.enter_async_context(given)
        if isinstance(given, AbstractContextManager):
            return stack.enter_context(given)
    return given
