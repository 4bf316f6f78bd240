"""The same request to every router of a list, of which some may not answer."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import aclosing
from typing import Any, Self, TypeVar

from tardis.cli.api import remote
from tardis.cli.api.remote import Query, RemoteRouter
from tardis_client import TardisError
from tardis_client._connection.endpoint import Endpoint

Result = TypeVar("Result")


class RouterList:
    """The one or more routers that a command was given, with the failures of those that did not answer.

    Use it in a `with` block, whose end raises if the work was done at only some of them.

    A router that has failed is asked no more in that block, so nothing is discarded where it was not counted.
    """

    def __init__(self, url: str | None) -> None:
        self._endpoints = {str(endpoint): endpoint for endpoint in Endpoint.resolve(url, None, None)}
        self.urls = list(self._endpoints)
        self.is_list = len(self.urls) > 1
        self.failures: dict[str, TardisError] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self.failures and kind is None:
            count = f"{len(self.failures)} of {len(self.urls)} routers"
            raise TardisError(f"this leaves out {count}: {self.describe_failures()}", "incomplete")

    def describe_failures(self) -> str:
        """Each failure, with its router."""
        return "; ".join(
            f"{url} did not answer ({error.__notes__[0]})" if error.code == "unreachable" else f"{url}: {error}"
            for url, error in self.failures.items()
        )

    def label(self, url: str) -> dict[str, str]:
        """The field that tells one router's JSON from another's."""
        return {"router": url} if self.is_list else {}

    async def each(
        self, ask: Callable[[RemoteRouter], Awaitable[Result]], among: Iterable[str] | None = None
    ) -> dict[str, Result]:
        """The answers by URL, of which there is at least one. An id or an event need not be known at every router.

        Nor is it a failure if a router says that the request is for another shard.
        """
        answers: dict[str, Result] = {}
        unknown: list[TardisError] = []

        async def one(url: str) -> None:
            try:
                async with remote.connect_to(self._endpoints[url]) as router:
                    answers[url] = await ask(router)
            except TardisError as error:
                if not self.is_list:
                    raise
                if error.code in ("not_found", "wrong_shard"):
                    unknown.append(error)
                else:
                    self.failures[url] = error

        asked = [url for url in among or self.urls if url not in self.failures]
        await asyncio.gather(*map(one, asked))
        if answers:
            return {url: answers[url] for url in asked if url in answers}
        if not self.failures:
            raise unknown[0]
        first = unknown[0] if unknown else next(iter(self.failures.values()))
        raise TardisError(
            f"{first} at the routers that answered; {self.describe_failures()}"
            if unknown
            else self.describe_failures(),
            first.code,
        )

    async def follow(self, *path: str, query: Query | None = None) -> AsyncGenerator[tuple[str, Any], None]:
        """Follow a stream at each router, with each message's URL. In a list, a router that is down is waited for."""
        await remote.reach(" ".join(self.urls))
        messages: asyncio.Queue[tuple[str, Any]] = asyncio.Queue(1)

        async def pass_on(url: str) -> None:
            try:
                async with (
                    remote.session(self._endpoints[url]) as router,
                    aclosing(router.follow(*path, query=query, wait=self.is_list)) as stream,
                ):
                    async for message in stream:
                        await messages.put((url, message))
            except Exception as error:
                await messages.put((url, error))

        tasks = [asyncio.create_task(pass_on(url)) for url in self.urls]
        try:
            while True:
                url, message = await messages.get()
                if isinstance(message, Exception):
                    raise message
                yield url, message
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
