"""The functions that a client has registered, and how one is called."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal

from tardis_client import django_orm
from tardis_client.protocol import Frame, Invalid, check_pattern, matches, parse_time
from tardis_client.signatures import taking_event

Since = Literal["now", "earliest"] | datetime | None

CACHED_TYPES = 10_000
PROGRAM_ENDS = (KeyboardInterrupt, SystemExit, GeneratorExit)
"""Whatever else a handler raises is its own failure, even a `CancelledError`."""

IN_HANDLER: contextvars.ContextVar["Handlers | None"] = contextvars.ContextVar("tardis_handlers", default=None)
"""Inside a handler, the set that it belongs to."""


@dataclass(frozen=True)
class Handler:
    function: Callable[..., Any]
    is_async: bool
    patterns: tuple[str, ...] = ()

    @classmethod
    def of(cls, function: Callable[..., Any], patterns: tuple[str, ...] = ()) -> "Handler":
        if not callable(function):
            raise TypeError(f"a handler is a function, not {type(function).__name__}")
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise TypeError("a handler cannot be a generator: calling it would run nothing, and ack the event")
        is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        return cls(function, is_async, patterns)


class Handlers:
    """One kind of handlers, lasting or broadcast, in the order registered."""

    def __init__(self) -> None:
        self.declarations: dict[str, Frame] = {}
        self._handlers: list[Handler] = []
        self._cache: dict[str, list[Handler]] = {}

    def add(self, function: Callable[..., Any], declarations: Sequence[Frame], local_names: Mapping[str, Any]) -> None:
        """`local_names` are those of the place where the handler is registered, for its annotations."""
        handler = Handler.of(function, tuple(declaration["type"] for declaration in declarations))
        handler = replace(handler, function=taking_event(function, local_names))
        merged = {}
        for declaration in declarations:
            known = self.declarations.get(declaration["type"], {})
            if any(known[option] != declaration[option] for option in known.keys() & declaration):
                raise ValueError(f"two handlers of {declaration['type']!r} differ in since or max_attempts")
            merged[declaration["type"]] = known | declaration
        self._handlers.append(handler)
        self._cache.clear()
        self.declarations |= merged  # Last: the events of a type that had no handler would be acked unseen.

    def matching(self, event_type: str) -> list[Handler]:
        found = self._cache.get(event_type)
        if found is None:
            if len(self._cache) >= CACHED_TYPES:
                self._cache.clear()
            found = [h for h in self._handlers if any(matches(pattern, event_type) for pattern in h.patterns)]
            self._cache[event_type] = found
        return found


@dataclass
class Registry:
    lasting: Handlers = field(default_factory=Handlers)
    broadcast: Handlers = field(default_factory=Handlers)
    on_missed: list[Handler] = field(default_factory=list)

    def of_kind(self, broadcast: bool) -> Handlers:
        return self.broadcast if broadcast else self.lasting


def declaration(pattern: str, since: Since | str, max_attempts: int | None) -> Frame:
    declared: Frame = {"type": check_pattern(pattern)}
    if since in ("now", "earliest"):
        declared["since"] = since
    elif since is not None:
        declared["since"] = since.isoformat() if isinstance(since, datetime) else since
        parse_time('since, unless "now" or "earliest",', declared["since"])
    if max_attempts is not None:
        if type(max_attempts) is not int or not 1 <= max_attempts <= 2**31:
            raise Invalid(f"max_attempts must be a whole number from 1, not {max_attempts!r}")
        declared["max_attempts"] = max_attempts
    return declared


class Caller:
    """Runs a plain `def` on a thread. The threads are daemons: a stuck handler must not hang the exit."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._threads = self._busy = 0

    def call(self, handler: Handler, *arguments: object) -> Awaitable[object]:
        if handler.is_async and not django_orm.in_use():
            running: Awaitable[object] = handler.function(*arguments)
            return running
        return self._call(handler, arguments)

    async def _call(self, handler: Handler, arguments: tuple[object, ...]) -> None:
        if handler.is_async:
            await django_orm.check_shared_connections()
        result = handler.function(*arguments) if handler.is_async else await self._on_thread(handler, arguments)
        if inspect.isawaitable(result):
            await result

    def close(self) -> None:
        for _ in range(self._threads):
            self._jobs.put(None)

    async def _on_thread(self, handler: Handler, arguments: tuple[object, ...]) -> object:
        outcome: Future[tuple[object, BaseException | None]] = Future()
        context = contextvars.copy_context()

        def job() -> None:
            try:
                with django_orm.fresh_connections() if django_orm.in_use() else nullcontext():
                    result = context.run(handler.function, *arguments)
                outcome.set_result((result, None))
            except BaseException as error:  # As a value, since a future refuses to carry StopIteration.
                outcome.set_result((None, error))

        if self._busy == self._threads:
            threading.Thread(target=self._work, name="tardis-handler", daemon=True).start()
            self._threads += 1
        self._busy += 1
        self._jobs.put(job)
        done = asyncio.wrap_future(outcome)
        done.add_done_callback(self._freed)  # Not a `finally`: a second cancel ends the wait, but not the thread.
        try:
            result, error = await asyncio.shield(done)
        except asyncio.CancelledError:
            await asyncio.wait([done])  # A thread cannot be cancelled, so it keeps its slot.
            raise
        if error is not None:
            raise error if isinstance(error, Exception) else RuntimeError(f"the handler raised {error!r}")
        return result

    def _freed(self, _: object) -> None:
        self._busy -= 1

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
        django_orm.close_connections()
