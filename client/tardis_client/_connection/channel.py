"""One open WebSocket: numbered requests out, replies and events in, and a watch on its silence."""

import asyncio
from collections.abc import Callable, Sequence
from typing import NoReturn, Protocol

import aiohttp
import orjson

from tardis_client._connection.clock import RouterClock
from tardis_client.protocol import MAX_UNANSWERED_FRAMES, Frame

OnReply = Callable[[Frame], None]
Request = tuple[Frame, OnReply]

PROBE_AFTER = 2.0
"""With requests unanswered and nothing heard for this long, ask whether the router is still there."""
LONGEST_PATIENCE = 10.0
WATCHFUL_HEARTBEAT = 1.0
DOUBT_AFTER = 1.25
"""A client that has somewhere else to go pings more often, and looks there after this much silence."""
_WINDOW = MAX_UNANSWERED_FRAMES // 2


class Lost(Exception):
    """The connection is over. `error` is the router's last word, if it had one."""

    def __init__(self, reason: str, error: Frame | None = None) -> None:
        super().__init__(reason)
        self.error = error


class Requester(Protocol):
    """A part of the client that sends requests over a channel."""

    def connected(self, welcome: Frame) -> None: ...

    def disconnected(self) -> None:
        """No reply to an earlier request will come."""

    def next_request(self) -> Request | None:
        """Whatever has gathered since the last call, as one frame. This is where batches come from."""


async def receive(socket: "aiohttp.ClientWebSocketResponse[bool]") -> Frame:
    message = await socket.receive()
    if message.type is not aiohttp.WSMsgType.BINARY:
        raise Lost("the connection was closed")
    frame: Frame = orjson.loads(message.data)
    if frame["op"] == "error":
        raise Lost(frame["error"]["message"], frame["error"])
    return frame


class Channel:
    """Sends the requesters' frames over one WebSocket, and hands each reply to whoever asked.

    Requesters are asked in order before every frame, so acks never queue behind a pile of publishes.
    """

    def __init__(
        self,
        socket: "aiohttp.ClientWebSocketResponse[bool]",
        welcome: Frame,
        requesters: Sequence[Requester],
        on_push: OnReply,
        work: asyncio.Event,
        clock: RouterClock,
        on_answering: Callable[[bool], None] | None = None,
    ) -> None:
        """With `on_answering` it is watchful: that hears when the router falls silent, and when it speaks again."""
        self._socket = socket
        self._requesters = requesters
        self._on_push = on_push
        self._work = work
        self._clock = clock
        self._time = asyncio.get_running_loop().time
        self._on_answering = on_answering
        self._heartbeat: float = min(welcome["heartbeat"], WATCHFUL_HEARTBEAT) if on_answering else welcome["heartbeat"]
        self._patience: float = min(LONGEST_PATIENCE, welcome["node_timeout"])
        self._awaited: dict[int, tuple[OnReply, float]] = {}  # with the time at which each was sent
        self._ref = 0
        self._heard = self._sent = False
        self._ping_due = False

    async def run(self) -> NoReturn:
        tasks = [asyncio.create_task(job) for job in (self._read(), self._write(), self._watch())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
        # The reader comes first: it may have the router's reason for what the writer then ran into.
        raise next(filter(None, [task.exception() for task in tasks if task in done]), asyncio.CancelledError())

    async def _read(self) -> NoReturn:
        while True:
            frame = await receive(self._socket)
            self._heard = True
            if frame["op"] == "reply":
                on_reply, asked_at = self._awaited.pop(frame["ref"])
                self._clock.note(frame, asked_at)
                on_reply(frame)
                self._work.set()
            else:
                self._clock.note(frame)
                self._on_push(frame)

    async def _write(self) -> NoReturn:
        while True:
            self._work.clear()
            while request := self._next_request():
                frame, on_reply = request
                frame["ref"] = self._ref = self._ref + 1
                self._awaited[self._ref] = on_reply, self._time()
                self._sent = True
                await self._socket.send_bytes(orjson.dumps(frame))
            await self._work.wait()

    def _next_request(self) -> Request | None:
        if self._ping_due:
            self._ping_due = False
            return {"op": "ping"}, lambda _: None
        if len(self._awaited) < _WINDOW:
            for requester in self._requesters:
                if request := requester.next_request():
                    return request
        return None

    async def _watch(self) -> NoReturn:
        """Send pings, and give up on a router that stays silent.

        Silence is counted in this task's own steps, so a handler that blocks the loop is not taken for it.
        """
        step = min(0.25 if self._on_answering else 0.5, self._heartbeat / 2)
        probe_after = min(DOUBT_AFTER / 3 if self._on_answering else PROBE_AFTER, self._patience / 2)
        quiet = silent = 0.0
        probed = doubted = False
        while True:
            await asyncio.sleep(step)
            quiet = step if self._sent else quiet + step
            silent = 0.0 if self._heard or not self._awaited else silent + step
            probed = probed and silent > 0
            self._heard = self._sent = False
            if silent > self._patience:
                raise Lost(f"the router did not answer for {self._patience:g} s")
            if self._on_answering and doubted != (silent >= DOUBT_AFTER):
                doubted = not doubted
                self._on_answering(not doubted)
            probe = not probed and silent >= probe_after
            if probe or quiet + step > self._heartbeat:
                probed |= probe
                quiet, self._ping_due = 0.0, True
                self._work.set()
