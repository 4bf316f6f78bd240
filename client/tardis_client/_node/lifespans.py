"""What a client runs before its first event and after its last."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from tardis_client._consume.failures import Failure
from tardis_client._consume.handlers import IN_HANDLER, Caller, Handler, Registry
from tardis_client._consume.parameters import check_takes

log = logging.getLogger("tardis_client")


def as_context_manager(function: Callable[..., Any]) -> Callable[[], Any]:
    """A generator function of either kind, as a function that gives an async context manager."""
    if not (inspect.isasyncgenfunction(function) or inspect.isgeneratorfunction(function)):
        raise TypeError("a lifespan is a generator with one `yield` and no other decorator, such as @contextmanager")
    check_takes(function, "a lifespan")
    return asynccontextmanager(function) if inspect.isasyncgenfunction(function) else partial(_on_a_thread, function)


@asynccontextmanager
async def _on_a_thread(function: Callable[[], Any]) -> AsyncIterator[None]:
    """Both halves run on the same thread, since some connections may be closed only where they were opened."""
    caller, manager = Caller(), contextmanager(function)()
    try:
        await caller.call(Handler(manager.__enter__, is_async=False))
        yield
        await caller.call(Handler(manager.__exit__, is_async=False), None, None, None)
    finally:
        caller.close()


class Lifespans:
    """Runs a node's lifespans on one task: their first halves in order, and at the end their second ones backward."""

    def __init__(self, registry: Registry) -> None:
        loop, context = asyncio.get_running_loop(), contextvars.Context()
        self.begun: asyncio.Future[BaseException | None] = loop.create_future()
        """Done after the first halves. It gives the error of one that failed."""
        self._ending = asyncio.Event()
        context.run(IN_HANDLER.set, registry.lasting)
        self._task = loop.create_task(self._run(list(registry.lifespans)), context=context)

    @property
    def have_ended(self) -> bool:
        return self._task.done()

    def end(self) -> None:
        self._ending.set()

    def cancel_start(self) -> None:
        """Cancel a first half that is still running, such as one that waits for its database."""
        if not self.begun.done():
            self._task.cancel()

    def abandon(self) -> None:
        if self._task.cancel():
            log.warning("a lifespan was still running when the client closed, and is cancelled")

    async def _run(self, lifespans: list[Callable[[], Any]]) -> None:
        async with AsyncExitStack() as stack:
            try:
                for lifespan in lifespans:
                    await (manager := lifespan()).__aenter__()
                    stack.push_async_callback(_leave, manager)
            except (Exception, SystemExit) as error:
                self.begun.set_result(error)
                return
            self.begun.set_result(None)
            with suppress(asyncio.CancelledError):  # As `asyncio.run` ends.
                await self._ending.wait()


async def _leave(manager: Any) -> None:
    """Run a second half. No error is thrown into it, so it needs no `finally`."""
    try:
        await manager.__aexit__(None, None, None)
    except (Exception, SystemExit) as error:
        Failure(error).log(log, "a lifespan failed as the client closed")
