"""Choosing the router for each publish, and another when that one is gone."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress

from tardis_client._connection.shards import Shards
from tardis_client._publish.pending import EventCounter, PendingCancel, PendingPublish
from tardis_client._publish.queue import PublishQueue
from tardis_client.errors import ClientClosed, Refused, TardisError
from tardis_client.events import Receipt
from tardis_client.protocol import check_name, pin_of
from tardis_client.protocol.events import EventRow, check_columns

LATE_BY = 0.001
"""A publish may time out this part of its timeout late, so that those which follow it closely can join its group."""
MOST_IN_TURN = 256
"""Consecutive publishes for one router. Dealt out one by one, they would make frames that shrink as the list grows."""
SHUN_FOR = 1.0


class Publisher:
    """Puts each publish in the queue of the right router.

    One with a key, a timer or a chosen id is pinned to its shard, and waits for it. Any other goes to a router that is
    up. What has nowhere to go yet waits in the unrouted queue, which never connects. A publish leaves that as soon as
    it can, so a later one with the same key cannot pass it.
    """

    def __init__(self, instance: str, work: asyncio.Event, trouble: Callable[[], str | None]) -> None:
        self._accepting = True
        self._counter = EventCounter(instance)
        self._work = work
        self._loop = asyncio.get_running_loop()
        self._unrouted = PublishQueue("", self._counter, asyncio.Event(), trouble, self._divert)
        self._queues: list[PublishQueue] = []
        self._sole: PublishQueue | None = None
        self._up: list[PublishQueue] = []
        self._shards: Shards[PublishQueue] = Shards({}, 1)
        self._turn: PublishQueue | None = None
        self._turn_length = 0
        self._shunned_until: dict[PublishQueue, float] = {}

    @property
    def idle(self) -> bool:
        return all(queue.idle for queue in (self._unrouted, *self._queues))

    def add_queue(self, url: str, trouble: Callable[[], str | None]) -> PublishQueue:
        self._queues.append(PublishQueue(url, self._counter, self._work, trouble, self._divert))
        return self._queues[-1]

    def publish(self, row: EventRow, timeout: float) -> asyncio.Future[Receipt]:
        if not self._accepting:
            raise ClientClosed("the client is closing", "closed")
        queue, pinned = (self._sole, False) if self._sole else self._queue_for(row)
        if not (queue and queue.up):  # Otherwise it is checked as it is sent, with its group and far more cheaply.
            check_columns(list(zip(row)))
        if queue and (future := queue.join_group(row, timeout, pinned)):
            return future
        future = self._loop.create_future()
        pending = PendingPublish([row], False, future, timeout, self._loop.time() + timeout * (1 + LATE_BY))
        if queue:
            queue.add(pending, begins_group=True, pinned=pinned)
        else:
            self._place(pending)
        return future

    def publish_many(self, rows: list[EventRow], timeout: float) -> asyncio.Future[list[Receipt]]:
        if not self._accepting:
            raise ClientClosed("the client is closing", "closed")
        future = self._loop.create_future()
        pending = PendingPublish(rows, True, future, timeout, self._loop.time() + timeout)
        pending.check()
        self._place(pending)
        return future

    async def cancel(self, name: str, key: str | None, timeout: float, count_routers: Callable[[], int]) -> bool:
        """Withdraw a timer on the shard of its key, or with no key, on every router."""
        if not self._accepting:
            raise ClientClosed("the client is closing", "closed")
        positions = [None] if key is not None else range(len(self._queues) or count_routers())
        cancels = [PendingCancel(name, key, position, timeout) for position in positions]
        for cancel in cancels:
            self._place(cancel)
        answers = await asyncio.gather(*(cancel.futures[0] for cancel in cancels), return_exceptions=True)
        for answer in answers:
            if isinstance(answer, BaseException):
                raise answer
        if key is None and (number := self._queues[0].number) and number.shards > len(self._queues):
            cause = f"the timer {name!r} may be on any of {number.shards} shards, and only {len(cancels)} were asked"
            raise Refused(f"{cause}; give the client the URLs of all", "wrong_shard")
        return [True] in answers

    def queue_of(self, key: str) -> PublishQueue | None:
        """The queue of the key's shard, or None while that may be a router that has not been heard from."""
        if self._sole and self._sole.was_up and self._sole.number is None:
            return self._sole
        return self._shards.router_for([key])

    def stop_accepting(self) -> None:
        """Refuse further publishes: a task that goes on publishing must not hold up the client's close."""
        self._accepting = False

    def fail_all(self, error: TardisError) -> None:
        for queue in (self._unrouted, *self._queues):
            queue.fail_all(error)

    def routers_changed(self) -> None:
        """Place afresh what is unrouted, and what need not wait for a router that is overdue."""
        queues = self._queues
        self._sole = queues[0] if len(queues) == 1 else None
        self._up, self._turn = [queue for queue in queues if queue.up], None
        random.shuffle(self._up)  # Or every client would begin with the same router.
        self._shards = Shards({queue: queue.number for queue in queues if queue.was_up}, len(queues))
        if self._shards.fault:  # One that is down may be getting its new number.
            self._shards = Shards({queue: queue.number for queue in self._up}, len(queues))
        for queue in queues if self._up else ():
            for pending in queue.open_publishes() if queue.overdue else ():
                if not pending.pins(self._counter.instance):
                    self._place(queue.withdraw(pending))
        for pending in list(map(self._unrouted.withdraw, self._unrouted.open_publishes())):
            self._place(pending)

    def _place(self, pending: PendingPublish) -> None:
        try:
            (self._sole or self._choose(pending) or self._unrouted).add(pending)
        except TardisError as error:
            self._unrouted.add(pending)
            self._unrouted.fail(pending, type(error), str(error), error.code, pending.sends > 0)

    def _queue_for(self, row: EventRow) -> tuple[PublishQueue | None, bool]:
        """The queue in which an event can join a group, and whether it is pinned there. None leaves it to `_place`."""
        event_id = None if row[2] is None else check_name("id", row[2])
        key = None if row[3] is None else check_name("key", row[3])
        timer = None if row[7] is None else check_name("timer", row[7])
        if pin := pin_of(key or timer, event_id, self._counter.instance):
            with suppress(TardisError):
                return self._shards.router_for([pin]), True
        return None if pin or event_id else self._next_turn(), False

    def _choose(self, pending: PendingPublish) -> PublishQueue | None:
        if isinstance(pending, PendingCancel) and pending.position is not None:
            return self._shards.if_known(self._queues[pending.position]) if self._queues else None
        if pins := pending.pins(self._counter.instance):
            return self._shards.router_for(pins)
        if resent := pending.rows[0][2]:
            for queue in self._up:
                if resent in queue.unanswered:  # Only there is it known for a resend.
                    return queue
        return self._next_turn()

    def _next_turn(self) -> PublishQueue | None:
        self._turn_length += 1
        if self._up and (self._turn is None or self._turn_length >= MOST_IN_TURN or not self._turn.is_gathering):
            # The least busy is next. Of equals, it is the one that has waited longest.
            self._turn, self._turn_length = min(self._willing() or self._up, key=lambda queue: queue.load), 0
            self._up.remove(self._turn)
            self._up.append(self._turn)
        return self._turn

    def _willing(self) -> list[PublishQueue]:
        now = self._loop.time()
        return [queue for queue in self._up if self._shunned_until.get(queue, 0) <= now]

    def _divert(self, queue: PublishQueue, pending: PendingPublish) -> bool:
        """Move a publish that its router has no room for to another. Returns whether that was possible."""
        self._shunned_until[queue], self._turn = self._loop.time() + SHUN_FOR, None
        if pending.pins(self._counter.instance) or not (others := self._willing()):
            return False
        pending.discount_send()
        others[0].add(queue.withdraw(pending))
        return True
