"""Publishing the ticks of schedules."""

import math

import orjson

from tardis.core.actions import act_on
from tardis.core.client import ClientId
from tardis.core.clock import ClockReading, stamp
from tardis.core.events import NewEvents
from tardis.core.ledger import Ledger
from tardis.core.quota import DiskQuota
from tardis.core.schedules import Schedule, latest_time, tick_id, time_after
from tardis.core.submission import names_size, require_own
from tardis.errors import Refusal
from tardis.records import Tick
from tardis_client.protocol import shard_of
from tardis_client.protocol.schedules import Timing

LONGEST_JUMP = 3 * 3600
"""If the clock is set back by less, a schedule waits for the time that it had. Debian's cron has the same bound."""
RETRY_AFTER = 1.0
STEPS_AT_ONCE = 100


class Scheduler:
    """Keeps each schedule's next time, and publishes its tick when that has come and the last one is finished.

    A tick and the record of the next time are in one batch, so no restart repeats or loses one. A tick's key is its
    type. That puts it on one shard, and keeps even a resent one from running beside another.
    """

    def __init__(self, ledger: Ledger, quota: DiskQuota) -> None:
        self._ledger = ledger
        self._quota = quota
        self._steps_left = 0

    def begin(self) -> None:
        self._steps_left = STEPS_AT_ONCE

    def advance(self, client: ClientId, now: ClockReading) -> float:
        """Do what is due for the id's schedules. Returns the wall time at which there is next something to do.

        A tick that waits for the last one has no time: the id is looked at whenever one of its events changes.
        """
        return min(self._advance(client, event_type, timing, now) for event_type, timing in client.timings.items())

    def run_now(self, client: ClientId, event_type: str, now: ClockReading) -> tuple[Tick, bool]:
        """Tick out of turn, or hurry the last tick if that is unfinished. Also returns whether the tick is new."""
        if shard := self._ledger.shard:
            require_own(shard, "schedule", event_type)
        schedule = client.schedules.get(event_type) or self._plan(client, event_type, client.timings[event_type], now)
        if schedule.last and client.backlog.is_pending(schedule.last["seq"]):
            act_on(self._ledger, "hurry", client, [schedule.last["seq"]], now)
            return schedule.last, False
        tick = self._publish(client, event_type, now.wall, now)
        self._store(client, event_type, schedule._replace(last=tick), now)
        return tick, True

    def _advance(self, client: ClientId, event_type: str, timing: Timing, now: ClockReading) -> float:
        schedule = client.schedules.get(event_type)
        if schedule is None or schedule.timing != timing or now.wall < schedule.planned_at - LONGEST_JUMP:
            if not self._take_step():
                return now.wall
            schedule = self._plan(client, event_type, timing, now)
        if schedule.next_at is None or schedule.next_at > now.wall:
            return schedule.next_at or math.inf
        if schedule.last and self._is_unfinished(client, schedule.last["seq"], now):
            return math.inf
        if not self._take_step():
            return now.wall
        at = latest_time(timing, schedule.next_at, now.wall)
        try:
            # Other shards keep time too, so that one which takes the schedule over does not start with a tick.
            last = self._publish(client, event_type, at, now) if is_own(self._ledger, event_type) else None
        except Refusal:
            return now.wall + RETRY_AFTER
        next_at = time_after(timing, at if "every" in timing else now.wall)
        self._store(client, event_type, schedule._replace(next_at=next_at, planned_at=now.wall, last=last), now)
        return next_at or math.inf

    def _plan(self, client: ClientId, event_type: str, timing: Timing, now: ClockReading) -> Schedule:
        """Work out the next time afresh: the schedule is new or changed, or the clock has gone back."""
        old = client.schedules.get(event_type) or Schedule(timing, None, now.wall)
        start, jumped_at = max(now.wall, old.planned_at), old.jumped_at
        if now.wall < old.planned_at - LONGEST_JUMP:
            start, jumped_at = now.wall, stamp(now.wall)
        elif old.next_at and "every" in timing and "every" in old.timing:
            start = old.next_at - old.timing["every"]
        is_overdue = old.next_at is not None and old.next_at <= now.wall
        next_at = old.next_at if is_overdue else time_after(timing, start)
        planned_at = max(start, now.wall)
        return self._store(client, event_type, Schedule(timing, next_at, planned_at, old.last, jumped_at), now)

    def _is_unfinished(self, client: ClientId, last: int, now: ClockReading) -> bool:
        """Whether the last tick is still pending, once a failing one has been made a dead letter.

        The failing one may be an older tick that was resent, and stands before it.
        """
        backlog, first = client.backlog, last
        while ahead := backlog.ahead_of(first):
            first = ahead
        if backlog.state_of(first) == "backing_off":
            act_on(self._ledger, "bury", client, [first], now)
        return backlog.is_pending(last)

    def _publish(self, client: ClientId, event_type: str, at: float, now: ClockReading) -> Tick:
        """Its id is not among the chosen ones, so that no publisher can take it first."""
        ledger, time = self._ledger, stamp(at)
        payload, recipients = orjson.dumps({"at": time}).decode(), ledger.routes.subscribers(event_type)
        self._quota.take(1, len(payload) + names_size(recipients))
        seq = ledger.last_seq + 1
        ledger.record_events(
            NewEvents(
                seqs=[seq],
                ids=[tick_id(event_type, time)],
                types=[event_type],
                keys=[event_type],
                publishers=[client.name],
                headers=[None],
                payloads=[payload],
                dues=[None],
                counters=[None],
                contents=[0],
                chosen=[None],
                causes=[None],
                counts={event_type: 1},
                recipients={event_type: recipients},
                instance=None,
                published_at=stamp(now.wall),
                options={},
            )
        )
        return {"seq": seq, "at": time}

    def _store(self, client: ClientId, event_type: str, schedule: Schedule, now: ClockReading) -> Schedule:
        self._ledger.record(schedule.as_record(client.name, event_type), now)
        return client.schedules[event_type]

    def _take_step(self) -> bool:
        self._steps_left -= 1
        return self._steps_left >= 0


def is_own(ledger: Ledger, event_type: str) -> bool:
    """Whether this router is the one that publishes such ticks."""
    return ledger.shard is None or shard_of(event_type, ledger.shard.shards) == ledger.shard.shard
