"""`tardis tail`."""

import asyncio
import sys
from contextlib import aclosing
from typing import Any

import click

from tardis.cli.api.routers import RouterList
from tardis.cli.options import json_option, url_option
from tardis.cli.output.stdout import Stdout
from tardis.cli.output.text import json_line, say
from tardis.cli.shared.engine import all_option, hidden_note, is_engine
from tardis_client._program.signals import until_stopped
from tardis_client._program.text import printable
from tardis_client.protocol import check_pattern, matches

PREVIEW = 200


@click.command()
@click.argument("types", metavar="[TYPE]...", nargs=-1)
@click.option("--count", metavar="N", type=click.IntRange(min=1), help="Stop after this many events.")
@all_option
@json_option
@url_option
def tail(types: tuple[str, ...], count: int | None, show_all: bool, as_json: bool, url: str | None) -> None:
    """Watch events as they are published, without subscribing.

    It takes nothing from any client id, and leaves nothing behind. A TYPE may hold `*`; quote it.
    """
    query = [("types", check_pattern(pattern)) for pattern in types] + ([] if as_json else [("preview", str(PREVIEW))])
    stdout, hidden = Stdout(), 0
    asked_for = ["*"] if show_all or as_json else list(filter(is_engine, types))

    def is_shown(event: dict[str, Any]) -> bool:
        return not is_engine(event["type"]) or any(matches(pattern, event["type"]) for pattern in asked_for)

    async def watch() -> None:
        nonlocal hidden
        left, routers, watched = count or sys.maxsize, RouterList(url), set[str]()
        async with aclosing(routers.follow("tail", query=query)) as messages:
            async for source, message in messages:
                which = f" at {source}" if routers.is_list else ""
                if message is None:
                    say(f"Lost the router{which}. Events that pass until it is back are not shown.")
                    watched.discard(source)
                    continue
                if source not in watched:
                    say(f"Watching{which}. Ctrl-C stops.")
                    watched.add(source)
                shown = list(filter(is_shown, message["events"]))
                if not hidden and len(shown) < len(message["events"]):
                    say("The flow engine's own events are hidden; --all shows them.")
                hidden += len(message["events"]) - len(shown)
                if events := shown[:left]:
                    stdout.write("\n".join(map(json_line if as_json else _line, events)))
                if message["missed"]:
                    say("Some events were skipped: they came faster than they were read.")
                if not (left := left - len(events)):
                    return

    asyncio.run(until_stopped(watch(), stdout.reader_left))
    if hidden:
        say(hidden_note(hidden, "event"))


def _line(event: dict[str, Any]) -> str:
    payload = event["payload"] + ("..." if "payload_length" in event else "")
    key = f", key {event['key']}" if event["key"] else ""
    about = f"id {event['id']}, from {event['publisher']}{key}"
    return printable(f"{event['published_at'][11:23]}Z  {event['type']}  {payload}  ({about})")
