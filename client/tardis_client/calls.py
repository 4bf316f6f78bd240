"""Publishes that wait for their receipts."""

import asyncio
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count, repeat
from typing import Any

from tardis_client.events import Receipt
from tardis_client.protocol import Frame, check_event
from tardis_client.runs import spell_out

EVENT_OVERHEAD = 512

_new_receipt = partial(tuple.__new__, Receipt)  # A third of the cost of calling the class.


class Call:
    """One `publish_many`, with one future; or a row of `publish` calls, with an event and a future for each.

    A row is sent, answered and timed as one, which is most of what makes a publish cheap.
    """

    __slots__ = ("atomic", "deadline", "events", "first", "futures", "sends", "size", "timeout")

    first: int
    """The number that its first event was given."""

    def __init__(
        self, events: list[Frame], size: int, atomic: bool, future: asyncio.Future[Any], timeout: float, deadline: float
    ) -> None:
        self.events = events
        self.size = size
        self.atomic = atomic
        self.futures = [future]
        self.sends = 0
        self.timeout = timeout
        self.deadline = deadline

    @property
    def is_row(self) -> bool:
        return len(self.futures) > 1

    @property
    def is_forsaken(self) -> bool:
        """Whether a caller has stopped waiting."""
        return any(map(asyncio.Future.done, self.futures))

    @property
    def count(self) -> int:
        """How many events it has. A row's are fewer entries if there are runs among them."""
        return len(self.events if self.atomic else self.futures)

    def apart(self) -> list["Call"]:
        """A call for each caller, for when they do not share one fate."""
        if not self.is_row:
            return [self]
        calls = []
        for event, future in zip(spell_out(self.events), self.futures, strict=True):
            calls.append(call := Call([event], size_of([event]), False, future, self.timeout, self.deadline))
            call.first, call.sends = self.first, self.sends
        return calls

    def keep(self, parts: list["Call"]) -> None:
        self.events = [part.events[0] for part in parts]
        self.futures = [part.futures[0] for part in parts]

    def succeed(self, receipts: Sequence[object]) -> None:
        for future, result in zip(self.futures, [receipts] if self.atomic else receipts, strict=True):
            future.set_result(result)


def size_of(events: list[Frame]) -> int:
    """Raises `Invalid` for a bad event."""
    return sum(map(check_event, events)) + EVENT_OVERHEAD * len(events)


def outcomes(receipts: list[Frame]) -> list[Receipt | Frame]:
    """A reply's receipts, one for each event. A refused event has its error."""
    found: list[Receipt | Frame] = []
    for receipt in receipts:
        found += [receipt["error"]] if "error" in receipt else _each(receipt)
    return found


def _each(receipt: Frame) -> Iterator[Receipt]:
    ids = [receipt["id"]]
    if more := receipt.get("more"):
        instance, _, first = ids[0].rpartition("-")
        ids += [f"{instance}-{counter}" for counter in range(int(first) + 1, int(first) + 1 + more)]
    subscribers = map(list.copy, repeat(receipt["subscribers"]))
    return map(_new_receipt, zip(ids, count(receipt["seq"]), repeat(receipt["duplicate"]), subscribers))
