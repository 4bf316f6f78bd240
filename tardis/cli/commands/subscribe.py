"""`tardis subscribe`."""

import asyncio
import sys
from typing import Any

import click

from tardis.cli.api import remote
from tardis.cli.options import client_id_option, limit_options, since_option, types_argument, url_option
from tardis.cli.output.logs import start_client_logging
from tardis.cli.output.stdout import Stdout
from tardis.cli.output.text import json_line, say
from tardis.cli.shared.subscriptions import CommandClient, close_unhandled
from tardis_client import Client, Event
from tardis_client._program.signals import stop_on_signal

GRACE = 2.0
"""How long a stop waits for a line that its reader is not taking."""
LOOK_EVERY = 0.1


@click.command()
@client_id_option
@types_argument
@since_option
@click.option("--count", metavar="N", type=click.IntRange(min=1), help="Stop after this many events.")
@click.option("--wait", is_flag=True, help="If the router is not up yet, wait for it.")
@limit_options
@url_option
def subscribe(
    client_id: str,
    types: tuple[str, ...],
    since: str | None,
    count: int | None,
    wait: bool,
    url: str | None,
    **options: Any,
) -> None:
    """Print events as JSON lines, and ack each once its line is read.

    A TYPE may hold `*`; quote it. The subscription lasts until `tardis unsubscribe`. Of its options, only those
    that are given here change.
    """
    printer = EventPrinter(CommandClient(client_id, url=url, concurrency=1, grace=GRACE), types, since, count, options)
    start_client_logging()

    async def run() -> None:
        if not wait:
            await remote.reach(url)
        if sys.stderr.isatty():
            say(f"Waiting for events as {client_id!r}. Ctrl-C stops.")
        await printer.run()

    asyncio.run(run())


class EventPrinter:
    """Prints a client's events, and acks each only once its line is written and, from a pipe, read."""

    def __init__(
        self, client: Client, types: tuple[str, ...], since: str | None, count: int | None, options: dict[str, Any]
    ) -> None:
        self._client = client
        self._count = count
        self._printed = 0
        self._stdout = Stdout()
        self._failure: OSError | None = None
        self._unsettled: set[tuple[int, str]] = set()
        """Events whose lines are read. One that its reader kept waiting past `handler_limit` comes again."""
        # Two handlers, run in turn. The first has a thread, so that a slow reader holds up no heartbeat or signal.
        client.on(*types, since=since, **options)(self._print)
        client.on(*types)(self._settle)

    async def run(self) -> None:
        stop = asyncio.Event()
        stop_on_signal(stop.set)
        running = asyncio.create_task(self._client.run())
        while not (running.done() or stop.is_set() or self._stdout.reader_left()):
            await asyncio.wait([running], timeout=LOOK_EVERY)
        await asyncio.sleep(0)
        await self._client.close()
        await running
        if self._failure and not isinstance(self._failure, BrokenPipeError):
            raise click.ClickException(f"cannot write the output: {self._failure.strerror}; the event stays pending")

    def _print(self, event: Event) -> None:
        if (event.seq, event.id) in self._unsettled:
            return
        try:
            self._stdout.write(json_line(event.as_dict()))
            self._stdout.wait_until_read()
            self._unsettled.add((event.seq, event.id))
        except OSError as error:
            self._failure = error

    async def _settle(self, event: Event) -> None:
        if self._failure:
            await close_unhandled(self._client)
        self._unsettled.discard((event.seq, event.id))
        self._printed += 1
        if self._printed == self._count:
            await self._client.close()
            await asyncio.sleep(0)  # The close must begin before this handler's slot goes to another event.
