"""Events for a `for` loop. A loop is a node of its own, whose one handler lends each event to the loop's body."""

import asyncio
import contextvars
import math
from collections.abc import Callable, Coroutine, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Protocol, Self, TypeVar

from tardis_client import background, django_orm
from tardis_client.events import Event
from tardis_client.node import Node

Result = TypeVar("Result")
Open = Callable[[Callable[[Event], Any]], Node]
"""Starts a node that has this handler."""


class OnOwnLoop(Protocol):
    """Runs a coroutine on the client's event loop."""

    async def __call__(self, coroutine: Coroutine[Any, Any, Result], /) -> Result: ...


class LoopLeft(Exception):
    """The failure of an event whose loop ended before it asked for the next."""


@dataclass
class _Loan:
    event: Event
    context: contextvars.Context
    returned: asyncio.Future[BaseException | None]
    decided: bool = False
    error: BaseException | None = None


class _Feed:
    """One pass of a loop. An event is acked only if its loan was decided without an error."""

    def __init__(self, open_node: Open) -> None:
        self.in_body: _Loan | None = None
        self._loan: _Loan | None = None
        self._open_node = open_node
        self._node: Node | None = None
        self._offers: asyncio.Queue[_Loan | None] = asyncio.Queue()
        self._tokens: list[contextvars.Token[Any]] = []

    async def next(self) -> _Loan | None:
        """Finishes the event that is lent. Gives None once the client has closed."""
        if self._node is None:
            self._node = self._open_node(self._lend)
            self._node.ended.add_done_callback(lambda _: self._offers.put_nowait(None))
        self._take_back(None)
        while loan := await self._offers.get():
            if not loan.returned.done():  # Otherwise it waited past `handler_limit`, or the grace.
                self._loan = loan
                return loan
        if failure := self._node.ended.result():
            raise failure
        return None

    def enter(self, loan: _Loan) -> Event:
        """The body takes on the handler's context variables, and with them its trace."""
        self._tokens = [variable.set(value) for variable, value in loan.context.items()]
        self.in_body = loan
        return loan.event

    def exit(self) -> None:
        self.in_body = None
        while self._tokens:
            token = self._tokens.pop()
            with suppress(ValueError):  # The loop was driven from another task, whose context is not ours.
                token.var.reset(token)

    def leave(self) -> None:
        self.exit()
        if self._node:
            with suppress(RuntimeError):  # Its event loop is closed, and the node with it.
                self._node.loop.call_soon_threadsafe(self._close, self._node)

    def _close(self, node: Node) -> None:
        node.close(math.inf)  # It takes no more, and reports on the last event before its grace ends.
        self._take_back(LoopLeft("the loop raised, or was left, before it had finished this event"))
        node.loop.call_soon(node.close, 0)

    def _take_back(self, otherwise: BaseException | None) -> None:
        loan, self._loan = self._loan, None
        if loan and not loan.returned.done():
            loan.returned.set_result(loan.error if loan.decided else otherwise)

    async def _lend(self, event: Event) -> None:
        loan = _Loan(event, contextvars.copy_context(), asyncio.get_running_loop().create_future())
        self._offers.put_nowait(loan)
        if error := await loan.returned:
            raise error


class _Events:
    def __init__(self, open_node: Open) -> None:
        self._open_node = open_node
        self._feed: _Feed | None = None

    def ack(self) -> None:
        """Count the current event as finished, even if the loop is left now."""
        self._decide(None)

    def fail(self, error: BaseException) -> None:
        """Treat the current event as if a handler had raised this. The loop may go on."""
        if not isinstance(error, BaseException):
            raise TypeError(f"fail takes an exception, such as Reject('why'), not {type(error).__name__}")
        self._decide(error)

    def _decide(self, error: BaseException | None) -> None:
        loan = self._feed and self._feed.in_body
        if not loan:
            raise RuntimeError("there is no current event; call this in the body of the loop")
        loan.decided, loan.error = True, error

    def _start(self) -> _Feed:
        self._feed = _Feed(self._open_node)
        return self._feed


class Events(_Events):
    """For `async for`. Asking for the next event acks the last one; leaving the loop does not."""

    def __init__(self, open_node: Open, on_own_loop: OnOwnLoop) -> None:
        super().__init__(open_node)
        self._on_own_loop = on_own_loop

    def __aiter__(self) -> "_Cursor":
        return _Cursor(self._start(), self._on_own_loop)


class _Cursor:
    """Only the loop holds it, so it goes the moment the loop is left. An async generator would hear of that later."""

    def __init__(self, feed: _Feed, on_own_loop: OnOwnLoop) -> None:
        self._feed: _Feed | None = feed
        self._on_own_loop = on_own_loop

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if feed := self._feed:
            feed.exit()
            loan = None
            try:
                if loan := await self._on_own_loop(feed.next()):
                    return feed.enter(loan)
            finally:
                if loan is None:
                    self._feed = None
                    feed.leave()
        raise StopAsyncIteration

    def __del__(self) -> None:
        if self._feed:
            self._feed.leave()


class SyncEvents(_Events):
    """For `for`, with the rules of `Events`."""

    def __iter__(self) -> Iterator[Event]:
        feed = self._start()
        try:
            while loan := background.wait(feed.next()):
                with django_orm.fresh_connections() if django_orm.in_use() else nullcontext():
                    yield feed.enter(loan)
                feed.exit()
        finally:
            feed.leave()
