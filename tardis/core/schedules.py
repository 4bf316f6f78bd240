"""Where a schedule stands, and the times at which it ticks."""

from contextlib import suppress
from typing import NamedTuple, Self

from tardis import records
from tardis.core.clock import stamp, unstamp
from tardis_client.protocol import Invalid
from tardis_client.protocol.cron import cron_times
from tardis_client.protocol.schedules import Timing


class Schedule(NamedTuple):
    """What the router remembers of one schedule. Times are on the wall clock."""

    timing: Timing
    """That from which `next_at` was worked out. The subscription has the one that is wanted."""
    next_at: float | None
    planned_at: float
    last: records.Tick | None = None
    jumped_at: str | None = None
    """When the clock was last found to have been set back by hours."""

    def as_record(self, client_id: str, event_type: str) -> records.Schedule:
        return {
            "op": "schedule",
            "client": client_id,
            "type": event_type,
            "timing": self.timing,
            "next": None if self.next_at is None else stamp(self.next_at),
            "time": stamp(self.planned_at),
            "last": self.last,
            "jumped": self.jumped_at,
        }

    @classmethod
    def from_record(cls, record: records.Schedule) -> Self:
        next_at = None if record["next"] is None else unstamp(record["next"])
        return cls(record["timing"], next_at, unstamp(record["time"]), record["last"], record["jumped"])


def time_after(timing: Timing, time: float) -> float | None:
    """When a schedule next ticks after this time, from which an interval counts. None if that is never."""
    if "every" in timing:
        return time + timing["every"]
    with suppress(Invalid):  # A standby may lack a zone that the router before it knew.
        return next(cron_times(timing["cron"], timing["tz"], time), None)
    return None


def latest_time(timing: Timing, due: float, now: float) -> float:
    """The last of the times from `due`, at which a schedule was to tick, up to now."""
    if "every" in timing:
        return due + (now - due) // timing["every"] * timing["every"]
    following = time_after(timing, due)
    if following is None or following > now:
        return due
    return max(following, next(cron_times(timing["cron"], timing["tz"], now + 1e-6, backward=True), following))


def tick_id(event_type: str, at: str) -> str:
    return f"{event_type}:{at}"
