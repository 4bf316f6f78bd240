"""Leased events on this node: running their handlers, asking for the right number, and judging how they ended."""

import asyncio
import contextvars
import logging
from collections import deque
from itertools import repeat, takewhile

from tardis_client import _tracing
from tardis_client._causes import HANDLED
from tardis_client._connection.clock import RouterClock
from tardis_client._consume import results
from tardis_client._consume.batches import Batch
from tardis_client._consume.exits import contain_exits, ends_program
from tardis_client._consume.failures import Failure, free_frames
from tardis_client._consume.handlers import IN_HANDLER, Caller, Handlers
from tardis_client._consume.lateness import NotStarted
from tardis_client._consume.leases import RouterLeases
from tardis_client._consume.quota import QUOTA
from tardis_client._process import forks
from tardis_client._state.staging import StagedCommit
from tardis_client._state.states import StateReader
from tardis_client.events import Event, end_staging
from tardis_client.protocol import MAX_CREDIT, Frame
from tardis_client.protocol.durations import show_duration

log = logging.getLogger("tardis_client")

WORK_AHEAD = 0.1
"""Beyond its free slots, a node asks for as many events as it gets through in this many seconds."""
WORK_AHEAD_IN_TURN = 0.01
"""The same where limits, priorities or groups decide what is next: the router cannot reorder what a node holds."""
MOST_AHEAD = 2048
SHORTEST_TICK = 0.005
LONGEST_UNSTARTED = 0.5
LONGEST_TURN = 0.002
"""Handlers that never wait give the loop its turn this often."""


class _Job:
    """The pool's record of the event that one of its tasks is handling now."""

    __slots__ = ("began", "event", "fields", "lease", "leases", "overrun", "redelivery", "task")

    event: Event
    fields: Frame
    lease: str | None  # None once the event has been reported on
    leases: RouterLeases  # Those of the router that it came from
    began: float
    redelivery: Frame | None  # the same event under a newer lease, which `lease` then is

    def __init__(self, task: asyncio.Task[None]) -> None:
        self.task = task
        self.overrun: str | None = None  # The error of a handler that is cancelled, and keeps its lease until it ends.


class HandlerPool:
    """Runs handlers for leased events, at most `concurrency` at once, and decides how many events to ask for.

    Each lease is waiting here, running here, or reported to its router's `RouterLeases`. All routers share the slots.
    """

    def __init__(
        self, client_id: str, handlers: Handlers, caller: Caller, concurrency: int, work: asyncio.Event
    ) -> None:
        self._client_id = client_id
        self._handlers = handlers
        self._caller = caller
        self._concurrency = concurrency
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._context.run(IN_HANDLER.set, handlers)
        self._waiting: deque[tuple[Frame, float, RouterLeases]] = deque()
        self._running: dict[tuple[int, str, RouterLeases], _Job] = {}
        self._overdue: set[_Job] = set()
        self._workers: set[asyncio.Task[None]] = set()
        self._held: dict[RouterLeases, int] = {}  # For each router, how many of its events are waiting or running.
        self._welcomes: dict[RouterLeases, Frame] = {}
        self._pace: float | None = None
        self._has_turns = False  # Whether an event with a limit or a group has come.
        self._taking = False
        self._task_each = False  # Whether the last handler used its task up.
        self._renewed = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._renew_every = self._handler_limit = self._longest_unstarted = 1.0

    @property
    def concurrency(self) -> int:
        return self._concurrency

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def unwinding(self) -> bool:
        """Whether a cancelled handler has yet to return."""
        return bool(self._overdue)

    @property
    def has_unreported(self) -> bool:
        return any(leases.has_unreported for leases in self._held)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def add_router(self, reader: StateReader, clock: RouterClock) -> RouterLeases:
        leases = RouterLeases(self, self._client_id, reader, clock)
        self._held[leases] = 0
        return leases

    def take_settings(self, leases: RouterLeases, welcome: Frame) -> None:
        """Go by the strictest time limits that any of the routers has named."""
        self._welcomes[leases] = welcome
        self._renew_every = min(each["ack_timeout"] for each in self._welcomes.values()) / 3
        self._handler_limit = min(each["handler_limit"] for each in self._welcomes.values())
        self._longest_unstarted = min(LONGEST_UNSTARTED, self._renew_every)

    def held_from(self, leases: RouterLeases) -> int:
        return self._held[leases]

    def running_from(self, leases: RouterLeases) -> list[str]:
        return [job.lease for job in self._running.values() if job.lease and job.leases is leases]

    def receive(self, events: list[Frame], leases: RouterLeases, sent: float) -> None:
        """Queue the events that a router `sent` at this time on its clock, and start as many as there are slots for."""
        now, handlers = self._loop.time(), self._handlers
        if handlers.has_batches:  # An event that is suspected of killing its node comes alone.
            events = [
                leases.batches.join([each]) if "batch" not in each and handlers.takes_batches(each["type"]) else each
                for each in events
            ]
        self._held[leases] += len(events)
        if self._running:
            events = [fields for fields in events if not self._is_redelivery(fields, leases)]
        self._has_turns = self._has_turns or any("limited" in each or "group" in each for each in events)
        if self._has_turns:
            self._put_first([each | {"sent": sent} for each in events if "limited" in each], now, leases)
            events = [each for each in events if "limited" not in each]
        self._waiting.extend(zip(events, repeat(now), repeat(leases)))
        self._start_waiting(now)
        self._work.set()  # There is less room for the others' events now.
        if self._timer is None:
            self._renewed = now
            self._tick_later()

    def start_taking(self) -> None:
        self._taking = True

    def stop_taking(self) -> None:
        self._taking = False
        self._give_back()

    def abandon(self) -> None:
        """Cancel what is still running, and report nothing of it."""
        for job in [*self._running.values()]:
            log.warning("%r was still running when the client closed; it goes back to the router", job.event)
            self._disown(job)
        if self._timer:
            self._timer.cancel()

    def drop_waiting(self, leases: RouterLeases) -> None:
        kept = deque(entry for entry in self._waiting if entry[2] is not leases)
        self._held[leases] -= len(self._waiting) - len(kept)
        self._waiting = kept

    def room_for(self, leases: RouterLeases) -> int:
        """How many more events the node wants from it: an equal part of its room, which may be less than none.

        Parts are rounded up, as the last free slot is for whichever router has an event. Those who then come too
        late get their events back and are owed a turn, so that a quick router cannot starve a slow one.
        """
        if not (wanted := self._wanted_credit()):
            return -self._held[leases]
        room = wanted - sum(self._held.values())
        up = [each for each in self._held if each.up] or list(self._held)
        sharing = [each for each in up if each.owed] or up
        return -(-room // len(sharing)) if leases in sharing else min(0, room)

    def _put_first(self, events: list[Frame], now: float, leases: RouterLeases) -> None:
        """Have events under a limit start before those that were taken ahead, as the router counts them as running."""
        if events:
            earlier = list(takewhile(lambda entry: "limited" in entry[0], self._waiting))
            self._waiting.rotate(-len(earlier))
            self._waiting.extendleft(zip(reversed(events), repeat(now), repeat(leases)))
            self._waiting.rotate(len(earlier))

    def _is_redelivery(self, fields: Frame, leases: RouterLeases) -> bool:
        """Whether this event is still running, as after a long outage. If so, that job takes over the new lease."""
        if job := self._running.get((fields["seq"], fields["id"], leases)):
            job.redelivery, job.lease = fields, fields["lease"]
            self._held[leases] -= 1
        return job is not None

    def _wanted_credit(self) -> int:
        slots = self._concurrency - len(self._overdue)
        if not self._taking or not self._handlers.declarations:
            return 0
        if self._pace is None or not slots:
            return slots
        ahead = WORK_AHEAD_IN_TURN if self._has_turns or self._handlers.has_priorities else WORK_AHEAD
        return min(MAX_CREDIT, slots + int(min(MOST_AHEAD, ahead / max(self._pace, 1e-6))))

    def _start_waiting(self, now: float) -> None:
        """Start tasks for the waiting events.

        Keep only as many tasks free as are busy. Each takes a turn of its own, so with handlers that never wait, many
        would keep the loop, and all acks, waiting for that many turns.
        """
        if self._has_work(now):
            busy = len(self._running) + len(self._overdue)
            free = min(len(self._waiting), self._concurrency if self._task_each else busy or 1)
            for _ in range(min(self._concurrency, busy + free) - len(self._workers)):
                worker = self._loop.create_task(self._work_through(), context=self._context.copy())
                worker.add_done_callback(self._retire)
                self._workers.add(worker)

    def _has_work(self, now: float) -> bool:
        if self._waiting and (not self._taking or now - self._waiting[0][1] > self._longest_unstarted):
            self._give_back()
        return bool(self._waiting)

    def _retire(self, worker: asyncio.Task[None]) -> None:
        self._workers.remove(worker)
        if worker.cancelled():
            self._give_back()  # Not our doing. The program may be ending, so start nothing now.
        self._start_waiting(self._loop.time())

    def _give_back(self) -> None:
        for fields, _, leases in self._waiting:
            self._give_back_one(fields, leases)
        self._waiting.clear()
        self._pace = None
        self._work.set()

    def _give_back_one(self, fields: Frame, leases: RouterLeases) -> None:
        leases.release(fields["lease"])
        self._held[leases] -= 1
        self._work.set()

    def _is_too_late(self, fields: Frame, leases: RouterLeases) -> bool:
        """Whether the event must not start now. If so, it is given back."""
        if "start_by" in fields and leases.lateness.has_expired(fields):
            self._give_back_one(fields, leases)
        elif "start_within" in fields and leases.lateness.misses_its_turn(fields):
            self._give_back_one(fields, leases)
            self._give_back()  # So the slot is still free when it comes again.
        else:
            return False
        return True

    async def _work_through(self) -> None:
        """Handle one event after another: a task for each would cost more than all else that a node does.

        A handler that sets a context variable, or is cancelled, is its task's last: the next starts clean.
        """
        task, clock, running = asyncio.current_task(), self._loop.time, self._running
        assert task is not None
        contain_exits(IN_HANDLER)
        job, matching, call, context = _Job(task), self._handlers.matching, self._caller.for_events(), self._context
        workers, overdue, depth = self._workers, self._overdue, forks.depth
        now = paused = clock()
        while self._has_work(now):
            fields, _, leases = self._waiting.popleft()
            if ("start_by" in fields or "limited" in fields) and self._is_too_late(fields, leases):
                continue
            if QUOTA.is_set and not QUOTA.admit(len(fields.get("batch", [fields]))):
                self._give_back_one(fields, leases)
                self.stop_taking()
                return
            event = job.event = Batch(fields) if "batch" in fields else Event(fields, leases.stage)
            which = event.seq, fields["id"], leases
            if running.setdefault(which, job) is not job and self._is_redelivery(fields, leases):  # Both were waiting.
                continue
            job.fields = fields
            job.lease = fields["lease"]
            job.leases = leases
            job.began = now
            job.redelivery = None
            if len(running) + len(overdue) == len(workers) < self._concurrency:
                self._start_waiting(now)
            handled = [] if "batch" in fields else [event.id]
            token = HANDLED.set(handled)  # As `_causes.handling` does, at a third of the cost.
            try:
                if _tracing.follows(event):
                    with _tracing.handling(event, self._client_id):
                        for handler in matching(event.type):
                            await results.finish(await call(handler, event))
                            if forks.depth != depth:
                                forks.end_child()
                else:  # Even an empty `with` would cost a tenth of the whole.
                    for handler in matching(event.type):
                        if (result := await call(handler, event)) is not None:
                            await results.finish(result)
                        if forks.depth != depth:
                            forks.end_child()
            except BaseException as error:
                if forks.depth != depth:
                    forks.end_child(error)
                staged = end_staging(event)
                if ends_program(error):
                    self._give_back()
                    raise
                if job.lease and job.overrun:
                    leases.nack({"lease": job.lease, "error": job.overrun})
                elif job.lease and isinstance(error, NotStarted):
                    leases.release(job.lease)
                elif job.lease:
                    if isinstance(error, asyncio.CancelledError) and task.cancelling():
                        self._give_back()  # Not our doing. The program may be ending, so start nothing now.
                    if not self._begins_again(job, staged):
                        leases.nack(_nack(event, job.lease, Failure(error)))
                free_frames(error)
            else:
                staged = end_staging(event)
                if job.lease and staged is None:
                    leases.ack(job.lease)
                elif job.lease and staged and not self._begins_again(job, staged):
                    leases.commit(staged, job.lease)
            finally:
                handled.clear()
                now = clock()
                # Handlers that wait overlap and those that compute do not, so this is the node's real pace.
                pace, usual = (now - job.began) / (len(running) or 1), self._pace
                self._pace = pace if usual is None else usual + (pace - usual) / 8
                if job.lease:
                    del running[which]
                    self._held[leases] -= 1
                else:
                    self._overdue.discard(job)
                self._work.set()
            HANDLED.reset(token)
            self._task_each = contextvars.copy_context() != context
            if self._task_each or task.cancelling():
                return
            if now - paused > LONGEST_TURN:
                await asyncio.sleep(0)
                now = paused = clock()

    def _begins_again(self, job: _Job, staged: StagedCommit | None) -> bool:
        """Queue a redelivered event anew if its handler used state, which may have moved on since the old lease."""
        if job.redelivery is None or staged is None or not staged.uses_state:
            return False
        self._waiting.appendleft((job.redelivery, self._loop.time(), job.leases))
        self._held[job.leases] += 1
        return True

    def _disown(self, job: _Job) -> None:
        del self._running[job.event.seq, job.fields["id"], job.leases]
        self._held[job.leases] -= 1
        self._overdue.add(job)
        job.lease = None
        job.task.cancel()

    def _tick_later(self) -> None:
        step = min(self._longest_unstarted, self._handler_limit) / 2
        step = min(step, max(SHORTEST_TICK, self._handlers.shortest_timeout / 10))
        self._timer = self._loop.call_later(step, self._tick)

    def _tick(self) -> None:
        """Cancel the handlers that have run past their limit, and renew the others' leases."""
        now, self._timer = self._loop.time(), None
        self._start_waiting(now)
        soonest = min(self._handler_limit, self._handlers.shortest_timeout)
        for job in [job for job in self._running.values() if now - job.began > soonest]:
            timeout = self._handlers.timeout_of(job.event.type)
            if job.overrun or now - job.began <= (timeout or self._handler_limit):
                continue
            limit = (
                f"{show_duration(timeout)} (timeout)"
                if timeout
                else f"{self._handler_limit:g} s (delivery.handler_limit)"
            )
            error = f"the handler ran past {limit}"
            log.error("%r: %s. It is cancelled; one on a thread keeps its slot until it returns", job.event, error)
            if "limited" in job.fields.get("batch", [job.fields])[0]:  # It counts toward the limit until it returns.
                job.overrun = error
                job.task.cancel()
            else:
                job.leases.nack({"lease": job.lease, "error": error})
                self._disown(job)
            self._work.set()
        if self._running and now - self._renewed >= self._renew_every:
            self._renewed = now
            for job in self._running.values():
                job.leases.renew()
            self._work.set()
        if self._running or self._waiting:
            self._tick_later()


def _nack(event: Event, lease: str, failure: Failure) -> Frame:
    """Log the failure, and give the report of it for the router."""
    nack: Frame = {"lease": lease, "error": failure.text}
    if failure.is_retry:
        nack["delay"] = failure.delay
        log.debug("%r is to be tried again: %s", event, failure.summary())
    elif isinstance(event, Batch) and len(event) > 1:
        log.warning("%r failed, and comes again in halves: %s", event, failure.summary())
    elif failure.is_reject:
        nack["reject"] = True
        log.warning("%r was rejected: %s", event, failure.summary())
    else:
        failure.log(log, "the handler of %r failed", event)
    return nack
