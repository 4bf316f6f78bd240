"""`tardis shell`: the loop that reads a line and runs it."""

import asyncio
import signal
import sys
from contextlib import nullcontext

import click
from prompt_toolkit.patch_stdout import patch_stdout

from tardis.cli.api import remote
from tardis.cli.api.routers import RouterList
from tardis.cli.commands.shell.builtins import execute
from tardis.cli.commands.shell.input import PipedInput, PromptInput
from tardis.cli.commands.shell.session import ShellSession
from tardis.cli.options import url_option
from tardis.cli.output.logs import start_client_logging
from tardis.cli.output.text import say
from tardis_client import TardisError
from tardis_client._program.signals import stop_on_signal
from tardis_client._program.text import printable
from tardis_client.protocol import Invalid


@click.command()
@click.option("--id", "client_id", metavar="ID", default="shell", show_default=True, help="The client id to act as.")
@url_option
def shell(client_id: str, url: str | None) -> None:
    """Publish, subscribe and look around at a prompt.

    Type `help` there. Commands can also be piped in, one to a line; the first that fails ends the run.
    """
    asyncio.run(_run(client_id, url, interactive=sys.stdin.isatty() and sys.stdout.isatty()))


async def _run(client_id: str, url: str | None, *, interactive: bool) -> None:
    await remote.reach(url)
    session = ShellSession(" ".join(RouterList(url).urls), client_id, interactive=interactive)
    # Raw, for the table's colours. Everything that others wrote has been through `printable`.
    with patch_stdout(raw=True) if interactive else nullcontext():
        start_client_logging()
        stop_on_signal(session.end)
        working = asyncio.create_task(_run_prompt(session) if interactive else _run_script(session))
        ended = asyncio.create_task(session.wait_for_end())
        await asyncio.wait([working, ended], return_when=asyncio.FIRST_COMPLETED)
        working.cancel()
        await asyncio.wait([working])
        await session.client.close()
    if session.failure:
        raise session.failure
    if not working.cancelled() and not isinstance(working.exception(), EOFError):
        working.result()


async def _run_prompt(session: ShellSession) -> None:
    await session.client.ready()
    say(f"Connected to {session.url}. Type `help` for the commands; Tab completes.")
    prompt = PromptInput(session)
    command: asyncio.Task[None] | None = None
    asyncio.get_running_loop().add_signal_handler(signal.SIGINT, lambda: command and command.cancel())
    while not session.has_ended:
        command = asyncio.create_task(execute(session, await prompt.read()))
        try:
            await command
        except (click.ClickException, TardisError, Invalid) as error:
            say(f"Error: {error}")
        except asyncio.CancelledError:
            say("Interrupted.")


async def _run_script(session: ShellSession) -> None:
    await session.client.ready()
    script, number = PipedInput(), 0
    while not session.has_ended:
        number += 1
        try:
            await execute(session, await script.read())
        except (click.ClickException, TardisError, Invalid) as error:
            raise click.ClickException(printable(f"line {number}: {error}")) from None
