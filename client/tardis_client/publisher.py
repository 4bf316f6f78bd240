"""Events on their way out: batched, pipelined, and sent again after a reconnect without being stored twice."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from typing import Any

import orjson

from tardis_client.channel import Request
from tardis_client.errors import ClientClosed, InvalidEvent, Refused, TardisError, TimedOut
from tardis_client.events import Receipt
from tardis_client.protocol import MAX_BATCH, MAX_UNANSWERED_EVENTS, Frame, Invalid, check_event, over_limit

FRAME_EVENTS = 1000
FRAME_SIZE = 512 * 1024
WINDOW_EVENTS = MAX_UNANSWERED_EVENTS - MAX_BATCH
WINDOW_SIZE = 4 * 1024 * 1024
"""No more is sent while this much is unanswered. Callers wait; acks and heartbeats do not."""
EVENT_OVERHEAD = 512
MAX_UNSURE = 100_000
SWEEP_GAP = 0.02

_NOT_SURE = ("outcome_unknown", "internal")


class _Call:
    """One `publish` or `publish_many`."""

    __slots__ = ("atomic", "deadline", "events", "first", "future", "sends", "size", "timeout")

    def __init__(
        self,
        first: int,
        events: list[Frame],
        size: int,
        atomic: bool,
        future: asyncio.Future[Any],
        timeout: float,
        deadline: float,
    ) -> None:
        self.first = first
        self.events = events
        self.size = size
        self.atomic = atomic
        self.future = future
        self.sends = 0
        self.timeout = timeout
        self.deadline = deadline


class Publisher:
    """Calls go out in the order made, on every connection. Each event has a number, by which the router
    knows a resend, and keeps its receipt until told that the answer was seen.
    """

    def __init__(self, instance: str, work: asyncio.Event, trouble: Callable[[], str | None]) -> None:
        self.accepting = True
        """False once the client is closing: a task that goes on publishing must not hold that up."""
        self._instance = instance
        self._work = work
        self._trouble = trouble
        self._loop = asyncio.get_running_loop()
        self._counter = 0
        self._open: dict[int, _Call] = {}  # by first number, in order
        self._queue: deque[_Call] = deque()
        self._unsure: deque[int] = deque(maxlen=MAX_UNSURE)
        self._events_out = self._size_out = 0
        self._max_payload = self._max_frame = 0
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    @property
    def idle(self) -> bool:
        return all(call.future.done() for call in self._open.values())

    def submit(self, events: list[Frame], timeout: float, *, atomic: bool) -> asyncio.Future[Any]:
        """The future gives a receipt, or with `atomic` a list of them."""
        if not self.accepting:
            raise ClientClosed("the client is closing", "closed")
        size, counter = 0, self._counter
        for event in events:
            size += check_event(event) + EVENT_OVERHEAD
            counter += 1
            if "id" not in event:
                event["n"] = counter
        call = _Call(
            self._counter + 1, events, size, atomic, self._loop.create_future(), timeout, self._loop.time() + timeout
        )
        self._counter = counter
        if call.deadline < self._sweep_at:
            self._sweep_later(call.deadline)
        self._open[call.first] = call
        if not self._queue:
            self._work.set()
        self._queue.append(call)
        return call.future

    def fail_all(self, error: TardisError) -> None:
        for call in list(self._open.values()):
            self._fail(call, type(error), str(error), error.code, call.sends > 0)
        self._queue.clear()
        self._sweep_later(math.inf)

    def confirmation(self) -> Frame:
        return {"through": next(iter(self._open), self._counter + 1) - 1, "unsure": list(self._unsure)}

    def connected(self, welcome: Frame) -> None:
        self._max_payload, self._max_frame = welcome["max_payload"], welcome["max_frame"]

    def disconnected(self) -> None:
        self._queue = deque(self._open.values())
        self._events_out = self._size_out = 0

    def next_request(self) -> Request | None:
        if not self._queue or self._events_out >= WINDOW_EVENTS or self._size_out >= WINDOW_SIZE:
            return None
        calls = self._gather()
        if not calls:
            return None
        events = [event for call in calls for event in call.events]
        size, confirmation = sum(call.size for call in calls), self.confirmation()
        self._events_out += len(events)
        self._size_out += size

        def answered(reply: Frame) -> None:
            self._events_out -= len(events)
            self._size_out -= size
            self._answer(calls, reply, confirmation["unsure"])

        return {
            "op": "publish",
            "events": events,
            "atomic": calls[0].atomic,
            "confirm": confirmation,
        }, answered

    def _gather(self) -> list[_Call]:
        """The calls for one frame. An all-or-nothing call has a frame to itself."""
        calls: list[_Call] = []
        size, now, queue = 0, self._loop.time(), self._queue
        surely_fits = min(FRAME_SIZE, self._max_payload)
        while queue and len(calls) < FRAME_EVENTS:
            call = queue[0]
            if calls and (call.atomic or calls[0].atomic or size + call.size > FRAME_SIZE):
                break
            queue.popleft()
            if call.future.done() or call.deadline <= now:
                self._time_out(call)
            elif call.size <= surely_fits or self._fits(call):
                call.sends += 1
                size += call.size
                calls.append(call)
        return calls

    def _fits(self, call: _Call) -> bool:
        """The router would end the connection over a frame that is too large, and a resend would do it again."""
        try:
            for event in call.events:
                check_event(event, self._max_payload)
            room = self._max_frame - 16 * len(self._unsure) - 1024
            if call.size * 6 > room and (size := len(orjson.dumps(call.events))) > room:
                raise over_limit("the batch", size, room)
        except Invalid as error:
            self._fail(call, InvalidEvent, str(error), error.code, call.sends > 0)
            return False
        return True

    def _answer(self, calls: list[_Call], reply: Frame, told_unsure: list[int]) -> None:
        receipts = reply.get("receipts") or [reply] * len(calls)
        if told_unsure and any("seq" in receipt for receipt in receipts):
            told = set(told_unsure)  # The frame was synced, and so was its list.
            self._unsure = deque((n for n in self._unsure if n not in told), MAX_UNSURE)
        for call, receipt in zip(calls, receipts, strict=False):
            if error := receipt.get("error"):
                unsure = call.sends > 1 or error["code"] in _NOT_SURE
                if error["code"] == "unavailable" and call.first in self._open:
                    continue  # The router is stopping. The next connection carries it.
                self._fail(call, Refused, error["message"], error["code"], unsure)
            elif call.future.done():
                self._time_out(call)
            else:
                del self._open[call.first]
                call.future.set_result(list(map(_receipt, receipts)) if call.atomic else _receipt(receipt))

    def _fail(self, call: _Call, kind: type[TardisError], message: str, code: str, maybe_stored: bool) -> None:
        if self._open.pop(call.first, None) is None:
            return
        if maybe_stored:
            self._unsure.extend(event["n"] for event in call.events if "n" in event)
        if not call.future.done():
            ids = [event.get("id") or f"{self._instance}-{event['n']}" for event in call.events]
            error = kind(message, code, ids[0], maybe_stored)
            error.event_ids = ids
            call.future.set_exception(error)

    def _time_out(self, call: _Call) -> None:
        """Also ends a call whose caller was cancelled."""
        cause = self._trouble() or "the router did not answer"
        self._fail(call, TimedOut, f"gave up after {call.timeout:g} s: {cause}", "timeout", call.sends > 0)

    def _sweep_later(self, when: float) -> None:
        """One timer serves every call: one for each would cost more than the rest of a publish."""
        if self._sweep:
            self._sweep.cancel()
        self._sweep_at = when
        self._sweep = self._loop.call_at(when, self._sweep_now) if when < math.inf else None

    def _sweep_now(self) -> None:
        now = self._loop.time()
        for call in [call for call in self._open.values() if call.deadline <= now]:
            self._time_out(call)
        while self._queue and self._queue[0].first not in self._open:
            self._queue.popleft()
        soonest = min((call.deadline for call in self._open.values()), default=math.inf)
        self._sweep_later(max(soonest, now + SWEEP_GAP))


def _receipt(fields: Frame) -> Receipt:
    """A third of the cost of calling the class."""
    return tuple.__new__(Receipt, (fields["id"], fields["seq"], fields["duplicate"], fields["subscribers"]))
