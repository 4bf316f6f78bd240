"""What a shell is listening to, and as which client id."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from tardis.cli.api import remote
from tardis.cli.output.stdout import Stdout
from tardis.cli.output.text import json_line
from tardis.cli.shared.subscriptions import CommandClient, close_unhandled
from tardis_client import Client, Event
from tardis_client._program.text import printable


@dataclass(frozen=True)
class Listening:
    """The client id that a shell acts as, and the patterns that it subscribes to and watches."""

    client_id: str
    subscribed: dict[str, str | None] = field(default_factory=dict)  # pattern -> since
    watched: frozenset[str] = frozenset()


class ShellSession:
    """The state of one shell, and the client that prints its events.

    `client` always declares exactly what `listening` says. A handler cannot be removed, so each change makes a new
    client.
    """

    def __init__(self, url: str, client_id: str, *, interactive: bool) -> None:
        self.url = url
        self.interactive = interactive
        self.listening = Listening(client_id)
        self.client = self._new_client(self.listening)
        self.arrived = 0
        self._arrival = asyncio.Event()
        self._ended = asyncio.Event()
        self.failure: OSError | None = None
        """Why an event could not be printed."""

    async def change(self, listening: Listening) -> None:
        """Listen to something else. If the router refuses that, all stays as it was."""
        async with self.changing(listening):
            pass

    @asynccontextmanager
    async def changing(self, listening: Listening) -> AsyncIterator[None]:
        """Like `change`, but the change is also undone if the block fails."""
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

    async def wait_for_events(self, count: int) -> None:
        """Wait until this many have arrived since the shell began."""
        while self.arrived < count:
            self._arrival.clear()
            await self._arrival.wait()

    def end(self) -> None:
        self._ended.set()

    @property
    def has_ended(self) -> bool:
        return self._ended.is_set()

    async def wait_for_end(self) -> None:
        await self._ended.wait()

    def print(self, line: str) -> None:
        if self.interactive:
            print(line)
        else:
            Stdout().write(line)

    async def _replace(self, client: Client) -> None:
        await self.client.close()
        self.client = await client.__aenter__()

    def _new_client(self, listening: Listening) -> Client:
        client = CommandClient(listening.client_id, url=self.url, concurrency=1, grace=2)

        async def show(event: Event) -> None:
            try:
                self.print(_describe(event) if self.interactive else json_line(event.as_dict()))
            except OSError as error:
                self.failure = error

        def wait_until_read(event: Event) -> None:
            try:
                Stdout().wait_until_read()
            except OSError as error:
                self.failure = error

        async def settle(event: Event) -> None:
            if self.failure:
                self._ended.set()
                await close_unhandled(client)
            self.arrived += 1
            self._arrival.set()

        if listening.subscribed:
            # These run in turn. The wait has a thread, so that a slow reader holds up no heartbeat or signal.
            for handler in (show, wait_until_read, settle):
                client.on(*listening.subscribed)(handler)
        for pattern, since in listening.subscribed.items():
            client.on(pattern, since=since)(_nothing)
        if listening.watched:
            for handler in (show, settle):
                client.on(*listening.watched, broadcast=True)(handler)
        return client


async def _nothing(event: Event) -> None:
    """Its registration carries a pattern's `since`."""


def _describe(event: Event) -> str:
    notes = [f"seq {event.seq}", f"from {event.publisher}"]
    notes += [f"key {event.key}"] if event.key else []
    notes += [f"attempt {event.attempt}"] if event.attempt > 1 else []
    notes += [f"{name}={value}" for name, value in event.headers.items()]
    return printable(f"<- {event.type} {event.payload}  ({', '.join(notes)})")
