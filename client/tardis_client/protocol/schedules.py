"""What a schedule may be, and what its ticks are called."""

from importlib.util import find_spec
from typing import TypedDict

from tardis_client.protocol import Invalid, check_name
from tardis_client.protocol.durations import check_duration

MAX_TICK_TYPE = 220
"""A tick's id is its type and its time, and must be no longer than any other id."""
MAX_EXPRESSION = 512
SHORTEST_INTERVAL = 0.1

_PREFIX = "schedule."


class Timing(TypedDict, total=False):
    """When a schedule ticks: by `cron` in the zone `tz`, or else `every` so many seconds."""

    cron: str
    tz: str
    every: float


def tick_type(client_id: str, name: object) -> str:
    """The type of the events that this schedule publishes."""
    checked = check_name("a schedule's name", name)
    if "." in checked or "*" in checked:
        raise Invalid(f"a schedule's name must have no dot or star, as {checked!r} has")
    if "*" in client_id:
        raise Invalid(f"the client id {client_id!r} has a star, so the type of its ticks would be a pattern")
    if len(event_type := f"{_PREFIX}{client_id}.{checked}") > MAX_TICK_TYPE:
        raise Invalid(
            f"the type of this schedule's ticks has {len(event_type)} characters; the limit is {MAX_TICK_TYPE}"
        )
    return event_type


def owner_of(event_type: str) -> str | None:
    """The client id whose schedule would publish this type, if it is the type of a tick."""
    if "*" in event_type or not event_type.startswith(_PREFIX):
        return None
    return event_type.removeprefix(_PREFIX).rpartition(".")[0] or None


def name_in(event_type: str) -> str:
    """The name of the schedule that publishes this type."""
    return event_type.rpartition(".")[2]


def check_timing(timing: object) -> Timing:
    if not isinstance(timing, dict) or timing.keys() not in ({"every"}, {"cron"}, {"cron", "tz"}):
        raise Invalid("a schedule has either cron, with an optional tz, or every")
    if "every" in timing:
        return {"every": check_duration("a schedule's interval", timing["every"], SHORTEST_INTERVAL)}
    expression, zone = timing["cron"], timing.get("tz", "UTC")
    if not isinstance(expression, str) or len(expression) > MAX_EXPRESSION or not expression.isascii():
        raise Invalid(f'a cron expression is text like "0 2 * * *", not {expression!r:.60}')
    checked: Timing = {"cron": " ".join(expression.split()), "tz": check_name("tz", zone)}
    if find_spec("cronsim") and find_spec("tzdata"):  # The library alone has neither, and leaves this to the router.
        from tardis_client.protocol.cron import check_cron

        check_cron(checked["cron"], checked["tz"])
    return checked
