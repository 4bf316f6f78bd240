"""The commands for drawn flows: `tardis flow deploy`, `download`, `stop`, `resume` and `hand-over`."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import click

from tardis.cli.api.jobs import confirm
from tardis.cli.api.remote import RemoteRouter
from tardis.cli.api.routers import RouterList
from tardis.cli.commands.flow.common import app_argument, flow_argument
from tardis.cli.commands.flow.views import all_apps
from tardis.cli.options import json_option, url_option
from tardis.cli.output.tables import moment
from tardis.cli.output.text import print_json, print_result, say
from tardis_client._program.text import printable
from tardis_client.flows import Flow, FlowError
from tardis_client.flows._names import CATALOG_KEY
from tardis_client.flows._values import encode

CHANGES = {
    "stop": ("Have a drawn flow take no new work. Its runs go on.", "is stopped, and takes no new work"),
    "resume": ("Have a stopped flow take new work again, from now on.", "takes new work"),
    "hand-over": (
        "Give a drawn flow's name to code.\n\nThe flow stays as it is until a worker starts that has one of this name.",
        "will belong to the next worker whose code has it",
    ),
}


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--app", "app_name", metavar="APP", help="The app whose workers run it.  [default: the only one]")
@click.option("--yes", is_flag=True, help="Replace an earlier revision without asking.")
@click.option("--dry-run", is_flag=True, help="Only check it against the workers, and show what would change.")
@json_option
@url_option
def deploy(file: Path, app_name: str | None, yes: bool, dry_run: bool, as_json: bool, url: str | None) -> None:
    """Deploy a flow from a .toml or .json file, as the console's editor does. It needs an admin token."""
    try:
        flow = Flow.load(file)
    except FlowError as error:
        raise _failed(error.problems) from None
    app, text = app_name or _only_app(url), {"text": encode(flow.document)}
    checked = _at_catalog(url, lambda router: router.post("apps", app, "check", body=text))
    if problems := checked["problems"]:
        places = [f"{file}: step {each['step']!r}" if each["step"] else file for each in problems]
        raise _failed([f"{place}: {each['message']}" for place, each in zip(places, problems, strict=True)])
    for change in checked["changes"] or ["Nothing changes."]:
        say(change)
    if dry_run:
        if as_json:
            print_json(checked)
        return
    if checked["version"] and checked["changes"] and not yes:
        confirm(f"replace {flow.name!r} as the token {checked['by']!r} left it at {moment(checked['at'])}")
    body = text | {"version": checked["version"]}
    done = _at_catalog(url, lambda router: router.post("apps", app, "deploy", body=body))
    _print(flow.name, done, f"is at revision {done['revision']}{', and still stopped' * done['stopped']}", as_json)


@click.command()
@app_argument
@flow_argument
@click.option("--revision", help="An earlier one, which `tardis flow deploy` can make current again.")
@url_option
def download(app_name: str, name: str, revision: str | None, url: str | None) -> None:
    """Print a flow as TOML, or as JSON if TOML cannot hold it."""

    async def fetch(router: RemoteRouter) -> Any:
        flow = await router.get("apps", app_name, "flows", name)
        known = [each["revision"] for each in flow["revisions"]]
        if (wanted := revision or flow["revision"]) not in known:
            raise click.ClickException(
                printable(f"{name!r} has no revision {wanted!r}; its newest are {', '.join(known[:8])}")
            )
        field = f"revision.{wanted}"
        catalog = await router.get("clients", f"flows.{app_name}", "state", CATALOG_KEY, query=[("field", field)])
        return (await router.post("apps", app_name, "check", body={"text": catalog["fields"][field]}))["file"]

    file = _at_catalog(url, fetch)
    if file["name"].endswith(".json"):
        say("TOML cannot hold this flow, so here it is as JSON. Save it as a .json file.")
    click.echo(file["text"].encode(), nl=False)  # As bytes: TOML is UTF-8 whatever the locale.


def changing(action: str) -> click.Command:
    """The command for one of `CHANGES`."""

    @click.command(action, help=CHANGES[action][0])
    @app_argument
    @flow_argument
    @json_option
    @url_option
    def change(app_name: str, name: str, as_json: bool, url: str | None) -> None:
        async def ask(router: RemoteRouter) -> Any:
            version = (await router.get("apps", app_name, "flows", name))["version"]
            return await router.post("apps", app_name, "flows", name, action, body={"version": version})

        _print(name, _at_catalog(url, ask), CHANGES[action][1], as_json)

    return change


def _print(name: str, flow: dict[str, Any], words: str, as_json: bool) -> None:
    print_result({"flow": name} | flow, f"The flow {name!r} {words}.", as_json)


def _at_catalog(url: str | None, ask: Callable[[RemoteRouter], Awaitable[Any]]) -> Any:
    """Only one router of a list has the catalog, and the others say that they do not."""
    return next(iter(asyncio.run(RouterList(url).each(ask)).values()))


def _only_app(url: str | None) -> str:
    apps = asyncio.run(all_apps(url))
    if len(apps) != 1:
        raise click.UsageError(
            f"name one of the apps with --app: {', '.join(apps)}" if apps else "no app's worker has run here"
        )
    return apps[0]


def _failed(problems: list[str]) -> SystemExit:
    for problem in problems:
        say(problem)
    return SystemExit(1)
