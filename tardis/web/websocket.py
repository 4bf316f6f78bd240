"""One library node's WebSocket: frames in, router calls, frames out."""

import asyncio
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

import orjson
from starlette.websockets import WebSocket, WebSocketDisconnect

from tardis.broadcast import Listener
from tardis.core.commits import Own
from tardis.core.intake import count_in
from tardis.core.leases import Answer
from tardis.core.subscriptions import Wish, starts
from tardis.errors import Refusal
from tardis.log import Until
from tardis.outbox import Parcel
from tardis.router import Link, Router
from tardis.web import models, states
from tardis.web.access import Access, Rights
from tardis.web.gate import rights_of
from tardis.web.replies import close_code, last_word
from tardis_client.protocol import MAX_UNANSWERED_EVENTS, MAX_UNANSWERED_FRAMES, VERSION, Frame

Result = TypeVar("Result")

HELLO_WITHIN = 10.0
FAREWELL_WITHIN = 0.5
FRAMES_IN_A_ROW = 16
"""After this many frames without a pause, other connections get their turn."""
RECEIPTS_FIRST_FROM = 16
"""A parcel of more events lets other connections write first: publishers that are answered work meanwhile."""
MAX_OWED = 4 * 1024 * 1024
"""No frame is read while this much of replies is unsent, or waits for the disk."""
PARSED_WHILE_WAITING = 64 * 1024
"""A larger frame waits for the disk as bytes, which is how the budget counts it."""
READS_AT_ONCE = 16
"""Reads of state under way. Each reply can be large, so no frame is taken past that."""

# Starlette reports a peer that is gone as either of these, depending on when it notices.
PEER_GONE = (WebSocketDisconnect, RuntimeError)


async def serve_socket(router: Router, access: Access, socket: WebSocket) -> None:
    try:
        await socket.accept()
        connection = await _greet(router, access, socket)
        try:
            with access.lasting(rights_of(socket), connection.revoke):
                await connection.run()
        finally:
            router.disconnect(connection.link).cancel()
    except Refusal as refusal:
        with suppress(TimeoutError, *PEER_GONE):
            async with asyncio.timeout(FAREWELL_WITHIN):
                await socket.send_bytes(last_word(refusal))
                await socket.close(close_code(refusal))
    except WebSocketDisconnect:
        pass


async def _receive(socket: WebSocket) -> bytes | str:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    data: bytes | str = message.get("bytes") or message.get("text") or b""
    return data


async def _greet(router: Router, access: Access, socket: WebSocket) -> "Connection":
    try:
        async with asyncio.timeout(HELLO_WITHIN):
            data = await _receive(socket)
    except TimeoutError:
        raise Refusal("too_slow", f"no hello came within {HELLO_WITHIN:g} s") from None
    version = models.parse(models.Versioned.model_validate_json, data).version
    if version != VERSION:
        raise Refusal("unsupported_version", f"this router speaks protocol version {VERSION}, not {version}")
    hello = models.parse(models.Hello.model_validate_json, data)
    access.require(rights_of(socket))
    rights_of(socket).act_as(hello.client)
    link, answer = router.connect(hello.client, hello.node, hello.instance, hello.holding)
    settings = router.settings
    welcome = {
        "op": "welcome",
        "version": VERSION,
        **settings.delivery.model_dump(include={"heartbeat", "node_timeout", "ack_timeout", "handler_limit"}),
        "max_payload": settings.limits.payload,
        "max_frame": settings.limits.message,
        "router": router.life,
        **settings.cluster.model_dump(),
        **_ended(answer),
    }
    if hello.routers is not None:
        token = rights_of(socket).token
        router.neighbours.tell(hello.client, hello.routers, trusted=token.admin)
    connection = Connection(router, socket, link, rights_of(socket), in_list=hello.routers is not None)
    connection.say(welcome | connection.starts())
    return connection


def _ended(answer: Answer) -> Frame:
    return {"unknown": answer.unknown, "stale": answer.stale}


class Connection:
    """A reader, and a writer that alone sends. The router never waits for either."""

    def __init__(self, router: Router, socket: WebSocket, link: Link, rights: Rights, *, in_list: bool) -> None:
        self.link = link
        self._in_list = in_list
        self._router = router
        self._socket = socket
        self._rights = rights
        self._waiting: set[asyncio.Future[Any]] = set()
        self._unanswered_events = 0
        self._owed = 0
        self._paid = asyncio.Event()
        self._reading: set[asyncio.Task[Frame]] = set()

    def say(self, frame: Frame) -> None:
        data = orjson.dumps(frame)
        self._owe(len(data))
        self.link.outbox.put(data)

    def starts(self) -> Frame:
        return {"since": starts(self.link.client)} if self._in_list else {}

    def revoke(self) -> None:
        self.link.outbox.drop("the token was changed or revoked")

    async def run(self) -> None:
        outbox = self.link.outbox
        tasks = [asyncio.create_task(job) for job in (self._read(), self._write(), outbox.wait_closed())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for future in [*tasks, *self._waiting]:
                future.cancel()
        for error in filter(None, [task.exception() for task in done]):
            # The task and its error form a cycle, which would keep the frame at fault until a collection.
            traceback.clear_frames(error.__traceback__)
            raise error
        raise Refusal("unavailable", str(outbox.closed))

    async def _read(self) -> None:
        while not self.link.outbox.closed:
            for _ in range(FRAMES_IN_A_ROW):
                while self._owed > MAX_OWED:
                    await self._paid.wait()
                await self._take(await _receive(self._socket))
            await asyncio.sleep(0)

    async def _take(self, data: bytes | str) -> None:
        outbox, log = self.link.outbox, self._router.log
        if len(data) > PARSED_WHILE_WAITING:
            await log.has_room()
        request = models.parse_request(data)
        own: Own = {}
        if isinstance(request, models.Publish):
            await log.has_room()
        elif isinstance(request, models.Commits):
            await log.has_room()
            try:
                own = await self._router.own_events(self.link.client.name, request.commits)
            except Refusal as refusal:
                return self._reply(request.ref, refusal.body())
        while len(self._reading) >= READS_AT_ONCE:
            await asyncio.wait(self._reading, return_when=asyncio.FIRST_COMPLETED)
        if outbox.closed:
            return None
        if len(self._waiting) + outbox.replies > MAX_UNANSWERED_FRAMES:
            raise Refusal("limit_reached", f"more than {MAX_UNANSWERED_FRAMES} frames are unanswered")
        try:
            self._handle(request, len(data), own)
        except Refusal as refusal:
            self._reply(request.ref, refusal.body())

    async def _write(self) -> None:
        with suppress(*PEER_GONE):
            while (item := await self.link.outbox.take()) is not None:
                if isinstance(item, Parcel):
                    if len(item.attempts) > RECEIPTS_FIRST_FROM:
                        await asyncio.sleep(0)
                    async for events in self._router.courier.open(item):
                        await self._socket.send_bytes(b'{"op":"events","events":[%b]}' % b",".join(events))
                elif isinstance(item, Listener):
                    events, missed = item.take()
                    frame = {
                        "op": "broadcast",
                        "events": list(map(orjson.Fragment, events)),
                        "missed": missed,
                    }
                    await self._socket.send_bytes(orjson.dumps(frame))
                else:
                    await self._socket.send_bytes(item)
                    self._owe(-len(item))

    def _handle(self, request: models.AnyRequest, size: int, own: Own) -> None:
        router, link = self._router, self.link
        router.heard(link, request.credit)
        if confirm := request.confirm:
            router.confirm(link, confirm.through, confirm.unsure, last=isinstance(request, models.Goodbye))
        match request:
            case models.Publish():
                self._publish(request)
            case models.Report():
                outcome = router.settle(
                    link.client.name,
                    Until.SYNCED_SOON,
                    ack=request.ack,
                    nack=[nack.of(nack.lease) for nack in request.nack],
                    release=request.release,
                    extend=request.extend,
                )
                self._owe(size)  # The reply may name every lease again.
                outcome.add_done_callback(lambda _: self._owe(-size))
                self._reply_when(outcome, request.ref, _ended)
            case models.Commits():
                name, permit = link.client.name, self._rights.publish
                answers = router.commit(name, Until.SYNCED_AT_LAST, request.commits, own, permit, request.seen)
                self._owe(size)
                answers.add_done_callback(lambda _: self._owe(-size))
                self._reply_when(answers, request.ref, lambda each: {"answers": each})
            case models.ReadState() | models.ReadStates() | models.ReadLabels():
                states.may_read(self._rights, of := request.of or link.client.name)
                self._reading.add(reading := asyncio.create_task(states.read(router, of, request)))
                reading.add_done_callback(self._reading.discard)
                self._reply_when(reading, request.ref, dict)
            case models.Declare():
                for pattern in [*(declared.type for declared in request.subscriptions), *request.broadcasts]:
                    self._rights.subscribe(pattern)
                wishes = [Wish(s.type, s.since, s.max_attempts) for s in request.subscriptions]
                undeclared = router.declare(link, wishes, request.broadcasts, newest=not request.again)
                self._reply_when(undeclared, request.ref, lambda patterns: {"undeclared": patterns} | self.starts())
            case models.Ping():
                self._reply(request.ref, {})
            case models.Goodbye():
                self._reply_when(router.disconnect(link, goodbye=True), request.ref, lambda _: {})

    def _publish(self, request: models.Publish) -> None:
        events, link, count = request.events, self.link, count_in(request.events)
        if self._unanswered_events + count > MAX_UNANSWERED_EVENTS:
            raise Refusal("limit_reached", f"more than {MAX_UNANSWERED_EVENTS:,} publishes would be unanswered")
        if request.atomic:
            outcome = self._router.publish(
                [link.client.name] * len(events), events, self._rights.publish, link.instance
            )
        else:
            outcome = self._router.publish_each(link, events, self._rights.publish)
        self._unanswered_events += count

        def answered(_: object) -> None:
            self._unanswered_events -= count

        outcome.add_done_callback(answered)
        self._reply_when(outcome, request.ref, lambda receipts: {"receipts": receipts})

    def _reply_when(self, outcome: asyncio.Future[Result], ref: int, fields: Callable[[Result], Frame]) -> None:
        def done(_: object) -> None:
            self._waiting.discard(outcome)
            if not outcome.cancelled():
                try:
                    self._reply(ref, fields(outcome.result()))
                except Refusal as refusal:
                    self._reply(ref, refusal.body())

        self._waiting.add(outcome)
        outcome.add_done_callback(done)

    def _reply(self, ref: int, fields: Frame) -> None:
        self.say({"op": "reply", "ref": ref, **fields})

    def _owe(self, size: int) -> None:
        self._owed += size
        if self._owed <= MAX_OWED:
            self._paid.set()
        else:
            self._paid.clear()
