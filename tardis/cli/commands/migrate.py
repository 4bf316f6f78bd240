"""`tardis migrate`."""

import asyncio
import os
from pathlib import Path

import click

from tardis import config
from tardis.cli.options import config_option, data_dir_option
from tardis.cli.output.progress import show_progress
from tardis.cli.output.text import say
from tardis.offline import migrate as offline
from tardis_client._program.text import printable


@click.command()
@config_option
@data_dir_option
def migrate(file: Path | None, data_dir: Path | None) -> None:
    """Move a stopped router's journal into PostgreSQL.

    It goes from the data directory to the empty journal at storage.url, all or nothing. The directory keeps its files,
    but no router serves it afterwards.
    """
    settings = config.load(file, os.environ, {"storage.data_dir": data_dir})
    with show_progress("reading the journal") as progress:
        moved = asyncio.run(offline.migrate(settings, progress))
    for finding in moved.findings:
        say(str(finding))
    verified = f"verified, up to seq {moved.last_seq:,}. Unfinished events: {moved.unfinished:,}."
    click.echo(printable(f"{settings.storage.data_dir.absolute()} was moved to {moved.location}: {verified}"))
