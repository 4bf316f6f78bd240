"""`tardis trace`."""

import asyncio
from collections.abc import Iterator
from typing import Any

import click
from rich.text import Text

from tardis.cli import remote
from tardis.cli.options import json_option, url_option
from tardis.cli.output import print_json, some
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

    async def ask() -> Any:
        async with remote.connect(url) as router:
            return await fetch(router, event_id, seq, whole=as_json)

    (print_json if as_json else show)(asyncio.run(ask()))


async def fetch(router: remote.Remote, event_id: str, seq: int | None = None, *, whole: bool = False) -> Any:
    query = ([("seq", str(seq))] if seq else []) + ([] if whole else [("preview", str(PREVIEW))])
    return await router.get("events", event_id, query=query)


def show(event: dict[str, Any]) -> None:
    terminal().print(Text("\n").join(_lines(event)), soft_wrap=True)


def _lines(event: dict[str, Any]) -> Iterator[Text]:
    cut = f"... ({event['payload_length']:,} characters; --json gives all)" if "payload_length" in event else ""
    facts = [
        ("id", f"{event['id']} (seq {event['seq']})"),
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
