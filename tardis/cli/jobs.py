"""Long work on the router: its progress, and the question before work that destroys."""

import asyncio
import sys
from collections.abc import Sequence
from typing import Any

import click
import orjson
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from tardis.cli import remote
from tardis.cli.output import printable
from tardis_client import Refused


def run(url: str | None, path: Sequence[str], body: dict[str, Any], doing: str) -> dict[str, Any]:
    """Returns the job's result. A terminal shows a bar meanwhile."""
    columns = TextColumn(doing), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[count]:,} events")
    bar = Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )

    async def follow() -> dict[str, Any]:
        task = bar.add_task(doing, total=1, count=0)
        async with (
            remote.connect(url) as router,
            router.stream("POST", *path, body=body, accept="application/x-ndjson") as response,
        ):
            async for line in remote.lines(response):
                step: dict[str, Any] = orjson.loads(line)
                if "error" in step:
                    raise Refused(step["error"]["message"], step["error"]["code"])
                if "progress" not in step:
                    return step
                bar.update(task, completed=step["progress"], count=step["count"])
        raise click.ClickException("the router's answer ended early, so only part of the work may be done")

    with bar:
        return asyncio.run(follow())


def confirm(what: str) -> None:
    """Go on only if the person agrees to `what`, which reads on from "This would"."""
    if not sys.stdin.isatty():
        raise click.ClickException(printable(f"this would {what}; pass --yes to do it"))
    click.confirm(printable(f"This would {what}. Go on?"), abort=True, err=True)
