"""`tardis trace`."""

import asyncio
from collections.abc import Iterator
from typing import Any

import click
from rich.text import Text

from tardis.cli.options import json_option, url_option
from tardis.cli.output import print_json, some
from tardis.cli.routers import Routers
from tardis.cli.tables import cell, moment, terminal
from tardis_client.protocol import check_name

PREVIEW = 2000

STATES = {
    "waiting": ("waiting for a node", "yellow"),
    "blocked": ("blocked behind seq {behind}, which has the same key", "yellow"),
    "paused": ("paused", "yellow"),
    "catching_up": ("waiting for the id's catch-up", "yellow"),
    "delayed": ("delayed until {due}", "cyan"),
    "in_flight": ("in flight on {node}", "cyan"),
    "backing_off": ("backing off until {due}", "red"),
    "dead": ("a dead letter", "red"),
    "acked": ("acked", "green"),
    "discarded": ("discarded", "magenta"),
    "cancelled": ("cancelled by its publisher", "magenta"),
    "finished": ("finished; history no longer says how", ""),
}
ACTIONS = {
    "made_dead": "made a dead letter",
    "resent": "resent",
    "retried": "retried early",
    "discarded": "discarded",
    "cancelled": "cancelled",
    "due": "came due",
    "replay": "given by a replay",
    "catch_up": "given by a catch-up",
}


@click.command()
@click.argument("event_id", metavar="EVENT_ID")
@click.option("--seq", metavar="N", type=click.IntRange(min=1), help="Which event, if the id was used more than once.")
@json_option
@url_option
def trace(event_id: str, seq: int | None, as_json: bool, url: str | None) -> None:
    """Show what happened to an event.

    For each client id: its state, and each attempt with its node, time, outcome and error.
    """
    check_name("event id", event_id)
    with Routers(url) as routers:
        found = asyncio.run(fetch(routers, event_id, seq, whole=as_json))
        for event in found if as_json else ():
            print_json(event)
        if not as_json:
            show(found)


async def fetch(routers: Routers, event_id: str, seq: int | None = None, *, whole: bool = False) -> list[Any]:
    """An event that was sent to another router after a failure may be at both."""
    query = ([("seq", str(seq))] if seq else []) + ([] if whole else [("preview", str(PREVIEW))])
    found = await routers.each(lambda router: router.get("events", event_id, query=query))
    return [event | routers.label(url) for url, event in found.items()]


def show(found: list[Any]) -> None:
    terminal().print(Text("\n\n").join(Text("\n").join(_lines(event)) for event in found), soft_wrap=True)


def _lines(event: dict[str, Any]) -> Iterator[Text]:
    cut = f"... ({event['payload_length']:,} characters; --json gives all)" if "payload_length" in event else ""
    facts = [
        ("id", f"{event['id']} (seq {event['seq']})"),
        ("router", event.get("router")),
        ("type", event["type"]),
        ("key", event["key"]),
        ("published", f"{moment(event['published_at'])} by {event['publisher']}"),
        ("due", event["due"] and moment(event["due"])),
        *(("header", f"{name}={value}") for name, value in event["headers"].items()),
        ("payload", event["payload"] + cut),
    ]
    yield from (Text.assemble(cell(f"{name:10}", "dim"), cell(value)) for name, value in facts if value)
    for delivery in event["deliveries"]:
        yield Text()
        yield from _delivery(delivery)
    if event["note"]:
        yield from (Text(), cell(event["note"], "yellow"))
    if event["history_from"]:
        gone = f"Some history up to {moment(event['history_from'])} is gone, so ids and attempts may be missing."
        yield from (Text(), cell(gone, "yellow"))


def _delivery(delivery: dict[str, Any]) -> Iterator[Text]:
    words, style = STATES[delivery["state"]]
    state = words.format_map(delivery | {"due": moment(delivery.get("due", ""))})
    yield Text.assemble(cell(delivery["client"], "bold"), ": ", cell(state, style))
    for step in sorted([*delivery["actions"], *delivery["attempts"]], key=lambda step: step["time"]):
        if "action" in step:
            what = ACTIONS[step["action"]]
        else:
            what = f"attempt {step['attempt']} on {step['node']}: {step['outcome'].replace('_', ' ')}"
        yield Text.assemble(cell(f"  {moment(step['time'])}  ", "dim"), cell(what))
        if step.get("error"):
            # Indented, so that no line of an error can pass for a line of the trace.
            yield from (cell(f"    | {line}", "red") for line in step["error"].rstrip().split("\n"))
    if omitted := delivery["attempts_omitted"]:
        yield cell(f"  and {some(omitted, 'attempt')} not shown", "dim")
