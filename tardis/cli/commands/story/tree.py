"""A story as a tree of lines."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from rich.text import Text

from tardis.cli.commands.story.fetch import Event
from tardis.cli.output.tables import cell, moment
from tardis.cli.shared.engine import is_engine
from tardis.cli.shared.trace import state_in_words
from tardis.words import some

DEEPEST = 12
"""A longer chain of events is indented no further."""
_REMEDIES = {
    "dead": "tardis dead resend --id {client} --event {event}",
    "failing": "tardis pending retry --id {client} --event {event}",
    "paused": "tardis resume --id {client} {pattern}",
    "blocked": "tardis story {first}",
}


def quiet_among(events: Sequence[Event], asked: str) -> set[int]:
    """The places of the flow engine's own events, but for the one asked for and those that have stopped somewhere."""
    return {
        index
        for index, event in enumerate(events)
        if is_engine(event["type"]) and event["id"] != asked and not any(map(_is_stuck, event["deliveries"]))
    }


def _is_stuck(delivery: Event) -> bool:
    if delivery["state"] in ("acked", "discarded", "cancelled", "expired", "finished"):
        return False
    return bool(delivery["stop"]) and delivery["stop"]["reason"] not in ("delayed", "busy")


def lines_of(events: Sequence[Event], asked: str, hidden: Collection[int] = ()) -> Iterator[Text]:
    """Each event with what each client id has made of it, and below that, the events that it caused.

    What an event at one of the `hidden` places led to hangs on its cause.
    """
    effects = defaultdict[int | None, list[int]](list)
    for index, cause in enumerate(_causes(events)):
        effects[cause].append(index)
    began, waiting = events[0]["published_at"], [(index, 0) for index in reversed(effects[None])]
    firsts = set(effects[None])
    while waiting:
        index, depth = waiting.pop()
        event, indent = events[index], "   " * min(depth, DEEPEST)
        if event["cause"] and index in firsts:
            yield cell(f"(in answer to {event['cause']}, which is not in this story)", "dim")
        if index in hidden:
            waiting += [(each, depth) for each in reversed(effects[index])]
            continue
        when = f"+{_between(began, event['published_at'])}" if depth else moment(event["published_at"])
        name = cell(event["type"], "bold reverse" if event["id"] == asked else "bold")
        about = f"  {event['id']}, by {event['publisher']}, {when}{f' at {at}' if (at := event.get('router')) else ''}"
        yield Text.assemble(indent.removesuffix("   ") + "\u2514\u2500 " * bool(depth), name, cell(about, "dim"))
        yield from (Text.assemble(f"{indent}   ", line) for line in _outcomes(event))
        waiting += [(each, depth + 1) for each in reversed(effects[index])]


def _causes(events: Sequence[Event]) -> list[int | None]:
    """For each event, the index of its cause."""
    causes: list[int | None] = []
    newest: dict[str, int] = {}
    for index, event in enumerate(events):
        causes.append(newest.get(event["cause"]))
        newest[event["id"]] = index
    for index, event in enumerate(events):
        # By another router's clock, a cause can seem to be the later of the two. It is never an event's own effect.
        if causes[index] is None and (later := newest.get(event["cause"])) is not None:
            first = later
            while (cause := causes[first]) is not None:
                first = cause
            if first != index and events[later].get("router") != event.get("router"):
                causes[index] = later
    return causes


def _outcomes(event: Event) -> Iterator[Text]:
    for delivery in event["deliveries"]:
        times = f"  {_times(event, delivery)}".rstrip()
        yield Text.assemble(cell(f"{delivery['client']}: "), state_in_words(delivery), cell(times, "dim"))
        stop, failure = delivery["stop"], delivery["last_failure"]
        if failure and delivery["state"] != "acked":
            yield cell(f"  | {failure['error_summary']}", "red")
        if stop and stop["reason"] not in ("delayed", "limit", "failing", "cancelled"):  # Their states say as much.
            yield cell(f"  {stop['message']}", "yellow")
        if stop and (remedy := _REMEDIES.get(stop["reason"])) and (stop["reason"] != "blocked" or "first" in stop):
            names = {
                "client": delivery["client"],
                "pattern": stop.get("pattern", ""),
                "first": stop.get("first", {}).get("id", ""),
            }
            command = remedy.format(
                event=shlex.quote(event["id"]), **{name: shlex.quote(each) for name, each in names.items()}
            )
            yield cell(f"  $ {command}{f' --url {shlex.quote(at)}' if (at := event.get('router')) else ''}", "dim")
    # A run publishes its `flow.*` events whether or not anybody listens, so it is no fault that nobody got one.
    is_news = event["type"].startswith("flow.") and is_engine(event["publisher"]) and not event["history_from"]
    if event["note"] and not is_news:
        yield cell(event["note"], "yellow")
    if event["left_out"]:
        yield cell(f"It also led to {some(event['left_out'], 'event')} not shown.", "dim")


def _times(event: Event, delivery: Event) -> str:
    if not (started := delivery["started"]):
        return ""
    parts = [f"waited {_between(event['due'] or event['published_at'], started)}"]
    parts += (
        [f"took {_between(started, delivery['ended'])}"] if delivery["state"] == "acked" and delivery["ended"] else []
    )
    return ", ".join(parts + ([some(delivery["attempts"], "attempt")] if delivery["attempts"] > 1 else []))


def _between(first: str, second: str) -> str:
    seconds = max(0, (datetime.fromisoformat(second) - datetime.fromisoformat(first)).total_seconds())
    for size, unit in ((86400, "d"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"
