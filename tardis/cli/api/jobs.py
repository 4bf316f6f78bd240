"""Long work on the router: its progress, and the question before work that destroys."""

import asyncio
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import click
import orjson
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from tardis.cli.api import remote
from tardis.cli.api.routers import RouterList
from tardis.cli.output.text import say
from tardis_client import Refused, TardisError
from tardis_client._program.text import printable


def run(
    routers: RouterList,
    path: Sequence[str],
    body: dict[str, Any],
    doing: str,
    plans: Mapping[str, str] | None = None,
) -> dict[str, dict[str, Any]]:
    """Run a job at each router and return the results by URL. A terminal shows a bar for each meanwhile.

    `plans` names the routers to ask, each with the plan that ends its path.
    """
    columns = TextColumn(doing), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[count]:,} events")
    bar = Progress(
        *columns, TimeElapsedColumn(), console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    )

    async def follow(router: remote.RemoteRouter) -> dict[str, Any]:
        task = bar.add_task(doing, total=1, count=0)
        whole = (*path, plans[router.url]) if plans else path
        async with router.stream("POST", *whole, body=body, accept="application/x-ndjson") as response:
            async for line in remote.lines(response):
                step: dict[str, Any] = orjson.loads(line)
                if "error" in step:
                    raise Refused(step["error"]["message"], step["error"]["code"])
                if "progress" not in step:
                    return step
                bar.update(task, completed=step["progress"], count=step["count"])
        raise TardisError("the router's answer ended early, so only part of the work may be done")

    with bar:
        return asyncio.run(routers.each(follow, plans))


def carry_out(routers: RouterList, counted: Mapping[str, dict[str, Any]], doing: str) -> dict[str, dict[str, Any]]:
    """Have each router do what its dry run counted, and no more."""
    return run(routers, ("plans",), {}, doing, {url: result["plan"] for url, result in counted.items()})


def run_if_confirmed(
    routers: RouterList,
    path: Sequence[str],
    body: dict[str, Any],
    doing: str,
    describe: Callable[[dict[str, Any]], str | None],
    way_out: str = "",
) -> dict[str, dict[str, Any]]:
    """Count, ask, and do what was counted. If the router finds that the facts have changed, count and ask again.

    `describe` words the total for `confirm`, or gives None if there is nothing to ask about. `way_out` is said before
    asking again.
    """
    while True:
        counted = run(routers, path, body | {"dry_run": True}, "Counting")
        if what := describe(total(counted)):
            confirm(what)
        try:
            return carry_out(routers, counted, doing)
        except TardisError as error:
            if error.code != "stale_plan" or routers.is_list:
                raise
            say(f"Not done: {error}. {way_out}".strip())


def total(results: Mapping[str, dict[str, Any]]) -> dict[str, Any]:
    """Combine the routers' results: counts are added, and history reaches as far back as the shortest."""
    every = list(results.values())
    summed = {name: value for name, value in every[0].items() if name != "plan"} | {
        name: sum(each[name] for each in every)
        for name in ("count", "expired", "pending", "dead", "states", "discarded", "in_flight")
        if name in every[0]
    }
    if "history_from" in summed:
        summed["history_from"] = max(filter(None, (each["history_from"] for each in every)), default=None)
    return summed


def confirm(what: str) -> None:
    """Go on only if the person agrees to `what`, which reads on from "This would"."""
    if not sys.stdin.isatty():
        way_out = "leave out --ask" if click.get_current_context().params.get("ask") else "pass --yes"
        raise click.ClickException(printable(f"this would {what}; {way_out} to do it"))
    click.confirm(printable(f"This would {what}. Go on?"), abort=True, err=True)
