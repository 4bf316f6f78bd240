"""`tardis check`."""

import asyncio
import os
from pathlib import Path

import click

from tardis import config
from tardis.cli.options import config_option, data_dir_option
from tardis.cli.output.progress import show_progress
from tardis.cli.output.text import json_line
from tardis.offline import check as offline
from tardis_client._program.text import printable


@click.command()
@config_option
@data_dir_option
@click.option("--repair", is_flag=True, help="Repair what can be repaired, and set the rest aside.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def check(file: Path | None, data_dir: Path | None, repair: bool, as_json: bool) -> None:
    """Examine a stopped router's data directory.

    Give it the router's settings. Without --repair it changes nothing. It exits with 1 if anything is still wrong.
    """
    settings = config.load(file, os.environ, {"storage.data_dir": data_dir})
    if settings.storage.url and data_dir is None:
        raise click.ClickException(
            "storage.url is set, and this command examines files. A router checks its journal in PostgreSQL at each "
            "start and each day, and `tardis backup` verifies all of it; to examine a directory, pass --data-dir"
        )
    root = str(settings.storage.data_dir.absolute())
    with show_progress("reading the journal") as progress:
        report = asyncio.run((offline.repair if repair else offline.check)(settings, progress))
    if as_json:
        problems = [problem._asdict() for problem in report.problems]
        click.echo(
            json_line({"data_dir": root, "ok": report.ok, "unfinished": report.unfinished, "problems": problems})
        )
    else:
        for state, problem, remedy in report.problems:
            click.echo(printable(f"{state}: {problem} ({remedy})"))
        click.echo(printable(f"{root}: {_verdict(report, repaired=repair)} Unfinished events: {report.unfinished:,}."))
    if not report.ok:
        raise SystemExit(1)


def _verdict(report: offline.Report, *, repaired: bool) -> str:
    if report.ok:
        return "repaired." if report.problems else "no problems."
    if repaired:
        return "not everything could be repaired."
    return "damaged. Nothing was changed; --repair does what the brackets say."
