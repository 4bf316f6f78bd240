"""Events on their way to one router: batched, pipelined, and resent after a reconnect without being stored twice."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from typing import Any

import orjson

from tardis_client.channel import Request
from tardis_client.errors import InvalidEvent, Refused, TardisError, TimedOut
from tardis_client.events import Receipt
from tardis_client.protocol import MAX_BATCH, MAX_UNANSWERED_EVENTS, Frame, Invalid, Shard, check_event, over_limit
from tardis_client.shards import number_in

FRAME_EVENTS = 1000
FRAME_SIZE = 512 * 1024
WINDOW_EVENTS = MAX_UNANSWERED_EVENTS - MAX_BATCH
WINDOW_SIZE = 4 * 1024 * 1024
"""No more is sent while this much is unanswered. Callers wait; acks and heartbeats do not."""
MAX_UNSURE = 100_000
SWEEP_GAP = 0.02

_NOT_SURE = ("outcome_unknown", "internal")
_NO_ROOM = ("storage_full", "storage_failed")


@dataclass(slots=True)
class Counter:
    """One for all lanes, so that no two events get the same id. Each router sees some of its numbers, rising."""

    instance: str
    last: int = 0


class Call:
    """One `publish` or `publish_many`."""

    __slots__ = ("atomic", "deadline", "events", "first", "future", "sends", "size", "timeout")

    first: int

    def __init__(
        self, events: list[Frame], size: int, atomic: bool, future: asyncio.Future[Any], timeout: float, deadline: float
    ) -> None:
        self.events = events
        self.size = size
        self.atomic = atomic
        self.future = future
        self.sends = 0
        self.timeout = timeout
        self.deadline = deadline


class Lane:
    """Calls go out in the order added, on every connection. Each event has a number, by which the router
    knows a resend, and keeps its receipt until told that the answer was seen.
    """

    def __init__(
        self,
        url: str,
        counter: Counter,
        work: asyncio.Event,
        trouble: Callable[[], str | None],
        divert: Callable[["Lane", Call], bool],
    ) -> None:
        self.up = self.was_up = self.overdue = False
        self.number: Shard | None = None
        self.unanswered: dict[str, None] = {}
        """The first id of each recent call that failed, and that this router may have stored."""
        self._url = url
        self._counter = counter
        self._work = work
        self._trouble = trouble
        self._divert = divert
        self._loop = asyncio.get_running_loop()
        self._open: dict[int, Call] = {}  # by first number, in order
        self._queue: deque[Call] = deque()
        self._unsure: deque[int] = deque(maxlen=MAX_UNSURE)
        self._events_out = self._size_out = 0
        self._max_payload = self._max_frame = 0
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    def __str__(self) -> str:
        return self._url

    @property
    def idle(self) -> bool:
        return all(call.future.done() for call in self._open.values())

    @property
    def load(self) -> int:
        return len(self._open)

    @property
    def is_gathering(self) -> bool:
        """Whether a call added now would share a frame."""
        return bool(self._queue)

    def calls(self) -> list[Call]:
        return list(self._open.values())

    def add(self, call: Call) -> None:
        number = self._counter.last
        call.first = number + 1
        for event in call.events:
            number += 1
            if "id" not in event:
                event["n"] = number
        self._counter.last = number
        if call.deadline < self._sweep_at:
            self._sweep_later(call.deadline)
        self._open[call.first] = call
        if not self._queue:
            self._work.set()
        self._queue.append(call)

    def withdraw(self, call: Call) -> Call:
        """Gives it for another lane. There it gets new numbers, since that router may be past these.

        Events that this router may have stored keep their ids.
        """
        del self._open[call.first]
        for event in call.events:
            if (number := event.pop("n", None)) and call.sends:
                event["id"] = f"{self._counter.instance}-{number}"
                self._unsure.append(number)
        self._trim()
        return copy(call)

    def fail_all(self, error: TardisError) -> None:
        for call in self.calls():
            self.fail(call, type(error), str(error), error.code, call.sends > 0)
        self._sweep_later(math.inf)

    def fail(self, call: Call, kind: type[TardisError], message: str, code: str, maybe_stored: bool) -> None:
        if self._open.pop(call.first, None) is None:
            return
        self._trim()
        ids = [event.get("id") or f"{self._counter.instance}-{event['n']}" for event in call.events]
        if maybe_stored:
            self._unsure.extend(event["n"] for event in call.events if "n" in event)
            self.unanswered[ids[0]] = None
            if len(self.unanswered) > MAX_UNSURE:
                self.unanswered = dict.fromkeys(list(self.unanswered)[MAX_UNSURE // 10 :])
        if not call.future.done():
            error = kind(message, code, ids[0], maybe_stored)
            error.event_ids = ids
            call.future.set_exception(error)

    def confirmation(self) -> Frame:
        return {"through": next(iter(self._open), self._counter.last + 1) - 1, "unsure": list(self._unsure)}

    def connected(self, welcome: Frame) -> None:
        self._max_payload, self._max_frame = welcome["max_payload"], welcome["max_frame"]
        self.number, self.was_up = number_in(welcome), True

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

    def _gather(self) -> list[Call]:
        """The calls for one frame. An all-or-nothing call has a frame to itself."""
        calls: list[Call] = []
        size, now, queue = 0, self._loop.time(), self._queue
        surely_fits = min(FRAME_SIZE, self._max_payload)
        while queue and len(calls) < FRAME_EVENTS:
            call = queue[0]
            if calls and (call.atomic or calls[0].atomic or size + call.size > FRAME_SIZE):
                break
            queue.popleft()
            if call.future.done() or call.deadline <= now:
                self._time_out(call)
            elif call.first in self._open and (call.size <= surely_fits or self._fits(call)):
                call.sends += 1
                size += call.size
                calls.append(call)
        return calls

    def _fits(self, call: Call) -> bool:
        """The router would end the connection over a frame that is too large, and a resend would do it again."""
        try:
            for event in call.events:
                check_event(event, self._max_payload)
            room = self._max_frame - 16 * len(self._unsure) - 1024
            if call.size * 6 > room and (size := len(orjson.dumps(call.events))) > room:
                raise over_limit("the batch", size, room)
        except Invalid as error:
            self.fail(call, InvalidEvent, str(error), error.code, call.sends > 0)
            return False
        return True

    def _answer(self, calls: list[Call], reply: Frame, told_unsure: list[int]) -> None:
        receipts = reply.get("receipts") or [reply] * len(calls)
        if told_unsure and any("seq" in receipt for receipt in receipts):
            told = set(told_unsure)  # The frame was synced, and so was its list.
            self._unsure = deque((n for n in self._unsure if n not in told), MAX_UNSURE)
        for call, receipt in zip(calls, receipts, strict=False):
            if error := receipt.get("error"):
                unsure = call.sends > 1 or error["code"] in _NOT_SURE
                if error["code"] == "unavailable" or call.first not in self._open:
                    continue  # The router is stopping, and the next connection carries it; or it has left this lane.
                if error["code"] not in _NO_ROOM or not self._divert(self, call):
                    self.fail(call, Refused, error["message"], error["code"], unsure)
            elif call.future.done():
                self._time_out(call)
            elif self._open.pop(call.first, None):
                call.future.set_result(list(map(_receipt, receipts)) if call.atomic else _receipt(receipt))

    def _trim(self) -> None:
        while self._queue and self._queue[0].first not in self._open:
            self._queue.popleft()

    def _time_out(self, call: Call) -> None:
        """Also ends a call whose caller was cancelled."""
        cause = self._trouble() or "the router did not answer"
        self.fail(call, TimedOut, f"gave up after {call.timeout:g} s: {cause}", "timeout", call.sends > 0)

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
        soonest = min((call.deadline for call in self._open.values()), default=math.inf)
        self._sweep_later(max(soonest, now + SWEEP_GAP))


def _receipt(fields: Frame) -> Receipt:
    """A third of the cost of calling the class."""
    return tuple.__new__(Receipt, (fields["id"], fields["seq"], fields["duplicate"], fields["subscribers"]))
