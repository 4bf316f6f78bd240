"""Long work on the router: its progress, and the question before work that destroys."""

import asyncio
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import click
import orjson
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from tardis.cli.api import remote
from tardis.cli.api.routers import RouterList
from tardis_client import Refused, TardisError
from tardis_client._program.text import printable


def run(
    routers: RouterList,
    path: Sequence[str],
    body: dict[str, Any],
    doing: str,
    apart: Mapping[str, dict[str, Any]] | None = None,
) -> dict[str, dict[str, Any]]:
    """Run a job at each router and return the results by URL. A terminal shows a bar for each meanwhile.

    `apart` names the routers to ask, each with more fields for its body.
    """
    columns = TextColumn(doing), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[count]:,} events")
    bar = Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )

    async def follow(router: remote.RemoteRouter) -> dict[str, Any]:
        task = bar.add_task(doing, total=1, count=0)
        whole = body | (apart[router.url] if apart else {})
        async with router.stream("POST", *path, body=whole, accept="application/x-ndjson") as response:
            async for line in remote.lines(response):
                step: dict[str, Any] = orjson.loads(line)
                if "error" in step:
                    raise Refused(step["error"]["message"], step["error"]["code"])
                if "progress" not in step:
                    return step
                bar.update(task, completed=step["progress"], count=step["count"])
        raise TardisError("the router's answer ended early, so only part of the work may be done")

    with bar:
        return asyncio.run(routers.each(follow, apart))


def total(results: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Combine the routers' results: counts are added, and history reaches as far back as the shortest."""
    every = list(results.values())
    summed = every[0] | {
        name: sum(each[name] for each in every)
        for name in ("count", "expired", "pending", "dead", "states")
        if name in every[0]
    }
    if "history_from" in summed:
        summed["history_from"] = max(filter(None, (each["history_from"] for each in every)), default=None)
    return summed


def confirm(what: str) -> None:
    """Go on only if the person agrees to `what`, which reads on from "This would"."""
    if not sys.stdin.isatty():
        raise click.ClickException(printable(f"this would {what}; pass --yes to do it"))
    click.confirm(printable(f"This would {what}. Go on?"), abort=True, err=True)
