"""`tardis flow signal`, `cancel` and `retry`. Each says what it will do, and is refused if the run has moved on."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import click

from tardis.cli.commands.flow import common
from tardis.cli.options import json_option, url_option
from tardis.cli.output.text import print_result, say
from tardis_client.flows import App
from tardis_client.flows._control import Kind

Command = TypeVar("Command", bound=Callable[..., None])

ANSWERS = {
    "delivered": "The signal ended a wait.",
    "kept": "The run is not waiting for this signal yet, and keeps it until it does.",
    "kept_for_start": "There is no such run yet. The signal is kept, in case it starts.",
    "cancelling": "Cancelling: running steps settle, and then finished ones are undone.",
    "resumed": "The run is no longer parked.",
}


def _which_run(command: Command) -> Command:
    return common.app_argument(common.flow_argument(common.key_argument(command)))


def _options(command: Command) -> Command:
    dry_run = click.option("--dry-run", is_flag=True, help="Only say what it would do.")
    return common.id_option(dry_run(common.timeout_option(json_option(url_option(command)))))


@click.command()
@_which_run
@click.argument("signal_name", metavar="SIGNAL")
@common.props_argument
@click.option("--at", "wait", metavar="STEP", help="The wait that it answers.  [default: the one that takes it now]")
@_options
def signal(signal_name: str, props: object, wait: str | None, **shared: Any) -> None:
    """Send a run a signal. PROPS is a JSON object, or - to read one from stdin."""
    _request("signal", App.signal, signal_name, props, wait=wait, **shared)


@click.command()
@_which_run
@click.option("--reason", help="Kept in the run's history.")
@_options
def cancel(reason: str | None, **shared: Any) -> None:
    """Cancel a run, which undoes its finished steps."""
    _request("cancel", App.cancel, reason, **shared)


@click.command()
@_which_run
@click.option("--skip", is_flag=True, help="Go on without the step or the undo that it is parked at.")
@_options
def retry(skip: bool, **shared: Any) -> None:
    """Have a parked run try again."""
    _request("skip" if skip else "retry", partial(App.retry, skip=skip), **shared)


def _request(
    kind: Kind,
    send: Callable[..., Awaitable[str | None]],
    *arguments: Any,
    app_name: str,
    name: str,
    key: str,
    request_id: str | None,
    dry_run: bool,
    timeout: float,
    as_json: bool,
    url: str | None,
    wait: str | None = None,
) -> None:
    async def ask(app: App) -> None:
        preview = await app.preview(name, key, kind, arguments[0] if kind == "signal" else None, at=wait)
        if dry_run:
            print_result(preview._asdict(), preview.message, as_json)
            raise SystemExit(0 if preview.ok else 1)
        if preview.ok and not as_json:
            say(preview.message)
        code = await send(app, name, key, *arguments, at=wait or preview.at, id=request_id, timeout=timeout)
        print_result({"flow": name, "key": key, "code": code}, ANSWERS.get(code or "", "Done."), as_json)

    common.with_app(url, app_name, name, ask)
