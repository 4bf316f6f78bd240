"""`tardis flow`. Only `check` reads the app's code; the rest go by what its workers have stored in the router."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

import click

from tardis.cli.api import remote
from tardis.cli.commands.flow import views
from tardis.cli.commands.flow.check import check
from tardis.cli.options import Duration, json_option, url_option
from tardis.cli.output.logs import start_client_logging
from tardis.cli.output.text import print_json, say, some
from tardis_client._program.text import printable
from tardis_client.flows import App, Run
from tardis_client.flows._names import nearest
from tardis_client.flows.runs import STATUSES

FINISHED = ("done", "failed", "cancelled")
ANSWERS = {
    "delivered": "The signal ended a wait.",
    "kept": "The run is not waiting for this signal yet, and keeps it until it does.",
    "kept_for_start": "There is no such run yet. The signal is kept, in case it starts.",
    "cancelling": "Cancelling: running steps settle, and then finished ones are undone.",
    "resumed": "The run goes on.",
}


class JsonProps(click.ParamType[dict[str, Any]]):
    name = "props"

    def convert(self, value: object, param: click.Parameter | None, ctx: click.Context | None) -> dict[str, Any]:
        try:
            props = json.loads(sys.stdin.buffer.read() if value == "-" else str(value))
        except (ValueError, RecursionError) as error:
            self.fail(f"it is not JSON: {error}", param, ctx)
        if not isinstance(props, dict):
            self.fail("""it must be a JSON object, like '{"order_id": 17}'""", param, ctx)
        return props


app_argument = click.argument("app_name", metavar="APP")
flow_argument = click.argument("name", metavar="FLOW")
key_argument = click.argument("key")
props_argument = click.argument("props", type=JsonProps(), required=False)
timeout_option = click.option(
    "--timeout", type=Duration(), default="15s", show_default=True, help="How long to wait for a worker's answer."
)


@click.group()
def flow() -> None:
    """Check flows, and start, steer and read their runs."""


flow.add_command(check)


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
        _with_app(url, app_name, name, runs)
    elif app_name:
        views.print_flows(_with_app(url, app_name, None, views.flows_of), as_json)
    else:
        views.print_flows(asyncio.run(views.all_flows(url)), as_json)


@flow.command()
@app_argument
@flow_argument
@props_argument
@click.option("--key", help="Names the run.  [default: the property that the flow names, or a random key]")
@click.option("--wait", is_flag=True, help="Wait until the run has ended or is parked, show it, and fail unless done.")
@timeout_option
@json_option
@url_option
def start(
    app_name: str, name: str, props: object, key: str | None, wait: bool, timeout: float, as_json: bool, url: str | None
) -> None:
    """Start a run, and print its key. PROPS is a JSON object, or - to read one from stdin."""

    async def begin(app: App) -> None:
        started = await app.start(name, props, key=key, wait=True, timeout=timeout)
        if wait:
            views.print_run(run := await app.result(name, started), as_json)
            if run.status != "done":
                raise click.ClickException(f"the run's status is {run.status}")
        elif as_json:
            print_json({"flow": name, "key": started, "code": "started"})
        else:
            click.echo(printable(started))

    _with_app(url, app_name, name, begin)


@flow.command()
@app_argument
@flow_argument
@key_argument
@click.argument("signal_name", metavar="SIGNAL")
@props_argument
@timeout_option
@json_option
@url_option
def signal(
    app_name: str, name: str, key: str, signal_name: str, props: object, timeout: float, as_json: bool, url: str | None
) -> None:
    """Send a run a signal. PROPS is a JSON object, or - to read one from stdin."""
    code = _with_app(url, app_name, name, lambda app: app.signal(name, key, signal_name, props, timeout=timeout))
    _print_answer(name, key, code, as_json)


@flow.command()
@app_argument
@flow_argument
@key_argument
@click.option("--reason", help="Kept in the run's history.")
@timeout_option
@json_option
@url_option
def cancel(
    app_name: str, name: str, key: str, reason: str | None, timeout: float, as_json: bool, url: str | None
) -> None:
    """Cancel a run, which undoes its finished steps."""
    code = _with_app(url, app_name, name, lambda app: app.cancel(name, key, reason, timeout=timeout))
    _print_answer(name, key, code, as_json)


@flow.command()
@app_argument
@flow_argument
@key_argument
@click.option("--skip", is_flag=True, help="Give up the undo that it is parked at, and go on with the others.")
@timeout_option
@json_option
@url_option
def retry(app_name: str, name: str, key: str, skip: bool, timeout: float, as_json: bool, url: str | None) -> None:
    """Have a parked run try again."""
    code = _with_app(url, app_name, name, lambda app: app.retry(name, key, skip=skip, timeout=timeout))
    _print_answer(name, key, code, as_json)


@flow.command()
@app_argument
@flow_argument
@key_argument
@json_option
@url_option
def show(app_name: str, name: str, key: str, as_json: bool, url: str | None) -> None:
    """Show a run's status, properties and history."""
    run = _with_app(url, app_name, name, lambda app: app.get(name, key))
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

    _with_app(url, app_name, name, each)


def _print_answer(name: str, key: str, code: str, as_json: bool) -> None:
    if as_json:
        print_json({"flow": name, "key": key, "code": code})
    else:
        click.echo(printable(ANSWERS.get(code, code)))


def _with_app(url: str | None, app_name: str, name: str | None, act: Callable[[App], Awaitable[Any]]) -> Any:
    """The names are looked up first: a request to a misspelt app would be stored, and wait for ever."""

    async def run() -> Any:
        app = App(app_name, url=url)
        await remote.reach(url)
        try:
            if not (flows := await app.flows()):
                raise ValueError(f"no worker of an app {app_name!r} has run here; `tardis flow list` shows the apps")
            if name is not None and name not in flows:
                hint = nearest(name, flows) or f"; it has {', '.join(flows)}"
                raise ValueError(f"the app {app_name!r} has no flow {name!r}{hint}")
            return await act(app)
        finally:
            await app.close(grace=0)

    start_client_logging()
    try:
        return asyncio.run(run())
    except ValueError as error:
        raise click.ClickException(printable(str(error))) from None
