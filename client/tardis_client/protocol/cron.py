"""When a cron expression fires."""

from collections.abc import Iterator
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from tardis_client.protocol import Invalid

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


def check_cron(expression: str, zone: str) -> None:
    if next(cron_times(expression, zone, _ANY_TIME), None) is None:
        raise Invalid(f"the cron expression {expression!r} names no day that ever comes")


def cron_times(expression: str, zone: str, start: float, *, backward: bool = False) -> Iterator[float]:
    """The times of a cron schedule that follow `start`, or that precede it. They end after a gap of fifty years."""
    expression = _ALIASES.get(expression.lower(), expression)
    if len(expression.split()) != 5:  # cronsim would read a sixth field as seconds, and drop Debian's rules.
        raise Invalid(
            f"the cron expression {expression!r} must have five fields: minute, hour, day of month, month and day of "
            "week. For seconds, use an interval"
        )
    try:
        times = CronSim(expression, datetime.fromtimestamp(start, _zone(zone)), reverse=backward)
    except CronSimError as error:
        raise Invalid(f"the cron expression {expression!r} is wrong: {str(error).lower()}") from None
    # Within the hour that the end of daylight saving repeats, cronsim may begin on the wrong side of `start`.
    return (time for time in map(datetime.timestamp, times) if (time < start if backward else time > start))


def _zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise Invalid(f'{name!r} is not a time zone; give a name like "Europe/Berlin" or "UTC"') from None
