"""The functions that a client has registered, and how one is called."""

import asyncio
import contextvars
import inspect
import math
import queue
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any, TypeVar

from tardis_client._consume import django_orm
from tardis_client._consume.middleware import Middleware, call_through
from tardis_client._consume.origins import Origin, each_once, warn_of_second_import
from tardis_client._consume.parameters import check_takes, taking_batch, taking_event
from tardis_client._process import forks
from tardis_client.events import Event
from tardis_client.protocol import Frame, matches, overlap
from tardis_client.protocol.schedules import name_in

Hook = TypeVar("Hook")
Outcome = tuple[object, BaseException | None]
"""What a call returned, or what it raised."""

CACHED_TYPES = 10_000

IN_HANDLER: contextvars.ContextVar["Handlers | None"] = contextvars.ContextVar("tardis_handlers", default=None)
"""Inside a handler, the set that it belongs to."""


def _leave_handler() -> None:
    """A process that a handler forks is a program of its own: its `close` waits, and a signal ends it."""
    if IN_HANDLER.get():
        IN_HANDLER.set(None)
        forks.drop_loop_signals()


forks.in_each_child(_leave_handler)


@dataclass(frozen=True)
class Handler:
    """A registered function, with the patterns of the types that it handles."""

    function: Callable[..., Any]
    is_async: bool
    patterns: tuple[str, ...] = ()
    takes_batches: bool = False
    timeout: float | None = None

    @classmethod
    def of(cls, function: Callable[..., Any], patterns: tuple[str, ...] = ()) -> "Handler":
        if not callable(function):
            raise TypeError(f"a handler is a function, not {type(function).__name__}")
        called = (function, type(function).__call__)
        if any(inspect.isgeneratorfunction(one) or inspect.isasyncgenfunction(one) for one in called):
            raise TypeError("a handler cannot be a generator: calling it would run nothing")
        return cls(function, any(map(inspect.iscoroutinefunction, called)), patterns)

    @classmethod
    def without_arguments(cls, function: Callable[..., Any]) -> "Handler":
        check_takes(function, "this function")
        return cls.of(function)


class Handlers:
    """One kind of handlers, lasting or broadcast, in the order registered."""

    def __init__(self) -> None:
        self.declarations: dict[str, Frame] = {}
        self.has_batches = self.has_priorities = False
        self.shortest_timeout = math.inf
        self._handlers: dict[Origin, Handler] = {}
        self._cache: dict[str, list[Handler]] = {}

    def add(self, function: Callable[..., Any], declarations: Sequence[Frame], local_names: Mapping[str, Any]) -> None:
        """Register a function. `local_names` are those of the place of registration, for its annotations."""
        handler = Handler.of(function, tuple(declaration["type"] for declaration in declarations))
        takes_batches, timeout = "batch" in declarations[0], declarations[0].get("timeout")
        called = (taking_batch if takes_batches else taking_event)(function, local_names)
        handler = replace(handler, function=called, takes_batches=takes_batches, timeout=timeout)
        origin = Origin.of(function)
        self._check_batches(origin, handler)
        merged = {}
        for declaration in declarations:
            known = self._known(declaration["type"], origin)
            if differing := [name for name in declaration if known.get(name, declaration[name]) != declaration[name]]:
                what = "the types that share their limits" if differing == ["scope"] else " and ".join(differing)
                raise ValueError(f"two handlers of {declaration['type']!r} differ in {what}")
            merged[declaration["type"]] = known | declaration
        warn_of_second_import(origin, self._handlers)
        self._handlers[origin] = handler
        self._cache.clear()
        self.has_batches |= takes_batches
        self.has_priorities |= "priority" in declarations[0]
        self.shortest_timeout = min(self.shortest_timeout, timeout or math.inf)
        self.declarations |= merged  # Last: the events of a type that had no handler would be acked unseen.

    def takes_batches(self, event_type: str) -> bool:
        return any(handler.takes_batches for handler in self.matching(event_type))

    def timeout_of(self, event_type: str) -> float | None:
        """The time that all the handlers of this type have together, if any of them sets one."""
        return min((handler.timeout for handler in self.matching(event_type) if handler.timeout), default=None)

    def matching(self, event_type: str) -> list[Handler]:
        """The handlers of this type, each once, however many of its registrations match."""
        found = self._cache.get(event_type)
        if found is None:
            if len(self._cache) >= CACHED_TYPES:
                self._cache.clear()
            handlers = self._handlers.copy()  # Another thread may be registering one.
            origins = [one for one, h in handlers.items() if any(matches(each, event_type) for each in h.patterns)]
            found = self._cache[event_type] = [handlers[origin] for origin in each_once(origins)]
        return found

    def _known(self, pattern: str, origin: Origin) -> Frame:
        """What is declared of a pattern so far. A schedule has one handler, lest two jobs share a name by mistake."""
        known = self.declarations.get(pattern, {})
        if "schedule" in known and any(
            pattern in h.patterns and origin.differs_from(o) for o, h in self._handlers.items()
        ):
            raise ValueError(
                f"the schedule {name_in(pattern)!r} has a handler already; give each schedule its own name"
            )
        return known

    def _check_batches(self, origin: Origin, new: Handler) -> None:
        """An event has one ack. So it cannot be both in a batch and in the hands of another handler."""
        for other, old in self._handlers.items() if new.takes_batches or self.has_batches else ():
            if new.takes_batches == old.takes_batches and not (new.takes_batches and origin.differs_from(other)):
                continue
            for ours, theirs in product(new.patterns, old.patterns):
                if overlap(ours, theirs):
                    raise ValueError(
                        f"{ours!r} overlaps {theirs!r}, of the handler {other.name}, and an event in a batch can have "
                        "no other handler, since the batch is acked as a whole; give one of them its own client id"
                    )


class Hooks(list[Hook]):
    """Functions of one kind, in the order registered. One that is registered again takes its own place."""

    def __init__(self) -> None:
        self._by_origin: dict[Origin, Hook] = {}

    def register(self, function: Callable[..., Any], hook: Hook) -> None:
        self._by_origin[Origin.of(function)] = hook
        self[:] = [self._by_origin[origin] for origin in each_once(list(self._by_origin))]


@dataclass
class Registry:
    """All that a client has registered: lasting handlers, broadcast handlers, and the functions around them."""

    limits: Frame = field(default_factory=dict)
    """Those of the whole client id."""
    named_only: bool = False
    """Whether the options that it does not set stay as they are at the router. Otherwise they are cleared."""
    warns_of_undeclared: bool = True
    takes_own_id: bool = False
    """Whether to connect as the token's own client id, if the token may not act as the one that is given."""
    lasting: Handlers = field(default_factory=Handlers)
    broadcast: Handlers = field(default_factory=Handlers)
    on_missed: Hooks[Handler] = field(default_factory=Hooks)
    middleware: Hooks[Middleware] = field(default_factory=Hooks)
    lifespans: Hooks[Callable[[], Any]] = field(default_factory=Hooks)

    @property
    def has_handlers(self) -> bool:
        return bool(self.lasting.declarations or self.broadcast.declarations)

    def of_kind(self, broadcast: bool) -> Handlers:
        return self.broadcast if broadcast else self.lasting


class Caller:
    """Calls handlers: an `async def` on the event loop, and a plain `def` on a thread.

    The threads are daemons, since a stuck handler must not hang the exit.
    """

    def __init__(self, middleware: Sequence[Middleware] = ()) -> None:
        self._middleware = middleware
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], Future[Outcome]] | None] = queue.SimpleQueue()
        self._threads = self._busy = 0

    def call(self, handler: Handler, *arguments: object) -> Awaitable[object]:
        """Call the handler. Unless what it returns is None, its work is done only after `results.finish`."""
        if handler.is_async and not django_orm.in_use():
            running: Awaitable[object] = handler.function(*arguments)
            return running
        return self._call(handler, arguments)

    def for_events(self) -> Callable[[Handler, Event], Awaitable[object]]:
        """Like `call`, but through the middleware. Where there is none, it costs nothing more."""
        return self._call_through_middleware if self._middleware else self.call

    def _call_through_middleware(self, handler: Handler, event: Event) -> Awaitable[object]:
        return call_through(self._middleware, partial(self.call, handler), event)

    async def _call(self, handler: Handler, arguments: tuple[object, ...]) -> object:
        if handler.is_async:
            await django_orm.check_shared_connections()
            return await handler.function(*arguments)
        result = await self._on_thread(handler, arguments)
        if django_orm.in_use() and inspect.isawaitable(result):  # A plain wrapper around an `async def`.
            await django_orm.check_shared_connections()
        return result

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    async def _on_thread(self, handler: Handler, arguments: tuple[object, ...]) -> object:
        outcome: Future[Outcome] = Future()
        if self._busy == self._threads:
            threading.Thread(target=self._work, name="tardis-handler", daemon=True).start()
            self._threads += 1
        self._busy += 1
        self._jobs.put((partial(contextvars.copy_context().run, handler.function, *arguments), outcome))
        done = asyncio.wrap_future(outcome)
        done.add_done_callback(self._freed)  # Not a `finally`: a second cancel ends the wait, but not the thread.
        try:
            result, error = await asyncio.shield(done)
        except asyncio.CancelledError:
            await asyncio.wait([done])  # A thread cannot be cancelled, so it keeps its slot.
            raise
        if error is not None:
            raise error
        return result

    def _freed(self, _: object) -> None:
        self._busy -= 1

    def _work(self) -> None:
        while job := self._jobs.get():
            job[1].set_result(_outcome(job[0]))
            del job  # An idle thread must not hold on to its last event and error.
        django_orm.close_connections()


def _outcome(call: Callable[[], object]) -> Outcome:
    """Make the call, and return its error as a value, since a future refuses to carry `StopIteration`."""
    try:
        with django_orm.fresh_connections() if django_orm.in_use() else nullcontext():
            return forks.ending_children(call), None
    except BaseException as error:
        return None, error
