"""Leased events on this node: running their handlers, asking for the right number, and reporting back."""

import asyncio
import contextvars
import logging
import traceback
from collections import deque

from tardis_client import tracing
from tardis_client.channel import Request
from tardis_client.errors import Reject, Retry
from tardis_client.events import Event
from tardis_client.handlers import IN_HANDLER, PROGRAM_ENDS, Caller, Handlers
from tardis_client.protocol import MAX_CREDIT, Frame, shorten_error

log = logging.getLogger("tardis_client")

WORK_AHEAD = 0.1
"""Beyond its free slots, a node asks for as many events as it gets through in this many seconds."""
MOST_AHEAD = 2048
LONGEST_UNSTARTED = 0.5


class _Job:
    __slots__ = ("began", "event", "lease", "task")

    task: asyncio.Task[None]

    def __init__(self, event: Event, lease: str, began: float) -> None:
        self.event = event
        self.lease: str | None = lease  # None once the event has been reported on
        self.began = began


class Consumer:
    """Each lease is waiting, running, or reported on. A report is kept until the router has stored it."""

    def __init__(
        self, client_id: str, handlers: Handlers, caller: Caller, concurrency: int, work: asyncio.Event
    ) -> None:
        self._client_id = client_id
        self._handlers = handlers
        self._caller = caller
        self._concurrency = concurrency
        self._work = work
        self._loop = asyncio.get_running_loop()
        # A job is often started from the task of the last one, whose variables it must not inherit.
        self._context = contextvars.Context()
        self._context.run(IN_HANDLER.set, handlers)
        self._waiting: deque[tuple[Frame, float]] = deque()
        self._running: dict[tuple[int, str], _Job] = {}
        self._overdue: set[_Job] = set()
        self._acks: list[str] = []
        self._nacks: list[Frame] = []
        self._releases: list[str] = []
        self._unconfirmed: dict[int, Frame] = {}
        self._handler_time: float | None = None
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
        return bool(self._acks or self._nacks or self._unconfirmed)

    def holding(self) -> list[str]:
        """What a new connection claims. The router takes the rest back as never started."""
        running = [job.lease for job in self._running.values() if job.lease]
        return running + self._acks + [nack["lease"] for nack in self._nacks]

    def receive(self, events: list[Frame]) -> None:
        now = self._loop.time()
        for fields in events:
            # A node that was cut off for too long may be handed an event that it is still running.
            if job := self._running.get((fields["seq"], fields["id"])):
                job.lease = fields["lease"]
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

    def disconnected(self) -> None:
        for frame in self._unconfirmed.values():
            self._acks += frame["ack"]
            self._nacks += frame["nack"]
        self._unconfirmed.clear()
        self._waiting.clear()
        self._releases.clear()
        self._credit = 0

    def next_request(self) -> Request | None:
        credit = self._wanted_credit()
        if not (self._acks or self._nacks or self._releases or self._renew_due or credit != self._credit):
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

    def _wanted_credit(self) -> int:
        slots = self._concurrency - len(self._overdue)
        if not self._taking or not self._handlers.declarations:
            return 0
        if self._handler_time is None:
            return slots
        return min(MAX_CREDIT, slots + int(min(MOST_AHEAD, slots * WORK_AHEAD / max(self._handler_time, 1e-6))))

    def _start_waiting(self, now: float) -> None:
        waiting = self._waiting
        if waiting and (not self._taking or now - waiting[0][1] > self._longest_unstarted):
            self._give_back()
        while waiting and len(self._running) + len(self._overdue) < self._concurrency:
            fields = waiting.popleft()[0]
            event = Event(fields)
            if twin := self._running.get((event.seq, event.id)):  # Both were waiting.
                twin.lease = fields["lease"]
                continue
            job = self._running[event.seq, event.id] = _Job(event, fields["lease"], now)
            job.task = self._loop.create_task(self._run(job), context=self._context.copy())

    def _give_back(self) -> None:
        self._releases += [fields["lease"] for fields, _ in self._waiting]
        self._waiting.clear()
        self._handler_time = None
        self._work.set()

    async def _run(self, job: _Job) -> None:
        try:
            handlers = self._handlers.matching(job.event.type)
            if tracing.follows(job.event):
                with tracing.handling(job.event, self._client_id):
                    for handler in handlers:
                        await self._caller.call(handler, job.event)
            else:  # Even an empty `with` would cost a twentieth of the whole.
                for handler in handlers:
                    await self._caller.call(handler, job.event)
        except PROGRAM_ENDS:
            self._give_back()
            raise
        except BaseException as error:
            if job.lease:
                if job.task.cancelling():  # Not our doing. The program may be ending, so start nothing now.
                    self._give_back()
                self._nacks.append(_failure(job, job.lease, error))
        else:
            if job.lease:
                self._acks.append(job.lease)
        finally:
            self._finish(job)

    def _finish(self, job: _Job) -> None:
        now = self._loop.time()
        if job.lease:
            del self._running[job.event.seq, job.event.id]
        else:
            self._overdue.discard(job)
        taken, usual = now - job.began, self._handler_time
        self._handler_time = taken if usual is None else usual + (taken - usual) / 8
        self._work.set()
        self._start_waiting(now)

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
