"""Showing schedules."""

from tardis.core.client import ClientId
from tardis.core.clock import stamp
from tardis.core.schedules import tick_id
from tardis.engine.inspector import Inspector
from tardis.records import Json
from tardis_client.protocol.schedules import name_in

FLAGGED_FOR = 86400
"""Seconds for which a schedule shows that the clock was set back."""


async def every_schedule(inspector: Inspector) -> list[Json]:
    found = [each async for client in inspector.each_client() for each in schedules_of(inspector, client)]
    return sorted(found, key=lambda each: (each["client"], each["name"]))


def schedules_of(inspector: Inspector, client: ClientId) -> list[Json]:
    """The id's schedules that tick on this router."""
    types = sorted(filter(inspector.ticks_here, client.timings))
    undeclared = inspector.undeclared(client) if types else ()
    return [_shown(inspector, client, each) | {"declared": each not in undeclared} for each in types]


def _shown(inspector: Inspector, client: ClientId, event_type: str) -> Json:
    schedule, timing, now = client.schedules.get(event_type), client.timings[event_type], inspector.now().wall
    next_at, last, jumped_at = (schedule.next_at, schedule.last, schedule.jumped_at) if schedule else (None, None, None)
    acked, acked_at = client.acked_ticks.get(event_type, (None, None))
    return {
        "client": client.name,
        "name": name_in(event_type),
        "type": event_type,
        **{name: timing.get(name) for name in ("cron", "tz", "every")},
        "next_at": next_at and stamp(next_at),
        "overdue": bool(next_at and next_at <= now and last and client.backlog.is_pending(last["seq"])),
        "last": last
        and {
            "id": tick_id(event_type, last["at"]),
            **last,
            "state": client.backlog.state_of(last["seq"]) or ("acked" if last["seq"] == acked else "discarded"),
        },
        "last_acked_at": acked_at,
        "clock_set_back_at": jumped_at if jumped_at and jumped_at > stamp(max(0, now - FLAGGED_FOR)) else None,
    }
