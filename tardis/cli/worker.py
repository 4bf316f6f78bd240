"""`tardis worker`."""

import asyncio
import logging
import os
import sys
import traceback
from types import ModuleType

import click

from tardis.cli.options import url_option
from tardis.cli.output import start_client_logging
from tardis.cli.signals import ECHO, stop_on_signal
from tardis_client import Client

log = logging.getLogger("tardis.worker")


@click.command()
@click.argument("target", metavar="MODULE:CLIENT")
@url_option
def worker(target: str, url: str | None) -> None:
    """Run the handlers of a Client until SIGTERM or Ctrl-C.

    `billing:client` is the variable `client` in billing.py, in the working directory. On a signal, running
    handlers finish and the other events go to the other nodes. A second signal stops at once.
    """
    if url:
        os.environ["TARDIS_URL"] = url  # The client is the module's own, and reads this when it connects.
    client = load(target)
    start_client_logging("info")
    asyncio.run(run(client))


def load(target: str) -> Client:
    module_name, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.replace("-", "_").split("."), name)):
        raise click.ClickException(f"{target!r} is not MODULE:CLIENT; for `client` in app/jobs.py, use app.jobs:client")
    module = _import(module_name)
    client = getattr(module, name, None)
    if isinstance(client, Client):
        return client
    problem = f"is a {type(client).__name__}, not a Client" if hasattr(module, name) else "does not exist"
    known = [f"{module_name}:{other}" for other, value in vars(module).items() if isinstance(value, Client)]
    way_out = f"try {' or '.join(known)}" if known else f"{module!r} has no tardis_client.Client"
    raise click.ClickException(f"{target} {problem}; {way_out}")


def _import(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        __import__(name)  # Unlike importlib, this leaves the import machinery out of a traceback.
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = "; leave out the .py" if name.endswith(".py") else ""
            raise click.ClickException(f"there is no module {name!r} in {os.getcwd()!r} or installed{hint}") from None
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        raise SystemExit(1) from None
    return sys.modules[name]


async def run(client: Client) -> None:
    running = asyncio.create_task(client.run())

    def stop() -> None:
        running.cancel()
        message = "stopping: running handlers have %g s to finish; a second signal stops at once"
        asyncio.get_running_loop().call_later(ECHO, log.info, message, client.grace)

    stop_on_signal(stop)
    log.info("running a node of %r, with up to %d handlers at once", client.id, client.concurrency)
    await asyncio.wait([running])
    if not running.cancelled():
        running.result()
    log.info("stopped")
