"""`tardis flow`. Only `check` reads the app's code; the rest go by what its workers have stored in the router."""

import asyncio

import click

from tardis.cli.commands.flow import drawn, views
from tardis.cli.commands.flow.check import check
from tardis.cli.commands.flow.common import (
    app_argument,
    flow_argument,
    id_option,
    key_argument,
    props_argument,
    timeout_option,
    with_app,
)
from tardis.cli.commands.flow.requests import cancel, retry, signal
from tardis.cli.options import json_option, url_option
from tardis.cli.output.text import print_json, say
from tardis.words import some
from tardis_client._program.text import printable
from tardis_client.flows import App, Run
from tardis_client.flows.runs import STATUSES

FINISHED = ("done", "failed", "cancelled")


@click.group()
def flow() -> None:
    """Check and deploy flows, and start, steer and read their runs."""


for command in (check, signal, cancel, retry, drawn.deploy, drawn.download, *map(drawn.changing, drawn.CHANGES)):
    flow.add_command(command)


@flow.command("list")
@click.argument("app_name", metavar="[APP]", required=False)
@click.argument("name", metavar="[FLOW]", required=False)
@click.option("--status", type=click.Choice(STATUSES), help="List the runs that have this status.")
@click.option("--limit", metavar="N", type=click.IntRange(1), default=100, show_default=True, help="The most runs.")
@json_option
@url_option
def list_(
    app_name: str | None, name: str | None, status: str | None, limit: int, as_json: bool, url: str | None
) -> None:
    """List flows with their counts or, given FLOW or --status, runs."""
    if status and not app_name:
        raise click.UsageError("--status needs an APP")

    async def runs(app: App) -> None:
        found: list[Run] = []
        more = False
        async for run in app.list(name, status):
            if more := len(found) == limit:
                break
            found.append(run)
        views.print_runs(found, as_json)
        if more:
            say(f"These are the first {some(limit, 'run')}; raise --limit for more.")

    if app_name and (name or status):
        with_app(url, app_name, name, runs)
    elif app_name:
        views.print_flows(with_app(url, app_name, None, views.flows_of), as_json)
    else:
        views.print_flows(asyncio.run(views.all_flows(url)), as_json)


@flow.command()
@app_argument
@flow_argument
@props_argument
@click.option("--key", help="Names the run.  [default: the property that the flow names, or a random key]")
@click.option("--wait", is_flag=True, help="Wait until the run has ended or is parked, show it, and fail unless done.")
@id_option
@timeout_option
@json_option
@url_option
def start(
    app_name: str,
    name: str,
    props: object,
    key: str | None,
    wait: bool,
    request_id: str | None,
    timeout: float,
    as_json: bool,
    url: str | None,
) -> None:
    """Start a run, and print its key. PROPS is a JSON object, or - to read one from stdin."""

    async def begin(app: App) -> None:
        started = await app.start(name, props, key=key, id=request_id, wait=True, timeout=timeout)
        if wait:
            views.print_run(run := await app.result(name, started), as_json)
            if run.status != "done":
                raise click.ClickException(f"the run's status is {run.status}")
        elif as_json:
            print_json({"flow": name, "key": started, "code": "started"})
        else:
            click.echo(printable(started))

    with_app(url, app_name, name, begin)


@flow.command()
@app_argument
@flow_argument
@key_argument
@json_option
@url_option
def show(app_name: str, name: str, key: str, as_json: bool, url: str | None) -> None:
    """Show a run's status, properties and history."""
    run = with_app(url, app_name, name, lambda app: app.get(name, key))
    if run is None:
        way_out = f"`tardis flow list {app_name} {name}` lists those that are kept"
        raise click.ClickException(printable(f"{name!r} has no run {key!r}; {way_out}"))
    views.print_run(run, as_json)


@flow.command()
@app_argument
@click.argument("name", metavar="[FLOW]", required=False)
@click.option("--status", "statuses", type=click.Choice(STATUSES), multiple=True, help="[default: the finished ones]")
@url_option
def export(app_name: str, name: str | None, statuses: tuple[str, ...], url: str | None) -> None:
    """Print finished runs as JSON lines, with their properties and history."""

    async def each(app: App) -> None:
        for status in dict.fromkeys(statuses or FINISHED):
            async for run in app.export(name, status):
                if run["status"] == status:  # It may have moved on since it was listed.
                    views.print_whole(run)

    with_app(url, app_name, name, each)
