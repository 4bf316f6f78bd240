"""Choosing the router for each publish, and another when that one is gone."""

import asyncio
import random
from collections.abc import Callable

from tardis_client.calls import EVENT_OVERHEAD, Call, size_of
from tardis_client.errors import ClientClosed, TardisError
from tardis_client.events import Receipt
from tardis_client.lane import Counter, Lane
from tardis_client.protocol import Frame, check_event, pin_of
from tardis_client.shards import Shards

LATE_BY = 0.001
"""A publish may time out this part of its timeout late, so that those which follow it closely can share its row."""
LONGEST_RUN = 256
"""Calls in a row for one router. Dealt out one by one, they would make frames that shrink as the list grows."""
SHUN_FOR = 1.0


class Publisher:
    """A call with a key or a chosen id is pinned to its shard, and waits for it. Any other goes to a router that is up.

    What has nowhere to go yet waits in the lobby, a lane that never connects. A call leaves it as soon as it can, so a
    later one with the same key cannot pass it.
    """

    def __init__(self, instance: str, work: asyncio.Event, trouble: Callable[[], str | None]) -> None:
        self.accepting = True
        """False once the client is closing: a task that goes on publishing must not hold that up."""
        self._counter = Counter(instance)
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._lobby = Lane("", self._counter, asyncio.Event(), trouble, self._divert)
        self._lanes: list[Lane] = []
        self._sole: Lane | None = None
        self._up: list[Lane] = []
        self._shards: Shards[Lane] = Shards({}, 1)
        self._turn: Lane | None = None
        self._run = 0
        self._shunned_until: dict[Lane, float] = {}

    @property
    def idle(self) -> bool:
        return all(lane.idle for lane in (self._lobby, *self._lanes))

    def add_lane(self, url: str, trouble: Callable[[], str | None]) -> Lane:
        self._lanes.append(Lane(url, self._counter, self._work, trouble, self._divert))
        return self._lanes[-1]

    def publish_next(
        self, event_type: str, payload: str, key: str | None, timeout: float
    ) -> asyncio.Future[Receipt] | None:
        """The short way, for an event that is like the last. None if it is not."""
        if not self.accepting:
            return None
        if self._sole:
            return self._sole.join_run(event_type, payload, key, timeout)
        # Only `publish` passes the turn on. If both did, every other router would be skipped.
        lane = self._turn if key is None and self._run + 1 < LONGEST_RUN else None
        if future := lane.join_run(event_type, payload, None, timeout) if lane else None:
            self._run += 1
        return future

    def publish(self, event: Frame, timeout: float) -> asyncio.Future[Receipt]:
        if not self.accepting:
            raise ClientClosed("the client is closing", "closed")
        size = check_event(event) + EVENT_OVERHEAD
        # A row stays together, so with a list of routers it holds only what can go to any of them.
        lane = None if "id" in event else self._sole or (None if "key" in event else self._next_turn())
        if lane and (future := lane.join_row(event, size, timeout)):
            return future
        future = self._loop.create_future()
        call = Call([event], size, False, future, timeout, self._loop.time() + timeout * (1 + LATE_BY))
        if lane:
            lane.add(call, begins_row=True)
        else:
            self._place(call)
        return future

    def publish_many(self, events: list[Frame], timeout: float) -> asyncio.Future[list[Receipt]]:
        if not self.accepting:
            raise ClientClosed("the client is closing", "closed")
        size, future = size_of(events), self._loop.create_future()
        self._place(Call(events, size, True, future, timeout, self._loop.time() + timeout))
        return future

    def lane_of(self, key: str) -> Lane | None:
        """None while the key's shard may be a router that has not been heard from."""
        if self._sole and self._sole.was_up and self._sole.number is None:
            return self._sole
        return self._shards.router_for([key])

    def fail_all(self, error: TardisError) -> None:
        for lane in (self._lobby, *self._lanes):
            lane.fail_all(error)

    def routers_changed(self) -> None:
        """Place afresh what waits in the lobby, and what need not wait for a router that is overdue."""
        lanes = self._lanes
        self._sole = lanes[0] if len(lanes) == 1 else None
        self._up, self._turn = [lane for lane in lanes if lane.up], None
        random.shuffle(self._up)  # Or every client would begin with the same router.
        self._shards = Shards({lane: lane.number for lane in lanes if lane.was_up}, len(lanes))
        if self._shards.fault:  # One that is down may be getting its new number.
            self._shards = Shards({lane: lane.number for lane in self._up}, len(lanes))
        for lane in lanes if self._up else ():
            for call in lane.calls() if lane.overdue else ():
                if not self._pins(call):
                    self._place(lane.withdraw(call))
        for call in list(map(self._lobby.withdraw, self._lobby.calls())):
            self._place(call)

    def _place(self, call: Call) -> None:
        try:
            (self._sole or self._choose(call) or self._lobby).add(call)
        except TardisError as error:
            self._lobby.add(call)
            self._lobby.fail(call, type(error), str(error), error.code, call.sends > 0)

    def _pins(self, call: Call) -> list[str]:
        return [pin for event in call.events if (pin := pin_of(event, self._counter.instance))]

    def _choose(self, call: Call) -> Lane | None:
        if pins := self._pins(call):
            return self._shards.router_for(pins)
        if resent := call.events[0].get("id"):
            for lane in self._up:
                if resent in lane.unanswered:  # Only there is it known for a resend.
                    return lane
        return self._next_turn()

    def _next_turn(self) -> Lane | None:
        self._run += 1
        if self._up and (self._turn is None or self._run >= LONGEST_RUN or not self._turn.is_gathering):
            # The least busy is next. Of equals, it is the one that has waited longest.
            self._turn, self._run = min(self._willing() or self._up, key=lambda lane: lane.load), 0
            self._up.remove(self._turn)
            self._up.append(self._turn)
        return self._turn

    def _willing(self) -> list[Lane]:
        now = self._loop.time()
        return [lane for lane in self._up if self._shunned_until.get(lane, 0) <= now]

    def _divert(self, lane: Lane, call: Call) -> bool:
        """The router has no room for the call. Returns whether it has gone to another."""
        self._shunned_until[lane], self._turn = self._loop.time() + SHUN_FOR, None
        if self._pins(call) or not (others := self._willing()):
            return False
        call.sends -= 1
        others[0].add(lane.withdraw(call))
        return True
