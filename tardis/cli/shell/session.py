"""What a shell is listening to, and as which client id."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tardis.cli import remote
from tardis.cli.output import json_line, printable
from tardis.cli.stdout import Stdout
from tardis.cli.subscribe import close_unhandled
from tardis_client import Client, Event


@dataclass(frozen=True)
class Listening:
    client_id: str
    subscribed: dict[str, str | None] = field(default_factory=dict)  # pattern -> since
    watched: frozenset[str] = frozenset()


class Session:
    """`client` always declares exactly what `listening` says. A handler cannot be removed, so a change is a new one."""

    def __init__(self, url: str, client_id: str, *, interactive: bool) -> None:
        self.url = url
        self.interactive = interactive
        self.listening = Listening(client_id)
        self.client = self._new_client(self.listening)
        self.arrived = 0
        self.arrival = asyncio.Event()
        self.ended = asyncio.Event()
        self.failure: OSError | None = None
        """Why an event could not be printed."""

    async def change(self, listening: Listening) -> None:
        """If the router refuses it, all stays as it was."""
        async with self.changing(listening):
            pass

    @asynccontextmanager
    async def changing(self, listening: Listening) -> AsyncIterator[None]:
        """The same, and the change is also undone if the block fails."""
        client = self._new_client(listening)
        await remote.reach(self.url)
        try:
            await self._replace(client)
            await client.ready()
            yield
        except BaseException:
            await self._replace(self._new_client(self.listening))
            raise
        self.listening = listening

    def print(self, line: str) -> None:
        if self.interactive:
            print(line)
        else:
            Stdout().write(line)

    async def _replace(self, client: Client) -> None:
        await self.client.close()
        self.client = await client.__aenter__()

    def _new_client(self, listening: Listening) -> Client:
        client = Client(listening.client_id, url=self.url, concurrency=1, grace=2)

        async def show(event: Event) -> None:
            try:
                self.print(_describe(event) if self.interactive else json_line(event.as_dict()))
            except OSError as error:
                self.failure = error
                self.ended.set()
                await close_unhandled(client)
            self.arrived += 1
            self.arrival.set()

        if listening.subscribed:
            client.on(*listening.subscribed)(show)  # One handler, so that an event prints once.
        for pattern, since in listening.subscribed.items():
            client.on(pattern, since=since)(_nothing)
        if listening.watched:
            client.on(*listening.watched, broadcast=True)(show)
        return client


async def _nothing(event: Event) -> None:
    """Its registration carries a pattern's `since`."""


def _describe(event: Event) -> str:
    notes = [f"seq {event.seq}", f"from {event.publisher}"]
    notes += [f"key {event.key}"] if event.key else []
    notes += [f"attempt {event.attempt}"] if event.attempt > 1 else []
    notes += [f"{name}={value}" for name, value in event.headers.items()]
    return printable(f"<- {event.type} {event.payload}  ({', '.join(notes)})")
