"""Events on their way to one router: batched, pipelined, and resent after a reconnect without being stored twice."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from itertools import chain, islice

import orjson

from tardis_client.calls import EVENT_OVERHEAD, Call, outcomes
from tardis_client.channel import Request
from tardis_client.errors import InvalidEvent, Refused, TardisError, TimedOut
from tardis_client.events import Receipt
from tardis_client.protocol import (
    MAX_BATCH,
    MAX_UNANSWERED_EVENTS,
    Frame,
    Invalid,
    Shard,
    check_event,
    check_name,
    over_limit,
    text_size,
)
from tardis_client.runs import can_run, spell_out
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
        self._row: Call | None = None  # The last in the queue, while it may grow.
        self._row_end = 0
        self._unsure: deque[int] = deque(maxlen=MAX_UNSURE)
        self._events_out = self._size_out = 0
        self._max_payload = self._max_frame = self._surely_fits = 0
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    def __str__(self) -> str:
        return self._url

    @property
    def idle(self) -> bool:
        return all(future.done() for call in self._open.values() for future in call.futures)

    @property
    def load(self) -> int:
        return self._events_out + sum(call.count for call in islice(self._queue, FRAME_EVENTS))

    @property
    def is_gathering(self) -> bool:
        """Whether a call added now would share a frame."""
        return bool(self._queue)

    def calls(self) -> list[Call]:
        return list(self._open.values())

    def add(self, call: Call, *, begins_row: bool = False) -> None:
        number = self._counter.last
        call.first = number + 1
        for event in call.events:
            number += 1
            if "id" not in event:
                event["n"] = number
        self._counter.last = self._row_end = number
        if call.deadline < self._sweep_at:
            self._sweep_later(call.deadline)
        self._open[call.first] = call
        if not self._queue:
            self._work.set()
        self._queue.append(call)
        self._row = call if begins_row and call.size <= self._surely_fits else None

    def join_row(self, event: Frame, size: int, timeout: float) -> asyncio.Future[Receipt] | None:
        """None if the event, which has no id, needs a call of its own."""
        row = self._row
        if row is None or not (future := self._take_place(row, size, timeout)):
            return None
        event["n"] = self._counter.last
        row.events.append(event)
        return future

    def join_run(
        self, event_type: str, payload: str, key: str | None, timeout: float
    ) -> asyncio.Future[Receipt] | None:
        """None unless the client's last event is here, and has this type, a key if this has one, and nothing else."""
        row = self._row
        if row is None or self._row_end != self._counter.last:
            return None
        last = row.events[-1]
        if last["type"] != event_type or ("key" in last) == (key is None) or not ("more" in last or can_run(last)):
            return None
        if key is not None:
            check_name("key", key)
        size = len(payload) if payload.isascii() else text_size("payload", payload)
        if future := self._take_place(row, size + EVENT_OVERHEAD, timeout):
            last.setdefault("more", []).append(payload)
            if key is not None:
                last.setdefault("more_keys", []).append(key)
        return future

    def _take_place(self, row: Call, size: int, timeout: float) -> asyncio.Future[Receipt] | None:
        loop = self._loop
        if (
            row.timeout != timeout
            or row.deadline < loop.time() + timeout
            or size > self._surely_fits
            or row.size + size > FRAME_SIZE
        ):
            return None
        self._row_end = self._counter.last = self._counter.last + 1
        row.size += size
        row.futures.append(future := loop.create_future())
        return future

    def withdraw(self, call: Call) -> Call:
        """Gives it for another lane. There it gets new numbers, since that router may be past these.

        Events that this router may have stored keep their ids.
        """
        self._close(call)
        call.events = spell_out(call.events)
        for event in call.events:
            if (number := event.pop("n", None)) and call.sends:
                event["id"] = f"{self._counter.instance}-{number}"
                self._unsure.append(number)
        return copy(call)

    def fail_all(self, error: TardisError) -> None:
        for call in self.calls():
            self.fail(call, type(error), str(error), error.code, call.sends > 0)
        self._sweep_later(math.inf)

    def fail(self, call: Call, kind: type[TardisError], message: str, code: str, maybe_stored: bool) -> None:
        if self._close(call):
            for part in call.apart():
                self._refuse(part, kind, message, code, maybe_stored)

    def confirmation(self) -> Frame:
        return {"through": next(iter(self._open), self._counter.last + 1) - 1, "unsure": list(self._unsure)}

    def connected(self, welcome: Frame) -> None:
        self._max_payload, self._max_frame = welcome["max_payload"], welcome["max_frame"]
        self._surely_fits = min(FRAME_SIZE, self._max_payload)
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
        events = list(chain.from_iterable(call.events for call in calls))
        count, size = sum(call.count for call in calls), sum(call.size for call in calls)
        confirmation = self.confirmation()
        self._events_out += count
        self._size_out += size

        def answered(reply: Frame) -> None:
            self._events_out -= count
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
        size = count = 0
        now, queue = self._loop.time(), self._queue
        while queue and count < FRAME_EVENTS:
            call = queue[0]
            if calls and (call.atomic or calls[0].atomic or size + call.size > FRAME_SIZE):
                break
            if queue.popleft() is self._row:
                self._row = None
            if call.deadline <= now:
                self._time_out(call)
            elif call.first in self._open and call.is_forsaken:
                self._drop_forsaken(call)
            if call.first in self._open and (call.is_row or call.size <= self._surely_fits or self._fits(call)):
                call.sends += 1
                size += call.size
                count += call.count
                calls.append(call)
        return calls

    def _drop_forsaken(self, call: Call) -> None:
        parts = call.apart()
        wanted = [part for part in parts if not part.is_forsaken]
        for part in parts:
            if part.is_forsaken:
                self._refuse(part, TimedOut, "", "timeout", part.sends > 0)
        if wanted:
            call.keep(wanted)
        else:
            self._close(call)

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
        receipts = reply.get("receipts") or [reply] * sum(call.count for call in calls)
        errors = [receipt["error"] for receipt in receipts if "error" in receipt]
        if told_unsure and len(errors) < len(receipts):
            told = set(told_unsure)  # The frame was synced, and so was its list.
            self._unsure = deque((n for n in self._unsure if n not in told), MAX_UNSURE)
        if any(error["code"] == "unavailable" for error in errors):
            return  # The router is stopping, and the next connection carries them.
        each = iter(outcomes(receipts))
        for call in calls:
            own = list(islice(each, call.count))
            if not self._close(call):
                continue  # It has timed out, or left this lane.
            if not errors and not call.is_forsaken:
                call.succeed(own)
            elif call.atomic:
                self._conclude(call, own)
            else:
                for part, outcome in zip(call.apart(), own, strict=True):
                    self._conclude(part, [outcome])

    def _conclude(self, call: Call, own: list[Receipt | Frame]) -> None:
        if isinstance(error := own[0], dict):
            unsure = call.sends > 1 or error["code"] in _NOT_SURE
            if error["code"] not in _NO_ROOM or not self._divert(self, call):
                self._refuse(call, Refused, error["message"], error["code"], unsure)
        elif call.is_forsaken:
            self._refuse(call, TimedOut, "", "timeout", True)
        else:
            call.succeed(own)

    def _refuse(self, call: Call, kind: type[TardisError], message: str, code: str, maybe_stored: bool) -> None:
        """Of one caller."""
        ids = [event.get("id") or f"{self._counter.instance}-{event['n']}" for event in call.events]
        if maybe_stored:
            self._unsure.extend(event["n"] for event in call.events if "n" in event)
            self.unanswered[ids[0]] = None
            if len(self.unanswered) > MAX_UNSURE:
                self.unanswered = dict.fromkeys(list(self.unanswered)[MAX_UNSURE // 10 :])
        if not call.is_forsaken:
            error = kind(message, code, ids[0], maybe_stored)
            error.event_ids = ids
            call.futures[0].set_exception(error)

    def _close(self, call: Call) -> bool:
        """Returns whether it was open."""
        if call is self._row:
            self._row = None
        was_open = self._open.pop(call.first, None) is not None
        while self._queue and self._queue[0].first not in self._open:
            self._queue.popleft()
        return was_open

    def _time_out(self, call: Call) -> None:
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
