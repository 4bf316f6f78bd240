"""The subscriptions that the arguments of `on`, `events`, `cron` and `every` ask for, checked."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Literal, TypedDict

from tardis_client.errors import Duration
from tardis_client.protocol import Frame, check_pattern, parse_time
from tardis_client.protocol.options import check_options, scope_of
from tardis_client.protocol.schedules import check_timing, tick_type

Since = Literal["now", "earliest"] | datetime | None


class ScheduleOptions(TypedDict, total=False):
    """The options of a schedule's handler."""

    max_attempts: int | None
    backoff: tuple[Duration, Duration] | None
    timeout: Duration | None
    priority: int | None


class LoopOptions(ScheduleOptions, total=False):
    """The options of a loop."""

    rate: str | None
    max_in_flight: int | None
    max_per_group: int | None


class HandlerOptions(LoopOptions, total=False):
    """The options of a handler."""

    batch: int | None
    batch_wait: Duration | None


def of_handler(types: Sequence[str], since: Since | str, broadcast: bool, options: Mapping[str, object]) -> list[Frame]:
    if not types or callable(types[0]):
        raise TypeError('name the types to handle, as in @client.on("invoice.*")')
    declared = check_options(options) | _since(since)
    if broadcast and declared:
        raise ValueError(f"a broadcast has no history, no retries and no queue, so no {' or '.join(declared)}")
    patterns = list(map(check_pattern, types))
    if scope := scope_of(patterns, declared):
        declared["scope"] = scope
    return [{"type": pattern, **declared} for pattern in patterns]


def of_loop(types: Sequence[str], since: Since | str, broadcast: bool, options: Mapping[str, object]) -> list[Frame]:
    if "batch" in options or "batch_wait" in options:
        raise TypeError("a loop takes batches with events.batches(size, within=...), not with batch or batch_wait")
    return of_handler(types, since, broadcast, options)


def of_schedule(client_id: str, name: str, timing: Frame, options: Mapping[str, object]) -> list[Frame]:
    declared = check_options(options, ScheduleOptions.__annotations__)
    return [{"type": tick_type(client_id, name), "since": "now", "schedule": check_timing(timing), **declared}]


def _since(since: Since | str) -> Frame:
    if since is None:
        return {}
    text = since.isoformat() if isinstance(since, datetime) else since
    if text not in ("now", "earliest"):
        parse_time('since, unless "now" or "earliest",', text)
    return {"since": text}
