"""Things that steps share, such as a pool: each is opened once a worker, when first used."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from typing import Any

Opener = Callable[[], Any]


class Resources:
    """One that fails to open fails the try that wanted it, and the next try opens it anew."""

    def __init__(self, openers: Mapping[str, Opener]) -> None:
        self._openers = openers
        self._open: dict[str, Any] = {}
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._stack = AsyncExitStack()

    def has(self, names: Iterable[str]) -> bool:
        return all(name in self._openers for name in names)

    async def get(self, name: str) -> Any:
        if name not in self._open:
            async with self._locks[name]:
                if name not in self._open:
                    self._open[name] = await self._enter(self._openers[name])
        return self._open[name]

    async def close(self) -> None:
        self._open.clear()
        await self._stack.aclose()

    async def _enter(self, opener: Opener) -> Any:
        if inspect.isasyncgenfunction(opener):
            return await self._stack.enter_async_context(asynccontextmanager(opener)())
        if inspect.isgeneratorfunction(opener):
            return self._stack.enter_context(contextmanager(opener)())
        return await opener() if inspect.iscoroutinefunction(opener) else opener()
