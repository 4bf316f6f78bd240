"""Events on their way to one router: batched, pipelined, and resent after a reconnect without being stored twice."""

import asyncio
import math
from collections import deque
from collections.abc import Callable
from copy import copy
from itertools import chain, islice

import orjson

from tardis_client._connection.channel import Request
from tardis_client._connection.shards import number_in
from tardis_client._publish.pending import FRAME_SIZE, EventCounter, PendingCancel, PendingPublish, ids_of, outcomes
from tardis_client.errors import InvalidEvent, Refused, TardisError, TimedOut
from tardis_client.events import Receipt
from tardis_client.protocol import MAX_BATCH, MAX_UNANSWERED_EVENTS, Frame, Invalid, Shard, over_limit
from tardis_client.protocol.events import EventRow
from tardis_client.protocol.series import to_series

FRAME_EVENTS = 1000
WINDOW_EVENTS = MAX_UNANSWERED_EVENTS - MAX_BATCH
WINDOW_SIZE = 4 * 1024 * 1024
"""No more is sent while this much is unanswered. Callers wait; acks and heartbeats do not."""
CONFIRM_EVERY = 64
"""Receipts are confirmed when there are so many, since each confirmation is a record in the router's journal."""
MAX_UNSURE = 100_000
SWEEP_GAP = 0.02
QUICK_ANSWER = 0.01
"""A router that takes longer is waiting for its disk, and gains nothing from smaller frames."""

_NOT_SURE = ("outcome_unknown", "internal")
_NO_ROOM = ("storage_full", "storage_failed")


class PublishQueue:
    """Sends publishes to one router, in the order added, and again after a reconnect until they are answered.

    Each event has a number, by which the router knows a resend and its place in the order. The router keeps each
    receipt until it is told that the answer was seen.
    """

    def __init__(
        self,
        url: str,
        counter: EventCounter,
        work: asyncio.Event,
        trouble: Callable[[], str | None],
        divert: Callable[["PublishQueue", PendingPublish], bool],
    ) -> None:
        self.up = self.was_up = self.overdue = False
        self.number: Shard | None = None
        self.unanswered: dict[str, None] = {}
        """The first id of each recent publish that failed, and that this router may have stored."""
        self._url = url
        self._counter = counter
        self._work = work
        self._trouble = trouble
        self._divert = divert
        self._loop = asyncio.get_running_loop()
        self._open: dict[int, PendingPublish] = {}  # by first number, in order
        self._queue: deque[PendingPublish] = deque()
        self._group: PendingPublish | None = None  # The last in the queue, while it may grow.
        self._is_group_pinned = False
        self._was_quick = False
        self._unsure: deque[int] = deque(maxlen=MAX_UNSURE)
        self._events_out = self._size_out = self._confirmed = 0
        self._max_payload = self._max_frame = 0
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    def __str__(self) -> str:
        return self._url

    @property
    def idle(self) -> bool:
        return all(future.done() for pending in self._open.values() for future in pending.futures)

    @property
    def load(self) -> int:
        return self._events_out + sum(len(pending.rows) for pending in islice(self._queue, FRAME_EVENTS))

    @property
    def is_gathering(self) -> bool:
        """Whether a publish added now would share a frame."""
        return bool(self._queue)

    def open_publishes(self) -> list[PendingPublish]:
        return list(self._open.values())

    def add(self, pending: PendingPublish, *, begins_group: bool = False, pinned: bool = False) -> None:
        pending.number(self._counter)
        if pending.deadline < self._sweep_at:
            self._sweep_later(pending.deadline)
        self._open[pending.first] = pending
        if not self._queue:
            self._work.set()
        self._queue.append(pending)
        self._group = pending if begins_group else None
        self._is_group_pinned = pinned

    def join_group(self, row: EventRow, timeout: float, pinned: bool) -> asyncio.Future[Receipt] | None:
        """Add an event to the group at the end of the queue. Returns None if it cannot go there.

        A group stays together, so either all of its events are `pinned` to this router, or all could go to another.
        """
        group = self._group
        return group.join(row, self._counter, timeout) if group and pinned is self._is_group_pinned else None

    def withdraw(self, pending: PendingPublish) -> PendingPublish:
        """Take a publish out, for another queue. It gets new counters there, since that router may be past these."""
        self._close(pending)
        if pending.sends:
            self._unsure.extend(pending.counters_without_id())
            pending.keep_ids(self._counter.instance)
        return copy(pending)

    def set_answering(self, answering: bool, *, overdue: bool = False) -> None:
        """Note whether the router answers. Once it is `overdue`, what need not wait for it goes to another."""
        self.up, self.overdue = answering, overdue

    def fail_all(self, error: TardisError) -> None:
        for pending in self.open_publishes():
            self.fail(pending, type(error), str(error), error.code, pending.sends > 0)
        self._sweep_later(math.inf)

    def fail(
        self, pending: PendingPublish, kind: type[TardisError], message: str, code: str, maybe_stored: bool
    ) -> None:
        if self._close(pending):
            for part in pending.apart():
                self._refuse(part, kind, message, code, maybe_stored)

    def confirmation(self) -> Frame:
        """Tells the router which receipts it may forget, and which were never seen."""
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
        publishes = self._gather()
        if not publishes:
            return None
        rows = list(chain.from_iterable(pending.rows for pending in publishes))
        counters = list(chain.from_iterable(pending.counters for pending in publishes))
        size, confirmation = sum(pending.size for pending in publishes), self.confirmation()
        sent, first = self._loop.time(), publishes[0]
        self._events_out += len(rows)
        self._size_out += size

        def answered(reply: Frame) -> None:
            self._was_quick = self._loop.time() - sent < QUICK_ANSWER
            self._events_out -= len(rows)
            self._size_out -= size
            receipts, ids = reply.get("receipts") or [reply] * len(rows), ids_of(rows, counters, self._counter.instance)
            errors = [receipt["error"] for receipt in receipts if "error" in receipt]
            if confirmation["unsure"] and len(errors) < len(receipts):
                told = set(confirmation["unsure"])  # The frame was synced, and so was its list.
                self._unsure = deque((n for n in self._unsure if n not in told), MAX_UNSURE)
            # If the router is stopping, the next connection carries them.
            if not any(error["code"] == "unavailable" for error in errors):
                results = [reply["cancelled"]] if "cancelled" in reply else outcomes(receipts, rows, ids)
                self._answer(publishes, results, has_errors=bool(errors))

        if isinstance(first, PendingCancel):
            frame = first.request()
        else:
            frame = {"op": "publish", "events": [to_series(rows, counters)], "atomic": first.atomic}
        if confirmation["unsure"] or confirmation["through"] >= self._confirmed + CONFIRM_EVERY:
            frame["confirm"], self._confirmed = confirmation, confirmation["through"]
        return frame, answered

    def _gather(self) -> list[PendingPublish]:
        """Take the publishes for one frame. A `publish_many` or a cancel has a frame to itself."""
        publishes: list[PendingPublish] = []
        size = count = 0
        # With two frames under way, callers fill one while the router stores the other. Each has a sync of its own.
        most = min(FRAME_EVENTS, (self.load + 1) // 2) if self._was_quick and not self._events_out else FRAME_EVENTS
        while self._queue and count < most:
            pending = self._queue.popleft()
            if pending is self._group:
                self._group = None
            if pending.first not in self._open or not self._is_sendable(pending):
                continue
            if publishes and (pending.atomic or publishes[0].atomic or size + pending.size > FRAME_SIZE):
                self._queue.appendleft(pending)
                break
            pending.count_send()
            size += pending.size
            count += len(pending.rows)
            publishes.append(pending)
        return publishes

    def _is_sendable(self, pending: PendingPublish) -> bool:
        """Whether it can go as it is. If not it fails here, or if it is a group, is queued again in its parts."""
        if pending.deadline <= self._loop.time():
            self._time_out(pending)
            return False
        try:
            if not pending.is_abandoned:
                self._check(pending)
                return True
            failure: tuple[type[TardisError], str, str] = TimedOut, "", "timeout"
        except Invalid as error:
            failure = InvalidEvent, str(error), error.code
        if pending.is_group:
            parts = pending.apart()
            self._open = dict(sorted((self._open | {part.first: part for part in parts}).items()))
            self._queue.extendleft(reversed(parts))
        else:
            self.fail(pending, *failure, pending.sends > 0)
        return False

    def _check(self, pending: PendingPublish) -> None:
        """Raise `Invalid` unless the events are right, and within this router's limits.

        It would end the connection over a frame that is too large, and a resend would do it again.
        """
        pending.check(self._max_payload)
        room = self._max_frame - 16 * len(self._unsure) - 1024
        if pending.size * 6 > room and (size := len(orjson.dumps(to_series(pending.rows, pending.counters)))) > room:
            raise over_limit("the batch", size, room)

    def _answer(self, publishes: list[PendingPublish], results: list[Receipt | Frame], *, has_errors: bool) -> None:
        each = iter(results)
        for pending in publishes:
            own = list(islice(each, len(pending.rows)))
            if not self._close(pending):
                continue  # It has timed out, or left this queue.
            if not has_errors and not pending.is_abandoned:
                pending.succeed(own)
            elif pending.atomic:
                self._conclude(pending, own)
            else:
                for part, outcome in zip(pending.apart(), own, strict=True):
                    self._conclude(part, [outcome])

    def _conclude(self, pending: PendingPublish, own: list[Receipt | Frame]) -> None:
        if isinstance(error := own[0], dict):
            unsure = pending.sends > 1 or error["code"] in _NOT_SURE
            if error["code"] not in _NO_ROOM or not self._divert(self, pending):
                self._refuse(pending, Refused, error["message"], error["code"], unsure)
        elif pending.is_abandoned:
            self._refuse(pending, TimedOut, "", "timeout", True)
        else:
            pending.succeed(own)

    def _refuse(
        self, pending: PendingPublish, kind: type[TardisError], message: str, code: str, maybe_stored: bool
    ) -> None:
        """Fail one caller's publish, and remember its ids if the router may have stored it."""
        ids = pending.ids(self._counter.instance)
        if maybe_stored and ids:
            self._unsure.extend(pending.counters_without_id())
            self.unanswered[ids[0]] = None
            if len(self.unanswered) > MAX_UNSURE:
                self.unanswered = dict.fromkeys(list(self.unanswered)[MAX_UNSURE // 10 :])
        if not pending.is_abandoned:
            error = kind(message, code, next(iter(ids), None), maybe_stored)
            error.event_ids = ids
            pending.futures[0].set_exception(error)

    def _close(self, pending: PendingPublish) -> bool:
        """Stop tracking a publish. Returns whether it was still open."""
        if pending is self._group:
            self._group = None
        was_open = self._open.pop(pending.first, None) is not None
        while self._queue and self._queue[0].first not in self._open:
            self._queue.popleft()
        return was_open

    def _time_out(self, pending: PendingPublish) -> None:
        cause = self._trouble() or "the router did not answer"
        self.fail(pending, TimedOut, f"gave up after {pending.timeout:g} s: {cause}", "timeout", pending.sends > 0)

    def _sweep_later(self, when: float) -> None:
        """Set the one timer for all timeouts. One for each would cost more than the rest of a publish."""
        if self._sweep:
            self._sweep.cancel()
        self._sweep_at = when
        self._sweep = self._loop.call_at(when, self._sweep_now) if when < math.inf else None

    def _sweep_now(self) -> None:
        now = self._loop.time()
        for pending in [pending for pending in self._open.values() if pending.deadline <= now]:
            self._time_out(pending)
        soonest = min((pending.deadline for pending in self._open.values()), default=math.inf)
        self._sweep_later(max(soonest, now + SWEEP_GAP))
