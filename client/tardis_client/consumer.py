"""Leased events on this node: running their handlers, asking for the right number, and reporting back."""

import asyncio
import contextvars
import logging
import traceback
from collections import deque

from tardis_client import tracing
from tardis_client.channel import Request
from tardis_client.committer import Committer
from tardis_client.errors import Reject, Retry
from tardis_client.events import Event
from tardis_client.handlers import IN_HANDLER, PROGRAM_ENDS, Caller, Handlers
from tardis_client.protocol import MAX_CREDIT, Frame, shorten_error
from tardis_client.states import Reader

log = logging.getLogger("tardis_client")

WORK_AHEAD = 0.1
"""Beyond its free slots, a node asks for as many events as it gets through in this many seconds."""
MOST_AHEAD = 2048
LONGEST_UNSTARTED = 0.5
LONGEST_TURN = 0.002
"""Handlers that never wait give the loop its turn this often."""


class _Job:
    __slots__ = ("began", "event", "lease", "task", "twin")

    def __init__(self, event: Event, lease: str, began: float, task: asyncio.Task[None]) -> None:
        self.task = task
        self.event = event
        self.lease: str | None = lease  # None once the event has been reported on
        self.began = began
        self.twin: Frame | None = None  # the same event under a newer lease, which `lease` then is

    def adopt(self, twin: Frame) -> None:
        self.twin, self.lease = twin, twin["lease"]


class Consumer:
    """Each lease is waiting, running, or reported on. A report is kept until the router has stored it."""

    def __init__(
        self, client_id: str, handlers: Handlers, caller: Caller, concurrency: int, work: asyncio.Event, reader: Reader
    ) -> None:
        self._client_id = client_id
        self._handlers = handlers
        self._caller = caller
        self._concurrency = concurrency
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._context.run(IN_HANDLER.set, handlers)
        self._waiting: deque[tuple[Frame, float]] = deque()
        self._running: dict[tuple[int, str], _Job] = {}
        self._overdue: set[_Job] = set()
        self._workers: set[asyncio.Task[None]] = set()
        self._acks: list[str] = []
        self._nacks: list[Frame] = []
        self._releases: list[str] = []
        self._unconfirmed: dict[int, Frame] = {}
        self._commits = Committer(client_id, reader, self._nack)
        self._pace: float | None = None
        self._credit = 0
        self._taking = False
        self._renew_due = False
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
        return bool(self._acks or self._nacks or self._unconfirmed or self._commits.queue or self._commits.unanswered)

    def holding(self) -> list[str]:
        """What a new connection claims. The router takes the rest back as never started."""
        running = [job.lease for job in self._running.values() if job.lease]
        return running + self._acks + [nack["lease"] for nack in self._nacks] + self._commits.holding()

    def receive(self, events: list[Frame]) -> None:
        now = self._loop.time()
        for fields in events:
            # A node that was cut off for too long may be handed an event that it is still running.
            if self._running and (job := self._running.get((fields["seq"], fields["id"]))):
                job.adopt(fields)
            else:
                self._waiting.append((fields, now))
        self._start_waiting(now)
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

    def connected(self, welcome: Frame) -> None:
        self._renew_every, self._handler_limit = welcome["ack_timeout"] / 3, welcome["handler_limit"]
        self._longest_unstarted = min(LONGEST_UNSTARTED, self._renew_every)
        self._commits.connected(welcome)

    def disconnected(self) -> None:
        for frame in self._unconfirmed.values():
            self._acks += frame["ack"]
            self._nacks += frame["nack"]
        self._unconfirmed.clear()
        self._commits.disconnected()
        self._waiting.clear()
        self._releases.clear()
        self._credit = 0

    def next_request(self) -> Request | None:
        credit = self._wanted_credit()
        if self._commits.queue and not self._renew_due:
            if self._waiting and self._commits.unanswered and len(self._commits.queue) < credit // 4:
                return None  # As with acks: a node with work in hand sends few frames.
            if request := self._commits.next_request():
                request[0]["credit"] = self._credit = credit
                return request
        if not (self._nacks or self._releases or self._renew_due or self._has_news(credit)):
            return None
        # Errors can be long, and a frame has a limit.
        nacks, self._nacks = self._nacks[:200], self._nacks[200:]
        frame: Frame = {"op": "settle", "credit": credit, "ack": self._acks, "nack": nacks}
        frame["release"] = self._releases
        if self._renew_due:
            frame["extend"] = [job.lease for job in self._running.values()]
        if self._acks or nacks:
            self._unconfirmed[id(frame)] = frame
        self._acks, self._releases, self._renew_due, self._credit = [], [], False, credit

        def answered(reply: Frame) -> None:
            if "error" not in reply:  # An error here means that the router is stopping.
                self._unconfirmed.pop(id(frame), None)

        return frame, answered

    def _nack(self, nack: Frame) -> None:
        self._nacks.append(nack)

    def _has_news(self, credit: int) -> bool:
        """A frame costs both sides as much as dozens of events, so a node with work in hand sends few."""
        if self._waiting and self._unconfirmed and len(self._acks) < credit // 4:
            return False
        return bool(self._acks) or credit != self._credit

    def _wanted_credit(self) -> int:
        slots = self._concurrency - len(self._overdue)
        if not self._taking or not self._handlers.declarations:
            return 0
        if self._pace is None or not slots:
            return slots
        return min(MAX_CREDIT, slots + int(min(MOST_AHEAD, WORK_AHEAD / max(self._pace, 1e-6))))

    def _start_waiting(self, now: float) -> None:
        if self._has_work(now):
            idle = len(self._workers) - len(self._running) - len(self._overdue)
            for _ in range(min(self._concurrency - len(self._workers), len(self._waiting) - idle)):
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
        self._releases += [fields["lease"] for fields, _ in self._waiting]
        self._waiting.clear()
        self._pace = None
        self._work.set()

    async def _work_through(self) -> None:
        """Handle one event after another: a task for each would cost more than all else that a node does.

        A handler that sets a context variable, or is cancelled, is its task's last: the next starts clean.
        """
        task, clock, running = asyncio.current_task(), self._loop.time, self._running
        assert task is not None
        now = paused = clock()
        stage = self._commits.stage
        while self._has_work(now):
            fields = self._waiting.popleft()[0]
            event = Event(fields, stage)
            which = event.seq, event.id
            if twin := running.get(which):  # Both were waiting.
                twin.adopt(fields)
                continue
            job = running[which] = _Job(event, fields["lease"], now, task)
            try:
                handlers = self._handlers.matching(event.type)
                if tracing.follows(event):
                    with tracing.handling(event, self._client_id):
                        for handler in handlers:
                            await self._caller.call(handler, event)
                else:  # Even an empty `with` would cost a tenth of the whole.
                    for handler in handlers:
                        await self._caller.call(handler, event)
            except PROGRAM_ENDS:
                self._give_back()
                raise
            except BaseException as error:
                if job.lease:
                    if task.cancelling():  # Not our doing. The program may be ending, so start nothing now.
                        self._give_back()
                    if not self._begins_again(job):
                        self._nacks.append(_failure(job, job.lease, error))
            else:
                if job.lease and not (
                    event._staged and (self._begins_again(job) or self._commits.submit(event._staged))
                ):
                    self._acks.append(job.lease)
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
                else:
                    self._overdue.discard(job)
                self._work.set()
            if task.cancelling() or contextvars.copy_context() != self._context:
                return
            if now - paused > LONGEST_TURN:
                await asyncio.sleep(0)
                now = paused = clock()

    def _begins_again(self, job: _Job) -> bool:
        """What a handler read and staged belongs to its own lease: under a newer one the state may have moved on."""
        if job.twin is None or job.event._staged is None:
            return False
        self._waiting.appendleft((job.twin, self._loop.time()))
        return True

    def _disown(self, job: _Job) -> None:
        del self._running[job.event.seq, job.event.id]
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
            self._nacks.append({"lease": job.lease, "error": error})
            self._disown(job)
            self._work.set()
        if self._running and now - self._renewed >= self._renew_every:
            self._renewed, self._renew_due = now, True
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
