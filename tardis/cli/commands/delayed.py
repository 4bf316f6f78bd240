"""`tardis delayed`: the events that are not due yet, whether or not anyone subscribes to them."""

from functools import partial
from typing import Any

import click

from tardis.cli.options import dry_run_option, json_option, url_option, yes_option
from tardis.cli.output.tables import moment
from tardis.cli.shared import selection
from tardis.cli.shared.selection import ActionWording, Column
from tardis.words import some

COLUMNS = [
    Column("due", lambda event: moment(event["due"])),
    Column("timer", lambda event: event.get("timer", "-")),
    Column("for", lambda event: ", ".join(event["subscribers"]) or "nobody yet"),
]
CANCEL = ActionWording("Withdraw delayed events for everyone.", "Cancelling", "Cancelled", "Would cancel", "cancel")

filter_options = selection.filter_options(
    click.option("--no-subscriber", is_flag=True, help="Only those whose type nobody subscribes to."),
    click.option("--timer", metavar="NAME", help="Only the timers with this name, which may hold `*`."),
)


@click.group()
def delayed() -> None:
    """List or cancel the events that are not due yet."""


@delayed.command("list")
@filter_options
@selection.limit_option
@json_option
@url_option
def list_delayed(limit: int | None, as_json: bool, url: str | None, **given: Any) -> None:
    """List delayed events, oldest first, each with the client ids that would get it now."""
    wanted, if_none = selection.read_filter(**given), "There are no delayed events"
    selection.list_events(("delayed",), wanted, COLUMNS, if_none, limit=limit, as_json=as_json, url=url)


@delayed.command(help=f"{CANCEL.help}\n\nWith no filter, it cancels all of them.")
@filter_options
@dry_run_option
@yes_option
@json_option
@url_option
def cancel(dry_run: bool, yes: bool, as_json: bool, url: str | None, **given: Any) -> None:
    wanted, events = selection.read_filter(**given), partial(some, noun="delayed event")
    selection.act(("delayed", "cancel"), wanted, CANCEL, events, dry_run=dry_run, yes=yes, as_json=as_json, url=url)
