"""Leased events on this node: running their handlers, asking for the right number, and judging how they ended."""

import asyncio
import contextvars
import logging
import traceback
from collections import deque
from itertools import repeat

from tardis_client import tracing
from tardis_client.errors import Reject, Retry
from tardis_client.events import Event
from tardis_client.handlers import IN_HANDLER, PROGRAM_ENDS, Caller, Handlers
from tardis_client.protocol import MAX_CREDIT, Frame, shorten_error
from tardis_client.source import Source
from tardis_client.states import Reader

log = logging.getLogger("tardis_client")

WORK_AHEAD = 0.1
"""Beyond its free slots, a node asks for as many events as it gets through in this many seconds."""
MOST_AHEAD = 2048
LONGEST_UNSTARTED = 0.5
LONGEST_TURN = 0.002
"""Handlers that never wait give the loop its turn this often."""


class _Job:
    """What one task is doing now."""

    __slots__ = ("began", "event", "lease", "source", "task", "twin")

    event: Event
    lease: str | None  # None once the event has been reported on
    source: Source  # The router that it came from
    began: float
    twin: Frame | None  # the same event under a newer lease, which `lease` then is

    def __init__(self, task: asyncio.Task[None]) -> None:
        self.task = task


class Consumer:
    """Each lease is waiting, running, or reported on to its source. All sources share the handlers' slots."""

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
        self._waiting: deque[tuple[Frame, float, Source]] = deque()
        self._running: dict[tuple[int, str, Source], _Job] = {}
        self._overdue: set[_Job] = set()
        self._workers: set[asyncio.Task[None]] = set()
        self._sources: list[Source] = []
        self._pace: float | None = None
        self._taking = False
        self._task_each = False  # Whether the last handler used its task up.
        self._renewed = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._renew_every = self._handler_limit = self._longest_unstarted = 1.0

    @property
    def busy(self) -> bool:
        return bool(self._running)

    @property
    def unwinding(self) -> bool:
        """Whether a cancelled handler has yet to return."""
        return bool(self._overdue)

    @property
    def has_unreported(self) -> bool:
        return any(source.has_unreported for source in self._sources)

    @property
    def has_waiting(self) -> bool:
        return bool(self._waiting)

    def add_source(self, reader: Reader) -> Source:
        self._sources.append(Source(self, self._take_settings, self._client_id, reader))
        return self._sources[-1]

    def running_from(self, source: Source) -> list[str]:
        return [job.lease for job in self._running.values() if job.lease and job.source is source]

    def receive(self, events: list[Frame], source: Source) -> None:
        now = self._loop.time()
        source.held += len(events)
        if self._running:
            events = [fields for fields in events if not self._is_twin(fields, source)]
        self._waiting.extend(zip(events, repeat(now), repeat(source)))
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

    def drop_waiting(self, source: Source) -> None:
        kept = deque(entry for entry in self._waiting if entry[2] is not source)
        source.held -= len(self._waiting) - len(kept)
        self._waiting = kept

    def room_for(self, source: Source) -> int:
        """How many more events the node wants from it: an equal part of its room, which may be less than none.

        Parts are rounded up, as the last free slot is for whichever router has an event. Those who then come too
        late get their events back and are owed a turn, so that a quick router cannot starve a slow one.
        """
        if not (wanted := self._wanted_credit()):
            return -source.held
        room = wanted - sum(each.held for each in self._sources)
        up = [each for each in self._sources if each.up] or self._sources
        sharing = [each for each in up if each.owed] or up
        return -(-room // len(sharing)) if source in sharing else min(0, room)

    def _is_twin(self, fields: Frame, source: Source) -> bool:
        """A node that was cut off for too long may be handed an event that it is still running."""
        if job := self._running.get((fields["seq"], fields["id"], source)):
            job.twin, job.lease = fields, fields["lease"]
            source.held -= 1
        return job is not None

    def _take_settings(self) -> None:
        welcomes = [source.welcome for source in self._sources if source.welcome]
        self._renew_every = min(welcome["ack_timeout"] for welcome in welcomes) / 3
        self._handler_limit = min(welcome["handler_limit"] for welcome in welcomes)
        self._longest_unstarted = min(LONGEST_UNSTARTED, self._renew_every)

    def _wanted_credit(self) -> int:
        slots = self._concurrency - len(self._overdue)
        if not self._taking or not self._handlers.declarations:
            return 0
        if self._pace is None or not slots:
            return slots
        return min(MAX_CREDIT, slots + int(min(MOST_AHEAD, WORK_AHEAD / max(self._pace, 1e-6))))

    def _start_waiting(self, now: float) -> None:
        """Keep only as many tasks free as are busy. Each takes a turn of its own, so with handlers that never wait,
        many would keep the loop, and all acks, waiting for that many turns.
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
        for fields, _, source in self._waiting:
            source.releases.append(fields["lease"])
            source.held -= 1
            source.owed = True
        self._waiting.clear()
        self._pace = None
        self._work.set()

    async def _work_through(self) -> None:
        """Handle one event after another: a task for each would cost more than all else that a node does.

        A handler that sets a context variable, or is cancelled, is its task's last: the next starts clean.
        """
        task, clock, running = asyncio.current_task(), self._loop.time, self._running
        assert task is not None
        job, matching, call, context = _Job(task), self._handlers.matching, self._caller.call, self._context
        workers, overdue = self._workers, self._overdue
        now = paused = clock()
        while self._has_work(now):
            fields, _, source = self._waiting.popleft()
            event = job.event = Event(fields, source.stage)
            which = event.seq, event.id, source
            if running.setdefault(which, job) is not job and self._is_twin(fields, source):  # Both were waiting.
                continue
            job.lease = fields["lease"]
            job.source = source
            job.began = now
            job.twin = None
            if len(running) + len(overdue) == len(workers) < self._concurrency:
                self._start_waiting(now)
            try:
                if tracing.follows(event):
                    with tracing.handling(event, self._client_id):
                        for handler in matching(event.type):
                            await call(handler, event)
                else:  # Even an empty `with` would cost a tenth of the whole.
                    for handler in matching(event.type):
                        await call(handler, event)
            except PROGRAM_ENDS:
                self._give_back()
                raise
            except BaseException as error:
                if job.lease:
                    if task.cancelling():  # Not our doing. The program may be ending, so start nothing now.
                        self._give_back()
                    if not self._begins_again(job):
                        source.nacks.append(_failure(job, job.lease, error))
            else:
                if job.lease and not (
                    event._staged and (self._begins_again(job) or source.commits.submit(event._staged))
                ):
                    source.acks.append(job.lease)
            finally:
                event._stage = None
                if event._staged:
                    event._staged.open = False
                now = clock()
                # Handlers that wait overlap and those that compute do not, so this is the node's real pace.
                pace, usual = (now - job.began) / (len(running) or 1), self._pace
                self._pace = pace if usual is None else usual + (pace - usual) / 8
                if job.lease:
                    del running[which]
                    source.held -= 1
                else:
                    self._overdue.discard(job)
                self._work.set()
            self._task_each = contextvars.copy_context() != context
            if self._task_each or task.cancelling():
                return
            if now - paused > LONGEST_TURN:
                await asyncio.sleep(0)
                now = paused = clock()

    def _begins_again(self, job: _Job) -> bool:
        """What a handler read and staged belongs to its own lease: under a newer one the state may have moved on."""
        if job.twin is None or job.event._staged is None:
            return False
        self._waiting.appendleft((job.twin, self._loop.time(), job.source))
        job.source.held += 1
        return True

    def _disown(self, job: _Job) -> None:
        del self._running[job.event.seq, job.event.id, job.source]
        job.source.held -= 1
        self._overdue.add(job)
        job.lease = None
        job.task.cancel()

    def _tick_later(self) -> None:
        step = min(self._longest_unstarted, self._handler_limit) / 2
        self._timer = self._loop.call_later(step, self._tick)

    def _tick(self) -> None:
        now, self._timer = self._loop.time(), None
        self._start_waiting(now)
        for job in [job for job in self._running.values() if now - job.began > self._handler_limit]:
            error = f"the handler ran past {self._handler_limit:g} s (delivery.handler_limit)"
            log.error("%r: %s. It is cancelled; one on a thread keeps its slot until it returns", job.event, error)
            job.source.nacks.append({"lease": job.lease, "error": error})
            self._disown(job)
            self._work.set()
        if self._running and now - self._renewed >= self._renew_every:
            self._renewed = now
            for job in self._running.values():
                job.source.renew_due = True
            self._work.set()
        if self._running or self._waiting:
            self._tick_later()


def _failure(job: _Job, lease: str, error: BaseException) -> Frame:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next  # The library's own frames tell the reader nothing.
    text = "".join(traceback.format_exception(type(error), error, frames))
    nack: Frame = {"lease": lease, "error": shorten_error(text)}
    if isinstance(error, Retry):
        nack["delay"] = error.after
        log.debug("%r is to be tried again: %r", job.event, error)
    elif isinstance(error, Reject):
        nack["reject"] = True
        log.warning("%r was rejected: %r", job.event, str(error))
    else:
        log.error("the handler of %r failed", job.event, exc_info=(type(error), error, frames))
    return nack
