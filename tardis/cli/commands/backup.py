"""`tardis backup`."""

import asyncio
from pathlib import Path

import click

from tardis.cli.api import remote
from tardis.cli.options import url_option
from tardis.cli.output.progress import show_progress
from tardis.cli.output.text import say
from tardis.engine.maintenance.upkeep import Progress
from tardis.offline.backup import Copy, receive, require_empty
from tardis_client._program.signals import stop_on_signal
from tardis_client._program.text import printable


@click.command()
@click.argument("target", metavar="DIR", type=click.Path(path_type=Path))
@url_option
def backup(target: Path, url: str | None) -> None:
    """Copy a running router's data into DIR, which must be new or empty.

    The copy holds everything that was acked before the command began. `tardis serve --data-dir DIR` starts from it.
    """
    require_empty(target)
    with show_progress("waiting for the router") as progress:
        copy = asyncio.run(_fetch(target, url, progress))
    for finding in copy.findings:
        say(finding.problem)
    if copy.findings:
        raise click.ClickException(
            printable(f"{target} was kept, but it shares the router's damage; run `tardis check --repair` there")
        )
    click.echo(printable(f"{target}: verified, up to seq {copy.last_seq:,}. Unfinished events: {copy.unfinished:,}."))


async def _fetch(target: Path, url: str | None, progress: Progress) -> Copy:
    async def fetch() -> Copy:
        async with remote.connect(url) as router, router.stream("GET", "backup") as response:
            return await receive(response.content, target, progress)

    fetching = asyncio.create_task(fetch())
    stop_on_signal(fetching.cancel)
    try:
        return await fetching
    except asyncio.CancelledError:
        raise click.ClickException("interrupted; no backup was made") from None
