"""Events for a `for` loop, one at a time or in batches.

Each loop has a node of its own. That node's one handler passes each event to the loop's body, and then returns or
raises as the body decides.
"""

import asyncio
import contextvars
import math
from collections.abc import Callable, Coroutine, Iterator
from contextlib import nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, Generic, Self, TypeVar

from tardis_client._consume import django_orm
from tardis_client._consume.handlers import IN_HANDLER
from tardis_client._consume.lateness import NotStarted
from tardis_client._node.lifecycle import Lifecycle
from tardis_client._node.node import LocalNode
from tardis_client._process import background
from tardis_client.errors import Duration, seconds
from tardis_client.events import Event, end_staging, has_expired
from tardis_client.protocol import MAX_CREDIT, Frame

Item = TypeVar("Item")

FILL_WITHIN = 0.1
LONGEST_FILL = 60
Open = Callable[[Callable[[Event], Any], int], LocalNode]
"""Starts a node that has this handler and this concurrency."""

REPORT_WITHIN = 0.05
"""How soon an ack is sent if the body goes on after it. Usually the loop asks for the next event long before."""

_UNDECIDED = (
    "the loop asked for more without calling events.ack() or events.fail(error), so what it had will come again. "
    "Keep `events = client.events(...)`, and call events.ack() in the body once the work is done. "
    "To work on many events at once, loop over events.batches(100) and call events.ack() after each batch"
)


class LoopLeft(Exception):
    """The failure of an event whose loop ended without acking or failing it."""


@dataclass
class PendingDecision:
    """An event that waits for a loop's body to ack or fail it. The first decision stands."""

    event: Event
    context: contextvars.Context
    returned: asyncio.Future[None]
    decided: bool = False
    error: BaseException | None = None

    @property
    def acked(self) -> bool:
        return self.decided and self.error is None

    def decide(self, error: BaseException | None) -> None:
        if not self.decided:
            end_staging(self.event)
            self.error = error
            self.decided = True  # Last, since the client's event loop may be on another thread.

    def report(self) -> None:
        if self.decided and not self.returned.done():
            self.returned.set_result(None)


class Iteration:
    """Carries events from a node to one running `for` loop, and the body's decisions back.

    `next` runs on the client's event loop, and the other methods where the body does.
    """

    def __init__(
        self,
        open_node: Open,
        current: contextvars.ContextVar[list[PendingDecision]],
        size: int,
        within: float,
        must_decide: bool,
    ) -> None:
        self.in_body: list[PendingDecision] = []
        self.left = False
        self._open_node = open_node
        self._current = current
        self._size = size
        self._within = within
        self._must_decide = must_decide
        self._node: LocalNode | None = None
        self._offered: list[PendingDecision] = []
        self._given: list[PendingDecision] = []
        self._changed = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._tokens: list[contextvars.Token[Any]] = []
        self._outer_handlers = IN_HANDLER.get()

    async def next(self) -> list[PendingDecision]:
        """Report on the events that the body has had, and wait for more. Returns none once the client has closed."""
        node = self._node or self._open()
        if self._must_decide and not all(decision.decided for decision in self._given):
            self._take_back(LoopLeft(_UNDECIDED))
            raise RuntimeError(_UNDECIDED)
        self._take_back(None)
        node.resume()
        while not (decisions := await self._gather(node)):
            if node.ended.done():
                if failure := node.ended.result():
                    raise failure
                return []
        if len(decisions) < self._size:
            node.pause()  # What its free slots took now would wait for the body, while other nodes may be idle.
        self._given += decisions
        if self._timer is None:
            self._timer = node.loop.call_later(REPORT_WITHIN, self._watch, node)
        return decisions

    def enter(self, decisions: list[PendingDecision]) -> list[Event]:
        """Start the body on these events, with their handler's context variables, such as a single event's trace."""
        context = decisions[0].context
        variables = context.keys() if len(decisions) == 1 else [IN_HANDLER]
        self._tokens = [self._current.set(decisions), *(variable.set(context[variable]) for variable in variables)]
        self.in_body = decisions
        return [decision.event for decision in decisions]

    def stop_being_handler(self, decisions: list[PendingDecision] | None) -> None:
        """Once the body has decided on all that it has, a `close` that it calls can wait for the acks to be sent."""
        if decisions is self.in_body and all(decision.decided for decision in self.in_body):
            self._tokens.append(IN_HANDLER.set(self._outer_handlers))

    def exit(self) -> None:
        self.in_body = []
        while self._tokens:
            token = self._tokens.pop()
            with suppress(ValueError):  # The loop was driven from another task, whose context is not ours.
                token.var.reset(token)

    def leave(self) -> None:
        """End the loop, and close its node."""
        self.exit()
        self.left = True
        if self._node and not self._node.ended.done():
            with suppress(RuntimeError):  # Its event loop is closed, and the node with it.
                self._node.loop.call_soon_threadsafe(self._close, self._node)

    def _open(self) -> LocalNode:
        node = self._node = self._open_node(self._hand_to_body, self._size)
        node.ended.add_done_callback(lambda _: self._changed.set())
        node.closing.add_done_callback(lambda _: self._report(node))
        if self.left:  # Its thread was interrupted meanwhile.
            self._close(node)
        return node

    async def _gather(self, node: LocalNode) -> list[PendingDecision]:
        await self._until_offered(1, node)
        if len(self._offered) < self._size:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._within):
                    await self._until_offered(self._size, node)
        decisions, self._offered = self._offered[: self._size], self._offered[self._size :]
        now = node.loop.time()
        for decision in [each for each in decisions if has_expired(each.event, now)]:
            decision.decide(NotStarted())
            decision.report()
        # The others that are done have waited past `handler_limit` or the grace.
        return [decision for decision in decisions if not decision.returned.done()]

    async def _until_offered(self, count: int, node: LocalNode) -> None:
        while len(self._offered) < count and not node.ended.done() and not (self._offered and node.closing.done()):
            self._changed.clear()
            await self._changed.wait()

    def _watch(self, node: LocalNode) -> None:
        """Report decisions on a timer, which costs less than having each `ack` wake the event loop."""
        self._report(node)
        watching = not all(decision.returned.done() for decision in self._given)
        self._timer = node.loop.call_later(REPORT_WITHIN, self._watch, node) if watching else None

    def _report(self, node: LocalNode) -> None:
        self._changed.set()
        if decided := [decision for decision in self._given if decision.decided]:
            node.pause()  # The body has not asked for more.
            for decision in decided:
                decision.report()

    def _close(self, node: LocalNode) -> None:
        node.close(math.inf)  # It takes no more, and reports on the last events before its grace ends.
        left = LoopLeft("the loop raised, or was left, before it called events.ack()")
        self._take_back(left if self._must_decide else None)
        node.loop.call_soon(node.close, 0)

    def _take_back(self, otherwise: BaseException | None) -> None:
        decisions, self._given = self._given, []
        for decision in decisions:
            decision.decide(otherwise)
            decision.report()

    async def _hand_to_body(self, event: Event) -> None:
        decision = PendingDecision(event, contextvars.copy_context(), asyncio.get_running_loop().create_future())
        self._offered.append(decision)
        self._changed.set()
        try:
            await decision.returned
        except asyncio.CancelledError:  # As `asyncio.run` ends, the body's last word must still count.
            if not decision.decided:
                raise
        if decision.error is not None:  # An exception can be false, as one that has a length is.
            raise decision.error


class _Events:
    """What `Events` and `SyncEvents` share: acking and failing the events that the loop's body has."""

    def __init__(self, lifecycle: Lifecycle, declarations: list[Frame], broadcast: bool) -> None:
        self._lifecycle = lifecycle
        self._open_node: Open = partial(lifecycle.open_branch, declarations, broadcast)
        self._broadcast = broadcast
        self._iterations: list[Iteration] = []
        self._current: ContextVar[list[PendingDecision]] = ContextVar("tardis_loop")

    def ack(self, event: Event | None = None) -> None:
        """Ack the current event or batch, or one event of the batch. An event that has failed stays failed."""
        for decision in self._decisions(event):
            decision.decide(None)
        self._decided()

    def fail(self, error: BaseException, event: Event | None = None) -> None:
        """Fail the current event or batch, or one event of the batch, as if a handler had raised `error`."""
        if not isinstance(error, BaseException):
            raise TypeError(f"fail takes an exception, such as Reject('why'), not {type(error).__name__}")
        decisions = self._decisions(event)
        if all(decision.acked for decision in decisions):
            raise RuntimeError("the event is acked already, and cannot fail now; call events.ack() after the work")
        for decision in decisions:
            decision.decide(error)
        self._decided()

    def _decisions(self, event: Event | None) -> list[PendingDecision]:
        """The decisions that the caller may make.

        The caller's context tells which body it belongs to, so a late call cannot ack the next event instead.
        """
        decisions = self._current.get(None)
        if decisions is None:  # As on a thread that the body started.
            iterations = [iteration for iteration in self._iterations if not iteration.left]
            if len(iterations) > 1:
                raise RuntimeError("several loops share these events; call this in the body of the loop itself")
            decisions = iterations[0].in_body if iterations else []
        if not decisions:
            raise RuntimeError("there is no current event; call this in the body of the loop")
        if event is not None and not (decisions := [decision for decision in decisions if decision.event is event]):
            raise ValueError(f"{event!r} is not the loop's current event, nor in its current batch")
        return decisions

    def _decided(self) -> None:
        for iteration in self._iterations:
            iteration.stop_being_handler(self._current.get(None))

    def _start(self, size: int = 1, within: float = 0) -> Iteration:
        iteration = Iteration(self._open_node, self._current, size, within, must_decide=not self._broadcast)
        self._iterations = [*(other for other in self._iterations if not other.left), iteration]
        return iteration

    def _start_batches(self, size: int, within: Duration) -> Iteration:
        if self._broadcast:
            raise ValueError("broadcasts come one at a time and need no ack, so collect them in a list yourself")
        if type(size) is not int or not 1 <= size <= MAX_CREDIT:
            raise ValueError(f"a batch's size must be a whole number from 1 to {MAX_CREDIT}, not {size!r}")
        if not 0 <= seconds(within) <= LONGEST_FILL:
            raise ValueError(f"within must be from 0 to {LONGEST_FILL} seconds, not {within!r}")
        return self._start(size, seconds(within))


class Events(_Events):
    """Events for `async for`. The body calls `ack` or `fail` for each; leaving the loop without either fails it."""

    def __aiter__(self) -> "_Cursor[Event]":
        return _Cursor(self._start(), self._lifecycle, itemgetter(0))

    def batches(self, size: int, *, within: Duration = FILL_WITHIN) -> "_Cursor[list[Event]]":
        """Lists of up to `size` events. One that is not full comes `within` this long after its first event."""
        return _Cursor(self._start_batches(size, within), self._lifecycle, list)


class _Cursor(Generic[Item]):
    """The async iterator of one loop.

    Only the loop holds it, so it goes the moment the loop is left. An async generator would hear of that later.
    """

    def __init__(self, iteration: Iteration, lifecycle: Lifecycle, item: Callable[[list[Event]], Item]) -> None:
        self._iteration = iteration
        self._lifecycle = lifecycle
        self._item = item

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Item]:
        self._iteration.exit()  # Here, in the body's context: `wait_for` may run the coroutine in another task.
        return self._next()

    async def _next(self) -> Item:
        decisions = None
        try:
            if not self._iteration.left and (decisions := await self._lifecycle.on_own_loop(self._iteration.next())):
                return self._item(self._iteration.enter(decisions))
        finally:
            if not decisions:
                self._iteration.leave()
        raise StopAsyncIteration

    def __del__(self) -> None:
        self._iteration.leave()


class SyncEvents(_Events):
    """Events for `for`. The body calls `ack` or `fail` for each; leaving the loop without either fails it."""

    def __iter__(self) -> Iterator[Event]:
        return _iterate(self._start(), itemgetter(0))

    def batches(self, size: int, *, within: Duration = FILL_WITHIN) -> Iterator[list[Event]]:
        """Lists of up to `size` events. One that is not full comes `within` this long after its first event."""
        return _iterate(self._start_batches(size, within), list)


def _iterate(iteration: Iteration, item: Callable[[list[Event]], Item]) -> Iterator[Item]:
    try:
        while decisions := background.wait(iteration.next()):
            with django_orm.fresh_connections() if django_orm.in_use() else nullcontext():
                yield item(iteration.enter(decisions))
            iteration.exit()
    finally:
        iteration.leave()
