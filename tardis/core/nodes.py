"""Who is alive. None of this is stored: after a restart, nodes are known only by the leases they hold."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

from tardis.core.client import ClientId
from tardis.core.moment import Moment


class Outlet(Protocol):
    """The way to a node: an open WebSocket, or one waiting pull."""

    def send(self, grant: str, attempts: dict[int, int]) -> None:
        """Take leased events, each seq with its attempt. They go out once the journal has the lease."""

    def drop(self, reason: str) -> None:
        """The router has given up on this connection."""


@dataclass(eq=False)
class Node:
    client: ClientId
    name: str
    pulls: bool
    heard: Moment
    patterns: frozenset[str] = frozenset()
    takers: list["Taker"] = field(default_factory=list)
    back_by: float | None = None
    """Set while a library node has no connection: the end of its grace."""
    from_before_restart: bool = False
    stalled: bool = False
    """It let a lease run out and has not been heard from since."""


@dataclass(eq=False)
class Taker:
    """A node's standing request for events."""

    node: Node
    outlet: Outlet
    patterns: frozenset[str] = frozenset()
    credit: int = 0
    """For a library node, the most leases that it holds at once. For a pull, the most that it takes."""

    def suits(self) -> Callable[[frozenset[str]], bool]:
        patterns, paused = self.patterns, self.node.client.paused
        return lambda lane: not patterns.isdisjoint(lane) and paused.isdisjoint(lane)
