"""`tardis demo`."""

import asyncio
import logging
import os
import signal
import tempfile

import click
import uvloop

from tardis.cli.commands.demo import office, shop
from tardis.cli.output.logs import start_client_logging
from tardis.config import Settings
from tardis.errors import CannotStart
from tardis.server.server import Server
from tardis_client._program.signals import stop_on_signal
from tardis_client.protocol import DEFAULT_URL

STORAGE = {"history_size": "32MiB", "keep_files": 1000}
"""A demo that is left running must not fill the temporary directory."""


@click.command()
@click.option("--port", type=click.IntRange(0, 65535), help="Port to listen on.  [default: 8000, or a free one]")
def demo(port: int | None) -> None:
    """Run a router with a small shop on it, to look at.

    It keeps its data in a temporary directory, and reads no settings file or TARDIS_* variable.
    """
    for name in [name for name in os.environ if name.startswith("TARDIS_")]:
        del os.environ[name]  # The shop's clients would read the token and the CA file.
    start_client_logging()
    logging.getLogger("tardis_client").setLevel(logging.CRITICAL)  # The shop's handlers fail on purpose.
    uvloop.run(_demo(port))


async def _demo(port: int | None) -> None:
    stop = asyncio.Event()
    stop_on_signal(stop.set, signal.SIGHUP)
    with tempfile.TemporaryDirectory(prefix="tardis-demo-") as folder:
        server, ready = _server(folder, port), asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(server.run(ready.set))
            await ready.wait()
            async with office.build(server.url) as app:
                await app.ready()
                trading = tasks.create_task(shop.run(server.url))
                click.echo(_welcome(server.url, folder))
                await stop.wait()
                trading.cancel()
                await asyncio.wait([trading])
            server.stop()


def _server(folder: str, port: int | None) -> Server:
    where = {} if port is None else {"port": port}
    try:
        return Server(Settings.model_validate({"server": where, "storage": {"data_dir": folder, **STORAGE}}))
    except CannotStart:
        if port is not None:
            raise
    return _server(folder, 0)


def _welcome(url: str, folder: str) -> str:
    option = "" if url == DEFAULT_URL else f" --url {url}"
    lines = [
        "The Tardis demo is running. Ctrl-C stops it and deletes its data.",
        f"  data: {folder}",
        f"  page: {url}/",
        "",
        *(f"  {client_id:11} {about}" for client_id, about in shop.ABOUT.items()),
        "",
        f"The app {office.NAME} has functions for an approval and a word count. Draw a flow from them:",
        f"  {url}/#/flows",
        "",
        "Open the page, or try in another terminal:",
        f"  tardis status{option}",
        f"  tardis tail{option} 'invoice.*'",
        f"  tardis find{option} 4711",
        f"  tardis story{option} order.placed:4711",
        f"  tardis dead list{option} --id accounts",
        f"  tardis dead resend{option} --id accounts",
    ]
    return "\n".join(lines)
