"""`tardis story`."""

import asyncio

import click
from rich.text import Text

from tardis.cli.api.routers import RouterList
from tardis.cli.commands.story.fetch import StoryParts
from tardis.cli.commands.story.tree import lines_of, quiet_among
from tardis.cli.options import json_option, url_option
from tardis.cli.output.tables import moment, terminal
from tardis.cli.output.text import print_json, say
from tardis.cli.shared.engine import all_option, hidden_note
from tardis_client.protocol import check_name


@click.command()
@click.argument("event_id", metavar="EVENT_ID")
@click.option("--seq", metavar="N", type=click.IntRange(min=1), help="Which event, if the id was used more than once.")
@all_option
@json_option
@url_option
def story(event_id: str, seq: int | None, show_all: bool, as_json: bool, url: str | None) -> None:
    """Draw what led to an event and all that followed, across services.

    For each event: who published it, how long each client id kept it waiting, and why it stopped if it did.
    """
    check_name("event id", event_id)
    with RouterList(url) as routers:
        parts = StoryParts(routers, event_id)
        events = asyncio.run(parts.fetch(seq))
        for event in events if as_json else ():
            print_json(event)
        if not as_json:
            hidden = set() if show_all else quiet_among(events, event_id)
            terminal().print(Text("\n").join(lines_of(events, event_id, hidden)), soft_wrap=True)
            if hidden:
                say(hidden_note(len(hidden), "event"))
        if horizon := max(filter(None, (event["history_from"] for event in events)), default=None):
            say(f"History from before {moment(horizon)} is gone, so events of this story may be missing.")
        if parts.is_cut:
            say("The story is longer than this. Ask for that of an event near its edge to see more.")
