"""`tardis serve`."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import uvloop

from tardis import config
from tardis.cli.options import config_option, data_dir_option
from tardis.cli.output.logs import start_logging
from tardis.errors import CannotStart
from tardis.server.server import Server
from tardis_client._program.text import printable

log = logging.getLogger("tardis.server")


@click.command()
@config_option
@click.option("--host", help="Address to listen on. Any but loopback needs tokens.")
@click.option("--port", type=int, help="Port to listen on; 0 picks a free one.")
@data_dir_option
def serve(file: Path | None, host: str | None, port: int | None, data_dir: Path | None) -> None:
    """Run the router.

    SIGTERM or Ctrl-C stops it. SIGHUP makes it read its tokens and its TLS certificate again.
    """
    flags = {"server.host": host, "server.port": port, "storage.data_dir": data_dir}
    load = partial(config.load, file, os.environ, flags)
    settings = load()
    start_logging(settings.log.level, settings.log.format)
    uvloop.run(_serve(settings, load))


async def _serve(settings: config.Settings, load: Callable[[], config.Settings]) -> None:
    server = Server(settings)
    loop = asyncio.get_running_loop()
    loop.add_signal_handler(signal.SIGTERM, server.stop)
    loop.add_signal_handler(signal.SIGINT, server.stop)
    loop.add_signal_handler(signal.SIGHUP, _reload, server, load)
    await server.run(partial(_announce, server))
    if not server.released:
        # Python would wait at exit for the thread that is still on the disk. The store is safe to kill.
        os._exit(int(server.has_started))
    if server.has_started and not server.flushed:
        raise SystemExit(1)


def _announce(server: Server) -> None:
    state = "is ready" if server.has_started else "stands by"
    click.echo(f"Tardis {state}\n  data: {printable(server.location)}\n  page: {server.url}/")


def _reload(server: Server, load: Callable[[], config.Settings]) -> None:
    try:
        server.reload_certificate()
    except CannotStart as error:
        log.error("the certificate stays as it was: %s", error)
    try:
        server.reload_tokens(load())
    except CannotStart as error:
        log.error("the tokens stay as they were: %s", error)
    else:
        log.info("tokens reloaded")
