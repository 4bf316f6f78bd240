"""The functions that an app has registered, and calling one within its time limit."""

import asyncio
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tardis_client.flows.context import Context
from tardis_client.flows.resources import Resources
from tardis_client.handlers import Caller, Handler

QUICK = 0.05
QUICK_CALLS = 3


@dataclass(frozen=True)
class Function:
    call: Callable[[Context], Any]
    undo: str | None = None
    uses: tuple[str, ...] = ()

    @property
    def is_async(self) -> bool:
        kinds = (self.call, type(self.call).__call__)
        return any(inspect.iscoroutinefunction(kind) or inspect.isasyncgenfunction(kind) for kind in kinds)


@dataclass
class _Record:
    is_async: bool
    quick_calls: int = 0
    running: dict[object, float] = field(default_factory=dict)  # oldest first


class Functions:
    """One worker's. It also knows which of them have lately been quick."""

    def __init__(self, registered: Mapping[str, Function], resources: Resources) -> None:
        self.registered = dict(registered)
        self._resources = resources
        self._records = {name: _Record(function.is_async) for name, function in registered.items()}
        self._caller = Caller()

    def can_call(self, name: str, uses: Sequence[str]) -> bool:
        return name in self.registered and self._resources.has(uses)

    def is_quick(self, name: str) -> bool:
        record, now = self._records[name], time.monotonic()
        return record.quick_calls >= QUICK_CALLS and now - next(iter(record.running.values()), now) < QUICK

    async def call(self, name: str, context: Context, uses: Sequence[str], timeout: float | None) -> Any:
        """What a generator yields comes back as a list."""
        function, record, returned = self.registered[name], self._records[name], []

        def on_thread() -> object:
            value = function.call(context)
            if inspect.isawaitable(value) or inspect.isasyncgen(value):
                return finish(value)  # A plain wrapper around an `async def`.
            returned.append(list(value) if inspect.isgenerator(value) else value)
            return None

        async def finish(value: Any) -> None:
            returned.append([part async for part in value] if inspect.isasyncgen(value) else await value)

        handler = (
            Handler(lambda: finish(function.call(context)), True) if record.is_async else Handler(on_thread, False)
        )
        began = record.running[on_thread] = time.monotonic()
        try:
            async with asyncio.timeout(timeout) as limit:
                for resource in (*function.uses, *uses):
                    context.resources[resource] = await self._resources.get(resource)
                await self._caller.call(handler)
        except TimeoutError:
            if not limit.expired():
                raise
            # A thread cannot be stopped. If it got to its end meanwhile, its effect has happened and must count.
            if not returned:
                raise TimeoutError(f"{name} ran past its time limit of {timeout:g} s") from None
        finally:
            del record.running[on_thread]
            record.quick_calls = record.quick_calls + 1 if time.monotonic() - began < QUICK else 0
        return returned[0]

    async def close(self) -> None:
        self._caller.close()
        await self._resources.close()
