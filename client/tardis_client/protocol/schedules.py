"""What a schedule may be, what its ticks are called, and when a cron expression fires."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from typing import TypedDict
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tardis_client.protocol import Invalid, check_name
from tardis_client.protocol.durations import check_duration

MAX_TICK_TYPE = 220
"""A tick's id is its type and its time, and must be no longer than any other id."""
MAX_EXPRESSION = 512
SHORTEST_INTERVAL = 0.1

_PREFIX = "schedule."
_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_ANY_TIME = 1_800_000_000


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
    if next(cron_times(checked, _ANY_TIME), None) is None:
        raise Invalid(f"the cron expression {expression!r} names no day that ever comes")
    return checked


def cron_times(timing: Timing, start: float, *, backward: bool = False) -> Iterator[float]:
    """The times of a cron schedule that follow `start`, or that precede it. They end after a gap of fifty years."""
    expression = _ALIASES.get(timing["cron"].lower(), timing["cron"])
    if len(expression.split()) != 5:  # cronsim would read a sixth field as seconds, and drop Debian's rules.
        raise Invalid(
            f"the cron expression {expression!r} must have five fields: minute, hour, day of month, month and day of "
            "week. For seconds, use an interval"
        )
    try:
        times = CronSim(expression, datetime.fromtimestamp(start, _zone(timing["tz"])), reverse=backward)
    except CronSimError as error:
        raise Invalid(f"the cron expression {expression!r} is wrong: {str(error).lower()}") from None
    # Within the hour that the end of daylight saving repeats, cronsim may begin on the wrong side of `start`.
    return (time for time in map(datetime.timestamp, times) if (time < start if backward else time > start))


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Invalid(f'{name!r} is not a time zone; give a name like "Europe/Berlin" or "UTC"') from None
