"""Letting many callers share one read, without giving any of them an answer from before it asked."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar

Result = TypeVar("Result")


class SharedRead(Generic[Result]):
    """One read is under way at a time. Those who ask meanwhile all get the result of the next."""

    def __init__(self, read: Callable[[], Awaitable[Result]]) -> None:
        self._read = read
        self._turn = asyncio.Lock()
        self._begun = 0
        self._last: tuple[int, Result] | None = None

    async def read(self) -> Result:
        asked = self._begun
        async with self._turn:
            if self._last is None or self._last[0] <= asked:
                self._begun += 1
                self._last = self._begun, await self._read()
            return self._last[1]
