"""The nodes that are alive. None of this is stored: after a restart, nodes are known only by the leases they hold."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tardis.core.client import ClientId
from tardis.core.clock import ClockReading
from tardis_client.protocol import MAX_CREDIT


class Receiver(Protocol):
    """The way to a node: an open WebSocket, or one waiting pull."""

    def send(self, grant: str, attempts: dict[int, int], *, is_batch: bool) -> None:
        """Take leased events, each seq with its attempt. They go out once the journal has the lease."""

    def drop(self, reason: str) -> None:
        """The router has given up on this connection."""


@dataclass(eq=False)
class Node:
    """One running process of a client id, which is connected by the library or pulls over HTTP."""

    client: ClientId
    name: str
    pulls: bool
    heard: ClockReading
    patterns: frozenset[str] = frozenset()
    requests: list["CreditRequest"] = field(default_factory=list)
    back_by: float | None = None
    """Set while a library node has no connection: the end of its grace."""
    from_before_restart: bool = False
    stalled: bool = False
    """It let a lease run out and has not been heard from since."""


class Declared(NamedTuple):
    """Which events a node takes."""

    patterns: frozenset[str] = frozenset()
    batches: frozenset[tuple[str, int]] = frozenset()
    """The patterns that it takes in batches, each with the largest size."""


@dataclass(eq=False)
class CreditRequest:
    """A node's standing request for events."""

    node: Node
    receiver: Receiver
    declared: Declared = field(default_factory=Declared)
    credit: int = 0
    """For a library node, the most leases that it holds at once. For a pull, the most that it takes.

    A batch counts as one.
    """
    slots: int = MAX_CREDIT
    """How many handlers a library node runs at once. Its credit is more where it works ahead."""

    def fill(self) -> None:
        """Note that a pull has been given its one batch."""
        self.credit = 0


class CreditRequests:
    """The credit requests of one client id's nodes. Those that may have room stand in a line, and take turns.

    So the cost of a lease does not grow with the number of nodes, whether they are idle or busy.
    """

    def __init__(self) -> None:
        self._all: dict[CreditRequest, None] = {}
        self._line: OrderedDict[CreditRequest, None] = OrderedDict()
        self._declarations: Counter[Declared] = Counter()

    def __iter__(self) -> Iterator[CreditRequest]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    @property
    def in_line(self) -> int:
        return len(self._line)

    def count_declarations(self) -> int:
        """How many different declarations the requests have."""
        return len(self._declarations)

    def add(self, request: CreditRequest) -> None:
        self._all[request] = self._line[request] = None
        self._declarations[request.declared] += 1

    def remove(self, request: CreditRequest) -> None:
        del self._all[request]
        self._line.pop(request, None)
        self._uncount(request.declared)

    def declare(self, request: CreditRequest, declared: Declared, slots: int) -> None:
        if request in self._all:
            self._uncount(request.declared)
            self._declarations[declared] += 1
        request.declared, request.slots = declared, slots

    def line_up(self, *requests: CreditRequest) -> None:
        """Put requests that may have room at the back of the line, unless they are in it."""
        for request in requests:
            if request in self._all:
                self._line[request] = None

    def take_first(self) -> CreditRequest:
        return self._line.popitem(last=False)[0]

    def put_first(self, requests: list[CreditRequest]) -> None:
        """Give back their places to requests that were taken and got nothing."""
        for request in reversed(requests):
            self._line[request] = None
            self._line.move_to_end(request, last=False)

    def _uncount(self, declared: Declared) -> None:
        self._declarations[declared] -= 1
        if not self._declarations[declared]:
            del self._declarations[declared]
