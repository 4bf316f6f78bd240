"""Broadcast events on this node: handled one at a time, in order, and never retried."""

import asyncio
import logging
import math
from collections import deque
from functools import partial

from tardis_client import _causes, _tracing
from tardis_client._connection.clock import RouterClock
from tardis_client._consume import results
from tardis_client._consume.exits import contain_exits, ends_program
from tardis_client._consume.failures import Failure, free_frames, in_own_task, is_cancelling
from tardis_client._consume.handlers import IN_HANDLER, Caller, Handler, Handlers
from tardis_client.events import Event
from tardis_client.protocol import Frame

log = logging.getLogger("tardis_client")

MAX_WAITING = 32 * 1024 * 1024
EVENT_OVERHEAD = 1024


class Broadcasts:
    """Queues broadcast events, and runs their handlers.

    Each stands in the queue with the time of the event loop at which it expires. Wherever events may be missing, a None
    stands there instead, and `on_missed` is called.
    """

    def __init__(self, client_id: str, handlers: Handlers, on_missed: list[Handler], caller: Caller) -> None:
        self._task: asyncio.Task[None] | None = None
        self._client_id = client_id
        self._handlers = handlers
        self._on_missed = on_missed
        self._caller = caller
        self._waiting: deque[tuple[Event | None, float]] = deque()
        self._size = 0

    @property
    def busy(self) -> bool:
        return self._task is not None and not self._task.done()

    def receive(self, frame: Frame, clock: RouterClock) -> None:
        behind_by = clock.now() - asyncio.get_running_loop().time()
        for event in map(Event, frame["events"]):
            if self._size > MAX_WAITING:
                self.missed()
                break
            self._size += _size(event)
            self._put(event, expires.timestamp() - behind_by if (expires := event.expires) else math.inf)
        if frame["missed"]:
            self.missed()

    def missed(self) -> None:
        if not self._waiting or self._waiting[-1][0] is not None:
            self._put(None, math.inf)

    def stop(self) -> None:
        self._waiting.clear()

    def abandon(self) -> None:
        self.stop()
        if self._task:
            self._task.cancel()

    def _put(self, event: Event | None, expires: float) -> None:
        self._waiting.append((event, expires))
        if not self.busy:
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        IN_HANDLER.set(self._handlers)
        contain_exits(IN_HANDLER)
        while self._waiting:
            event, expires = self._waiting.popleft()
            if event is None:
                log.warning("this node may have missed broadcast events")
            else:
                self._size -= _size(event)
            if asyncio.get_running_loop().time() >= expires:
                continue
            for handler in self._handlers.matching(event.type) if event else self._on_missed:
                try:
                    await in_own_task(partial(self._call, handler, event))
                except BaseException as error:
                    if ends_program(error):
                        raise
                    if is_cancelling():
                        raise asyncio.CancelledError from error
                    Failure(error).log(log, "a broadcast handler failed on %r", event)
                    free_frames(error)

    async def _call(self, handler: Handler, event: Event | None) -> None:
        if event is None:
            await results.finish(await self._caller.call(handler))
        else:
            with _tracing.handling(event, self._client_id), _causes.handling(event.id):
                await results.finish(await self._caller.for_events()(handler, event))


def _size(event: Event) -> int:
    return len(event.payload) + EVENT_OVERHEAD
