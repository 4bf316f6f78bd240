"""Broadcasts: a copy of each new event for whoever is listening now. Nothing of it is stored."""

import heapq
from collections.abc import Callable, Collection

from tardis.core.moment import Moment, stamp
from tardis.core.routes import Routes
from tardis.store import lines

MAX_HELD = 4 * 1024 * 1024
"""A listener that has this much unread, or this much not yet due, misses what comes next."""


class Listener:
    """`notify` is called when there is something to `take`, and not again until that is done."""

    def __init__(self, notify: Callable[["Listener"], None], *, heeds_delays: bool = True) -> None:
        self.patterns: frozenset[str] = frozenset()
        self.heeds_delays = heeds_delays
        self.delayed: list[tuple[str, int, bytes]] = []
        self._delayed_size = 0
        self._notify = notify
        self._events: list[bytes] = []
        self._size = 0
        self._missed = False

    def offer(self, event: bytes | None) -> None:
        """None stands for an event that was missed."""
        if not self._events and not self._missed:
            self._notify(self)
        if event is None or self._size > MAX_HELD:
            self._missed = True
        else:
            self._events.append(event)
            self._size += len(event)

    def delay(self, due: str, seq: int, event: bytes) -> None:
        if self._delayed_size > MAX_HELD:
            self.offer(None)
        else:
            heapq.heappush(self.delayed, (due, seq, event))
            self._delayed_size += len(event)

    def offer_due(self, now: str) -> None:
        while self.delayed and self.delayed[0][0] <= now:
            event = heapq.heappop(self.delayed)[2]
            self._delayed_size -= len(event)
            self.offer(event)

    def take(self) -> tuple[list[bytes], bool]:
        """The events as JSON objects, and whether some were missed."""
        taken = self._events, self._missed
        self._events, self._size, self._missed = [], 0, False
        return taken


class Broadcast:
    def __init__(self) -> None:
        self._routes = Routes()
        self._listeners: dict[str, Listener] = {}
        self._with_delayed: dict[Listener, None] = {}

    def listen(self, listener: Listener, patterns: Collection[str]) -> None:
        """With no patterns, the listener is forgotten."""
        name, wanted = str(id(listener)), frozenset(patterns)
        for pattern in listener.patterns - wanted:
            self._routes.remove(pattern, name)
        for pattern in wanted - listener.patterns:
            self._routes.add(pattern, name)
        listener.patterns = wanted
        if wanted:
            self._listeners[name] = listener
        else:
            self._listeners.pop(name, None)
            self._with_delayed.pop(listener, None)

    def is_heard(self, event_type: str) -> bool:
        """Whether a node listens. Someone who only watches does not count."""
        return any(self._listeners[name].heeds_delays for name in self._routes.subscribers(event_type))

    def stored(self, records: list[bytes]) -> None:
        if not self._listeners:
            return
        for line in records:
            if lines.has_op(line, b"event"):
                record, event = lines.decode(line), b"{" + lines.public_part(line)
                for name in self._routes.subscribers(record["type"]):
                    listener = self._listeners[name]
                    if "due" in record and listener.heeds_delays:
                        listener.delay(record["due"], record["seq"], event)
                        self._with_delayed[listener] = None
                    else:
                        listener.offer(event)

    def tick(self, now: Moment) -> None:
        for listener in list(self._with_delayed):
            listener.offer_due(stamp(now.wall))
            if not listener.delayed:
                del self._with_delayed[listener]
