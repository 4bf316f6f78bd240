"""`tardis pending` and `tardis dead`: looking at a client id's unfinished events, and acting on them."""

from collections.abc import Callable
from typing import Any, get_args

import click

from tardis.cli.options import client_id_option, dry_run_option, json_option, url_option, yes_option
from tardis.cli.shared import selection
from tardis.cli.shared.selection import ActionWording, Column, Command
from tardis.core.queue.backlog import DeliveryState
from tardis.words import some
from tardis_client.protocol import check_client_id
from tardis_client.protocol.summaries import summarise

PENDING_STATES = [state for state in get_args(DeliveryState) if state != "dead"]
NOUNS = {"pending": "pending event", "dead": "dead letter"}
COLUMNS = [
    Column(
        "state",
        lambda event: event["state"] + (" for {option}={value}".format_map(event["limit"]) if "limit" in event else ""),
    ),
    Column("attempts", lambda event: f"{event['attempts']:,}"),
    Column("last error", lambda event: summarise(event["error"] or ""), "red"),
]


@click.group()
def pending() -> None:
    """List or act on the events that a client id has not acked."""


@click.group()
def dead() -> None:
    """List, resend or discard a client id's dead letters."""


def _filter_options(kind: str) -> Callable[[Command], Command]:
    failing = click.option("--failing", is_flag=True, help="Only those with a failed attempt.")
    state = click.option("--state", type=click.Choice(PENDING_STATES), help="Only those in this state.")
    return selection.filter_options(failing, state) if kind == "pending" else selection.filter_options(failing)


def _add_list(group: click.Group) -> None:
    kind = str(group.name)

    @group.command("list", help=f"List {NOUNS[kind]}s, oldest first. `tardis trace` shows one in full.")
    @client_id_option
    @_filter_options(kind)
    @selection.limit_option
    @json_option
    @url_option
    def command(client_id: str, limit: int | None, as_json: bool, url: str | None, **given: Any) -> None:
        path, wanted = ("clients", check_client_id(client_id), kind), selection.read_filter(**given)
        if_none = f"{client_id!r} has no {NOUNS[kind]}s"
        selection.list_events(path, wanted, COLUMNS, if_none, limit=limit, as_json=as_json, url=url)


def _add_action(group: click.Group, name: str, action: ActionWording) -> None:
    kind = str(group.name)

    @group.command(name, help=f"{action.help}\n\nWith no filter, it acts on all of them.")
    @client_id_option
    @_filter_options(kind)
    @dry_run_option
    @json_option
    @url_option
    def command(client_id: str, dry_run: bool, as_json: bool, url: str | None, yes: bool = False, **given: Any) -> None:
        path, wanted = ("clients", check_client_id(client_id), kind, name), selection.read_filter(**given)

        def events(count: int) -> str:
            return f"{some(count, NOUNS[kind])} of {client_id!r}"

        selection.act(path, wanted, action, events, dry_run=dry_run, yes=yes, as_json=as_json, url=url)

    if action.asks:
        yes_option(command)


_RETRY = "End the back-off of failed events now. A delayed event is sent early only by --event or --state delayed."
_BURY = "Make pending events dead letters, which frees their keys."
_DISCARD = ("Discarding", "Discarded", "Would discard", "discard")

_add_list(pending)
_add_action(pending, "retry", ActionWording(_RETRY, "Retrying", "Retried", "Would retry"))
_add_action(
    pending, "dead", ActionWording(_BURY, "Setting aside", "Made dead letters of", "Would make dead letters of")
)
_add_action(pending, "discard", ActionWording("Drop pending events for good.", *_DISCARD))
_add_list(dead)
_add_action(
    dead, "resend", ActionWording("Send dead letters again, to this id alone.", "Resending", "Resent", "Would resend")
)
_add_action(dead, "discard", ActionWording("Drop dead letters for good.", *_DISCARD))
