"""`tardis worker`."""

import asyncio
import inspect
import logging
import os
import sys
import traceback
from types import ModuleType
from typing import Protocol

import click

from tardis.cli.lifeline import Lifeline
from tardis.cli.options import url_option
from tardis.cli.output import start_client_logging, start_logging
from tardis.cli.signals import ECHO, stop_on_signal
from tardis.cli.supervisor import Supervisor
from tardis_client import CannotConnect, Client, SyncClient

log = logging.getLogger("tardis.worker")

MAX_PROCESSES = 256


class Runnable(Protocol):
    async def run(self) -> object: ...

    async def close(self) -> object: ...


@click.command()
@click.argument("target", metavar="MODULE:CLIENT")
@click.option(
    "--processes",
    metavar="N",
    type=click.IntRange(1, MAX_PROCESSES),
    help="Run this many processes, and replace any that crashes.",
)
@click.option("--reload", is_flag=True, help="Start afresh when a Python file under the working directory changes.")
@click.option("--lifeline", type=int, hidden=True)
@url_option
def worker(target: str, processes: int | None, reload: bool, lifeline: int | None, url: str | None) -> None:
    """Run the handlers of a Client or SyncClient until SIGTERM or Ctrl-C.

    `billing:client` is the variable `client` in billing.py, in the working directory. On a signal, running
    handlers finish and the other events go to the other nodes. A second signal stops at once.
    """
    module_name, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.replace("-", "_").split("."), name)):
        raise click.ClickException(f"{target!r} is not MODULE:CLIENT; for `client` in app/jobs.py, use app.jobs:client")
    if url:
        os.environ["TARDIS_URL"] = url  # The client is the module's own, and reads this when it connects.
    if processes or reload:
        start_logging()
        raise SystemExit(asyncio.run(Supervisor(target, processes or 1, reload=reload).run()))
    line = None if lifeline is None else Lifeline(lifeline)
    app = load(module_name, name)
    start_client_logging("info")
    asyncio.run(run(app, target, line))


def load(module_name: str, name: str) -> Runnable:
    module = import_module(module_name)
    found = getattr(module, name, None)
    if (app := _runnable(found)) is not None:
        return app
    problem = "does not exist"
    if hasattr(module, name):
        kind = "class" if isinstance(found, type) else type(found).__name__
        problem = f"is a {kind}, not a Client, a SyncClient or an object with async run() and close()"
    known = [f"{module_name}:{other}" for other, value in vars(module).items() if _runnable(value) is not None]
    way_out = f"try {' or '.join(known)}" if known else f"{module!r} has no tardis_client.Client"
    raise click.ClickException(f"{module_name}:{name} {problem}; {way_out}")


def _runnable(value: object) -> Runnable | None:
    if isinstance(value, SyncClient):
        return value.async_client
    # Looked up on the type: a class itself will not do, and a lazy proxy such as Flask's `request` stays asleep.
    fits = all(inspect.iscoroutinefunction(getattr(type(value), name, None)) for name in ("run", "close"))
    return value if fits else None  # type: ignore[return-value]


def import_module(name: str, passing: tuple[type[Exception], ...] = ()) -> ModuleType:
    """An error in the module is printed and ends the command, unless it is one of `passing`."""
    sys.path.insert(0, os.getcwd())
    try:
        __import__(name)  # Unlike importlib, this leaves the import machinery out of a traceback.
    except passing:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = "; leave out the .py" if name.endswith(".py") else ""
            raise click.ClickException(f"there is no module {name!r} in {os.getcwd()!r} or installed{hint}") from None
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        raise SystemExit(1) from None
    return sys.modules[name]


async def run(app: Runnable, target: str, line: Lifeline | None) -> None:
    running, stop = asyncio.create_task(app.run()), asyncio.Event()
    stop_on_signal(stop.set)
    if line:
        line.loaded(stop.set, getattr(app, "grace", None))
    if isinstance(app, Client):
        log.info("running a node of %r, with up to %d handlers at once", app.id, app.concurrency)
    else:
        log.info("running %s", target)
    await asyncio.wait([running, asyncio.create_task(stop.wait())], return_when=asyncio.FIRST_COMPLETED)
    if stop.is_set():
        finishing = f"running handlers have {app.grace:g} s to finish" if isinstance(app, Client) else "closing it"
        asyncio.get_running_loop().call_later(ECHO, log.info, "stopping: %s; a second signal stops at once", finishing)
    await app.close()
    running.cancel()
    await asyncio.wait([running])
    failure = None if running.cancelled() else running.exception()
    if line and not stop.is_set() and (failure is None or isinstance(failure, CannotConnect)):
        line.ended_for_good()
    if failure:
        raise failure
    log.info("stopped")
