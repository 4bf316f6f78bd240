"""Running a schedule out of turn."""

from tardis.core.client import ClientId
from tardis.core.schedules import tick_id
from tardis.engine.operator import Operator
from tardis.operations.plans import Job, Plan, stale
from tardis.operations.work import log


async def run_schedule(operator: Operator, client: ClientId, event_type: str, *, dry_run: bool) -> Job:
    if not dry_run:
        tick, is_new = await operator.run_schedule(client, event_type)
        log.info("the schedule %r was run out of turn", event_type)
        yield {"id": tick_id(event_type, tick["at"]), **tick, "new": is_new}
        return
    unfinished = _unfinished_tick(client, event_type)

    async def carry_out(_: bool) -> Job:
        if event_type not in client.timings:
            raise stale("the schedule has been removed")
        if _unfinished_tick(client, event_type) != unfinished:
            raise stale("a tick has begun or ended")
        async for step in run_schedule(operator, client, event_type, dry_run=False):
            yield step

    yield {"new": unfinished is None, "plan": Plan(carry_out)}


def _unfinished_tick(client: ClientId, event_type: str) -> int | None:
    schedule = client.schedules.get(event_type)
    seq = schedule.last["seq"] if schedule and schedule.last else None
    return seq if seq and client.backlog.is_pending(seq) else None
