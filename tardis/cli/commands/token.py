"""`tardis token`."""

import secrets

import click
import orjson

from tardis.cli.shared.apps import load_app
from tardis.operations.flows.drafts import rights_needed
from tardis.web.access import token_hash
from tardis_client._program.text import printable
from tardis_client.flows import FlowError
from tardis_client.flows._names import AppNames, simple_name
from tardis_client.protocol import check_client_id, check_name, check_pattern

PREFIX = "tardis_"
"""Lets a scanner for leaked secrets know one, and keeps a token from looking like a command's option."""


@click.group()
def token() -> None:
    """Make tokens."""


@token.command()
@click.option("--name", help="What refusals call the token.  [default: its first client id or its role]")
@click.option("--client", "clients", multiple=True, metavar="ID", help="A client id to act as.  [default: the name]")
@click.option("--publish", multiple=True, metavar="TYPE", help="A type that it may publish.")
@click.option("--subscribe", multiple=True, metavar="TYPE", help="A type that it may subscribe to.")
@click.option("--worker", metavar="APP|MODULE:APP", help="It may be a worker of this app of flows.")
@click.option("--steer", metavar="APP", help="It may start, signal, cancel, retry and read this app's runs.")
@click.option("--view", is_flag=True, help="It may see the status and the metrics, and read every event.")
@click.option("--admin", is_flag=True, help="It may do everything.")
def new(
    name: str | None,
    clients: tuple[str, ...],
    publish: tuple[str, ...],
    subscribe: tuple[str, ...],
    worker: str | None,
    steer: str | None,
    view: bool,
    admin: bool,
) -> None:
    """Print a new token, and the block for application.toml that lets it in.

    The token gets only the rights that you name. Ids and types may hold *, and their options may be repeated.
    The block goes to stdout and the token to stderr, so this keeps the token out of the file:

    \b
      tardis token new --client shop --publish 'order.*' >> application.toml

    `--worker shop:app` also allows the types that the flows in that code name. Add those of drawn flows, and those that
    your functions publish, with --subscribe and --publish.
    """
    if worker:
        app, taken, published = _types_of(worker)
        name, own, public = name or f"{app.app}-worker", app.own("*"), app.public("*")
        clients += (app.own(), own)
        publish, subscribe = (own, public, *published, *publish), (own, public, *taken, *subscribe)
    if steer:
        name, app = name or f"{steer}-steering", _names(steer)
        publish += (*(app.own("run", kind) for kind in ("start", "signal", "cancel", "retry")), app.own("check"))
    if not (publish or subscribe or view or admin):
        raise click.ClickException(
            "the token would have no rights; give --publish, --subscribe, --worker, --steer, --view or --admin"
        )
    if admin and (clients or publish or subscribe):
        raise click.ClickException("--admin may do everything; leave it out to limit the token to ids and types")
    if (publish or subscribe) and not clients:
        if name is None or "*" in name:
            raise click.ClickException("say which client id the token acts as: --client ID, or --client '*' for any")
        clients = (name,)
    if name is None:
        name = clients[0] if clients else "admin" if admin else "viewer"

    secret = PREFIX + secrets.token_urlsafe(32)
    lines = ["", "[[auth.tokens]]", f"name = {_quoted(check_name('name', name))}", f'hash = "{token_hash(secret)}"']
    lists = {"clients": list(map(check_client_id, clients)), "publish": publish, "subscribe": subscribe}
    lines += [f"{key} = [{', '.join(_quoted(check_pattern(p)) for p in lists[key])}]" for key in lists if lists[key]]
    lines += [f"{right} = true" for right, given in (("view", view), ("admin", admin)) if given]
    click.echo(f"The token, which is shown only now:\n\n  TARDIS_TOKEN={secret}\n", err=True)
    click.echo("Add the block to application.toml, then start the router or send it SIGHUP.", err=True)
    click.echo("\n".join(lines).encode())  # As bytes: TOML is UTF-8 whatever the locale.


def _names(app: str) -> AppNames:
    try:
        return AppNames(simple_name(app))
    except ValueError as error:
        raise click.ClickException(str(error)) from None


def _types_of(worker: str) -> tuple[AppNames, list[str], list[str]]:
    """An app's names and, if it is given as MODULE:APP, the outside types that its flows take and publish."""
    if ":" not in worker:
        return _names(worker), [], []
    try:
        app, flows = load_app(worker)
    except FlowError as error:
        raise click.ClickException(printable(str(error))) from None
    names = AppNames(app.name)
    outside = {
        (right, each)
        for flow in flows
        for _, right, each in rights_needed(names, flow)
        if not each.startswith((names.own(""), names.public("")))
    }
    taken, published = (
        sorted(each for right, each in outside if right == wanted) for wanted in ("subscribe", "publish")
    )
    return names, taken, published


def _quoted(name: str) -> str:
    """A name has no control characters, and for such text a JSON string is a TOML string."""
    return orjson.dumps(name).decode()
