"""The functions that an app has registered, and calling one within its time limit."""

import asyncio
import inspect
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tardis_client._consume import results
from tardis_client._consume.failures import in_own_task
from tardis_client._consume.handlers import Caller, Handler
from tardis_client.flows import _builtin
from tardis_client.flows._catalog import parts
from tardis_client.flows._values import Json
from tardis_client.flows._worker.resources import Resources
from tardis_client.flows.context import Context

QUICK = 0.05
QUICK_CALLS = 3


@dataclass(frozen=True)
class Function:
    """A registered function, with the name of its undo and those of the resources that it uses."""

    call: Callable[[Context], Any]
    undo: str | None = None
    uses: tuple[str, ...] = ()

    @property
    def is_async(self) -> bool:
        kinds = (self.call, type(self.call).__call__)
        return any(inspect.iscoroutinefunction(kind) or inspect.isasyncgenfunction(kind) for kind in kinds)


@dataclass
class _CallTimes:
    """How many of a function's latest calls in a row were quick, and when each running call began."""

    is_async: bool
    quick_calls: int = 0
    running: dict[object, float] = field(default_factory=dict)  # oldest first


class WorkerFunctions:
    """Calls the app's functions in one worker, and keeps track of which have lately been quick."""

    def __init__(self, registered: Mapping[str, Function], resources: Resources) -> None:
        self.registered = dict(registered)
        self._resources = resources
        self._times = {name: _CallTimes(function.is_async) for name, function in registered.items()}
        self._caller = Caller()

    def can_call(self, name: str, uses: Sequence[str]) -> bool:
        return name in self.registered and self._resources.has(uses)

    def lacking(self, step: Json) -> Iterator[str]:
        return parts.lacking(step, self.registered, self._resources.openers)

    def describe(self) -> Json:
        """The app's own functions and its resources, for the catalog."""
        own = {name: each for name, each in self.registered.items() if name not in _builtin.FUNCTIONS}
        docs = parts.docs_of({name: each.call for name, each in own.items()})
        functions = {
            name: {"doc": docs[name], "undo": each.undo, "uses": list(each.uses)} for name, each in own.items()
        }
        resources = parts.docs_of(self._resources.openers)
        return {"field": parts.field_of(self.registered), "functions": functions, "resources": resources}

    def is_quick(self, name: str) -> bool:
        times, now = self._times[name], time.monotonic()
        return times.quick_calls >= QUICK_CALLS and now - next(iter(times.running.values()), now) < QUICK

    async def call(self, name: str, context: Context, uses: Sequence[str], timeout: float | None) -> Any:
        """Open a function's resources and call it. What a generator yields comes back as a list."""
        function, times, returned = self.registered[name], self._times[name], []

        def on_thread() -> object:
            value = function.call(context)
            value = list(value) if isinstance(value, results.LAZY_ITERATORS) else value
            if results.is_final(value):
                returned.append(value)
            return value

        async def on_loop() -> object:
            return function.call(context)

        async def work() -> None:
            # Timed in here: the wait for a new task's first turn, and for ours after it, is not the function's.
            began = times.running[on_thread] = time.monotonic()
            try:
                for resource in (*function.uses, *uses):
                    context.resources[resource] = await self._resources.get(resource)
                value = await self._caller.call(Handler(on_loop if times.is_async else on_thread, times.is_async))
                if not returned:
                    returned.append(await results.collect(value))
            finally:
                del times.running[on_thread]
                times.quick_calls = times.quick_calls + 1 if time.monotonic() - began < QUICK else 0

        try:
            async with asyncio.timeout(timeout) as limit:
                await in_own_task(work)
        except TimeoutError:
            if not limit.expired():
                raise
            # A thread cannot be stopped. If it got to its end meanwhile, its effect has happened and must count.
            if not returned:
                raise TimeoutError(f"{name} ran past its time limit of {timeout:g} s") from None
        return returned[0]

    async def close(self) -> None:
        self._caller.close()
        await self._resources.close()
