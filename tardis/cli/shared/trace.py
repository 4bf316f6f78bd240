"""Fetching what happened to an event, and showing it to a person."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from tardis.cli.api.routers import RouterList
from tardis.cli.output.tables import cell, moment, terminal
from tardis.words import some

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
    "cancelled": ("cancelled", "magenta"),
    "expired": ("expired", "magenta"),
    "finished": ("finished; history no longer says how", ""),
}
ACTIONS = {
    "made_dead": "made a dead letter",
    "resent": "resent",
    "retried": "retried early",
    "discarded": "discarded",
    "cancelled": "cancelled",
    "expired": "expired",
    "batch_split": "its batch failed, and was halved",
    "due": "came due",
    "replay": "given by a replay",
    "catch_up": "given by a catch-up",
}


async def fetch_trace(routers: RouterList, event_id: str, seq: int | None = None, *, whole: bool = False) -> list[Any]:
    """The event as each router knows it. One that was sent to another router after a failure may be at both."""
    query = ([("seq", str(seq))] if seq else []) + ([] if whole else [("preview", str(PREVIEW))])
    found = await routers.each(lambda router: router.get("events", event_id, query=query))
    return [event | routers.label(url) for url, event in found.items()]


def show_trace(found: list[Any]) -> None:
    terminal().print(Text("\n\n").join(Text("\n").join(_lines(event)) for event in found), soft_wrap=True)


def _lines(event: dict[str, Any]) -> Iterator[Text]:
    cut = f"... ({event['payload_length']:,} characters; --json gives all)" if "payload_length" in event else ""
    facts = [
        ("id", f"{event['id']} (seq {event['seq']})"),
        ("router", event.get("router")),
        ("type", event["type"]),
        ("key", event["key"]),
        ("cause", event.get("cause")),
        ("group", event.get("group")),
        ("timer", event.get("timer")),
        ("published", f"{moment(event['published_at'])} by {event['publisher']}"),
        ("due", event["due"] and moment(event["due"])),
        ("expires", event.get("expires") and moment(event["expires"])),
        ("cancelled", event["cancelled_at"] and moment(event["cancelled_at"])),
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


def state_in_words(delivery: dict[str, Any]) -> Text:
    words, style = STATES[delivery["state"]]
    state = words.format_map(delivery | {"due": moment(delivery.get("due", ""))})
    if limit := delivery.get("limit"):
        state = f"waiting for {limit['option']}={limit['value']} of {limit['subscription'] or 'the whole client id'}"
    if node := delivery.get("held_by"):
        state = f"blocked behind seq {delivery['behind']}, which is no longer pending but still runs on {node}"
    return cell(state, style)


def _delivery(delivery: dict[str, Any]) -> Iterator[Text]:
    yield Text.assemble(cell(delivery["client"], "bold"), ": ", state_in_words(delivery))
    if (stop := delivery["stop"]) and stop["reason"] in (
        "no_node",
        "no_handler",
        "busy",
        "blocked",
        "paused",
        "discarded",
    ):
        yield cell(f"  {stop['message']}", "yellow")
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
