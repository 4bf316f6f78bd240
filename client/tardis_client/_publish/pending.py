"""Publishes that wait for their receipts."""

import asyncio
from collections.abc import Sequence
from functools import partial
from itertools import count, repeat
from typing import Any

from tardis_client.events import Receipt
from tardis_client.protocol import Frame, pin_of
from tardis_client.protocol.events import EventRow, check_columns

EVENT_OVERHEAD = 512
FRAME_SIZE = 512 * 1024
GROUP_EVENTS = 128

_new_receipt = partial(tuple.__new__, Receipt)  # A third of the cost of calling the class.


class EventCounter:
    """Numbers a node's events. All its queues share one, so that no two events get the same id."""

    __slots__ = ("instance", "last")

    def __init__(self, instance: str) -> None:
        self.instance = instance
        self.last = 0

    def take(self) -> int:
        self.last += 1
        return self.last


class PendingPublish:
    """Events that wait for their receipts, and the futures of those who published them.

    It is either one `publish_many`, with one future, or a group of consecutive `publish` calls, with an event and a
    future for each. A group is sent, answered and timed as one, which is most of what makes a publish cheap.
    """

    __slots__ = ("_loop", "atomic", "counters", "deadline", "first", "futures", "rows", "sends", "size", "timeout")

    first: int
    """The counter that its first event was given."""
    counters: list[int]

    def __init__(
        self,
        rows: list[EventRow],
        atomic: bool,
        future: asyncio.Future[Any],
        timeout: float,
        deadline: float,
    ) -> None:
        self.rows = rows
        self.size = len(rows[0][1]) + EVENT_OVERHEAD
        self.atomic = atomic
        self.futures = [future]
        self.sends = 0
        self.timeout = timeout
        self.deadline = deadline
        self._loop = future.get_loop()

    @property
    def is_group(self) -> bool:
        return len(self.futures) > 1

    @property
    def is_abandoned(self) -> bool:
        """Whether a caller has stopped waiting."""
        return any(map(asyncio.Future.done, self.futures))

    def pins(self, instance: str) -> list[str]:
        """The keys, timers and ids that tie its events to a shard."""
        return [pin for row in self.rows if (pin := pin_of(row[3] or row[7], row[2], instance))]

    def ids(self, instance: str) -> list[str]:
        return ids_of(self.rows, self.counters, instance)

    def counters_without_id(self) -> list[int]:
        """The counters of the events whose ids the library makes up."""
        return [counter for row, counter in zip(self.rows, self.counters, strict=True) if row[2] is None]

    def number(self, counter: EventCounter) -> None:
        self.counters = [counter.take() for _ in self.rows]
        self.first = self.counters[0]

    def keep_ids(self, instance: str) -> None:
        """Give each event the id that its counter stands for, which it then keeps under a new counter."""
        ids = self.ids(instance)
        self.rows = [(*row[:2], event_id, *row[3:]) for row, event_id in zip(self.rows, ids, strict=True)]

    def count_send(self) -> None:
        self.sends += 1

    def discount_send(self) -> None:
        """Forget the last send, of which the router is known to have stored nothing."""
        self.sends -= 1

    def join(self, row: EventRow, counter: EventCounter, timeout: float) -> asyncio.Future[Receipt] | None:
        """Take in one more `publish`. Returns None if it would time out too early here, or the group is full."""
        size = self.size + len(row[1]) + EVENT_OVERHEAD
        if self.timeout != timeout or self.deadline < self._loop.time() + timeout or size > FRAME_SIZE:
            return None
        if len(self.rows) == GROUP_EVENTS:
            return None
        self.rows.append(row)
        self.counters.append(counter.take())
        self.size = size
        self.futures.append(future := self._loop.create_future())
        return future

    def check(self, max_payload: int | None = None) -> None:
        """Raise `Invalid` for a bad event. Otherwise `size` is exact from here on, where it was a guess."""
        sizes = check_columns(list(zip(*self.rows, strict=True)), max_payload)
        self.size = sum(sizes) + EVENT_OVERHEAD * len(sizes)

    def apart(self) -> list["PendingPublish"]:
        """One pending publish for each caller, for when their outcomes differ."""
        if not self.is_group:
            return [self]
        parts = []
        for row, counter, future in zip(self.rows, self.counters, self.futures, strict=True):
            parts.append(part := PendingPublish([row], False, future, self.timeout, self.deadline))
            part.first, part.counters, part.sends = counter, [counter], self.sends
        return parts

    def succeed(self, receipts: Sequence[object]) -> None:
        for future, result in zip(self.futures, [receipts] if self.atomic else receipts, strict=True):
            future.set_result(result)


class PendingCancel(PendingPublish):
    """The cancel of a timer at one router. It is numbered and sent among the publishes, and so keeps their order."""

    __slots__ = ("position",)

    def __init__(self, name: str, key: str | None, position: int | None, timeout: float) -> None:
        """`position` is that of its router in the list, or None for the shard of its key."""
        loop, row = asyncio.get_running_loop(), ("", "", None, key, None, None, None, name, None, None, None)
        super().__init__([row], True, loop.create_future(), timeout, loop.time() + timeout)
        self.position = position

    def request(self) -> Frame:
        return {"op": "cancel", "timer": self.rows[0][7], "key": self.rows[0][3], "n": self.first}

    def ids(self, instance: str) -> list[str]:
        return []

    def check(self, max_payload: int | None = None) -> None:
        """Its name and key were checked when it was made."""


def ids_of(rows: Sequence[EventRow], counters: Sequence[int], instance: str) -> list[str]:
    return [row[2] or f"{instance}-{counter}" for row, counter in zip(rows, counters, strict=True)]


def outcomes(receipts: list[Frame], rows: Sequence[EventRow], ids: Sequence[str]) -> list[Receipt | Frame]:
    """The receipts of a reply to these events, one for each. A refused event has its error."""
    found: list[Receipt | Frame] = []
    for receipt in receipts:
        if "error" in receipt:
            found.append(receipt["error"])
            continue
        own = slice(len(found), len(found) + 1 + receipt.get("more", 0))
        usual, by_type = receipt["subscribers"], receipt.get("more_subscribers", {})
        subscribers = [by_type.get(row[0], usual).copy() for row in rows[own]]
        found += map(_new_receipt, zip(ids[own], count(receipt["seq"]), repeat(receipt["duplicate"]), subscribers))
    return found
