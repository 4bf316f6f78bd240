"""One library node's WebSocket: frames in, router calls, frames out."""

import asyncio
import traceback
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextlib import suppress
from functools import partial, reduce
from operator import iadd
from typing import Any, TypeVar

import orjson
from starlette.websockets import WebSocket, WebSocketDisconnect

from tardis.core.columns import cut
from tardis.core.draft import Receipt
from tardis.core.settlement import Reports, Settlement, Split
from tardis.core.state.commits import commit_parts
from tardis.core.submission import Submission
from tardis.core.subscriptions import starts
from tardis.engine.broadcast import Listener
from tardis.engine.operator import Operator
from tardis.engine.router import NodeSession, Producer, Router
from tardis.engine.runtime import let_answers_out
from tardis.engine.sender import LeasedBatch
from tardis.errors import Refusal
from tardis.operations.flows.drain import drain
from tardis.operations.flows.engine_ids import id_of
from tardis.operations.flows.work import work_of
from tardis.operations.lookup import look_up
from tardis.records import Json
from tardis.web import frames
from tardis.web.access import Access, Rights
from tardis.web.middleware import rights_of
from tardis.web.parsing import by_size
from tardis.web.replies import close_code, error_frame
from tardis.web.routes import state
from tardis_client.protocol import MAX_UNANSWERED_EVENTS, MAX_UNANSWERED_FRAMES, VERSION, Frame

Part = TypeVar("Part")
Result = TypeVar("Result")

HELLO_WITHIN = 10.0
ERROR_FRAME_WITHIN = 0.5
FRAMES_IN_A_ROW = 16
"""After this many frames without a pause, other connections get their turn."""
RECEIPTS_FIRST_FROM = 16
"""A batch of more events lets other connections write first: publishers that are answered work meanwhile."""
MAX_REPLY_BYTES = 4 * 1024 * 1024
"""No frame is read while this much of replies is unsent, or waits for the disk."""
ANSWERS_FIRST_FROM = 16 * 1024
"""A frame of this size takes long enough for a publisher to fill its next, if it has its receipts."""
PARSED_WHILE_WAITING = 64 * 1024
"""A larger frame waits for the disk as bytes, which is how the budget counts it."""
PARSED_ON_THE_LOOP = 256 * 1024
ENTRIES_ON_THE_LOOP = 2000
UNSURE_AT_ONCE = 2000
READS_AT_ONCE = 16
"""Reads of state or history under way. Each reply can be large, so no frame is taken past that."""

# Starlette reports a peer that is gone as either of these, depending on when it notices.
PEER_GONE = (WebSocketDisconnect, RuntimeError)


async def serve_socket(router: Router, operator: Operator, access: Access, socket: WebSocket) -> None:
    """Serve one node from its hello until the connection ends. A refusal is sent as the last frame."""
    try:
        await socket.accept()
        connection = await _greet(router, operator, access, socket)
        try:
            with access.as_node(rights_of(socket), connection.session.client.name, connection.revoke):
                await connection.run()
        finally:
            router.disconnect(connection.session).cancel()
    except Refusal as refusal:
        with suppress(TimeoutError, *PEER_GONE):
            async with asyncio.timeout(ERROR_FRAME_WITHIN):
                await socket.send_bytes(error_frame(refusal))
                await socket.close(close_code(refusal))
    except WebSocketDisconnect:
        pass


async def _receive(socket: WebSocket) -> bytes | str:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        raise WebSocketDisconnect
    data: bytes | str = message.get("bytes") or message.get("text") or b""
    return data


async def _greet(router: Router, operator: Operator, access: Access, socket: WebSocket) -> "NodeConnection":
    """Read the hello, connect the node to the router, and queue the welcome."""
    try:
        async with asyncio.timeout(HELLO_WITHIN):
            data = await _receive(socket)
    except TimeoutError:
        raise Refusal("too_slow", f"no hello came within {HELLO_WITHIN:g} s") from None
    hello = await by_size(router, len(data), partial(frames.parse_hello, data))
    access.require(rights_of(socket))
    client_id = rights_of(socket).own_id(hello.client) if hello.or_own else hello.client
    rights_of(socket).act_as(client_id)
    session, answer = router.connect(client_id, hello.node, hello.instance, hello.holding)
    settings = router.settings
    welcome = {
        "op": "welcome",
        "version": VERSION,
        **settings.delivery.model_dump(include={"heartbeat", "node_timeout", "ack_timeout", "handler_limit"}),
        "max_payload": settings.limits.payload,
        "max_frame": settings.limits.message,
        "router": router.life,
        "clock": router.wall_time(),
        **settings.cluster.model_dump(),
        **_settlement_fields(answer),
    }
    if hello.routers is not None:
        token = rights_of(socket).token
        router.note_routers(session, hello.routers, trusted=token.admin)
    connection = NodeConnection(router, operator, socket, session, rights_of(socket), in_list=hello.routers is not None)
    connection.send(welcome | connection.starts())
    return connection


def _settlement_fields(answer: Settlement) -> Frame:
    return {"unknown": answer.unknown, "stale": answer.stale}


class NodeConnection:
    """One node's connection, with a task that reads its frames and a task that sends what its queue holds.

    The router never waits for either.
    """

    def __init__(
        self,
        router: Router,
        operator: Operator,
        socket: WebSocket,
        session: NodeSession,
        rights: Rights,
        *,
        in_list: bool,
    ) -> None:
        self.session = session
        self._in_list = in_list
        self._router = router
        self._operator = operator
        self._socket = socket
        self._rights = rights
        self._waiting: set[asyncio.Future[Any]] = set()
        self._unanswered_events = 0
        self._reply_bytes = 0
        self._replies_drained = asyncio.Event()
        self._reading: set[asyncio.Task[Frame]] = set()

    def send(self, frame: Frame) -> None:
        """Queue a frame for the sending task."""
        data = orjson.dumps(frame)
        self._count_reply_bytes(len(data))
        self.session.send_queue.put(data)

    def starts(self) -> Frame:
        """The field that tells a node with a list of routers where each of its subscriptions starts."""
        return {"since": starts(self.session.client)} if self._in_list else {}

    def revoke(self) -> None:
        self.session.send_queue.drop("the token was changed or revoked")

    async def run(self) -> None:
        """Read and send until the node leaves or the router drops it. It always ends by raising."""
        send_queue = self.session.send_queue
        tasks = [asyncio.create_task(job) for job in (self._read(), self._write(), send_queue.wait_closed())]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for future in [*tasks, *self._waiting]:
                future.cancel()
        for error in filter(None, [task.exception() for task in done]):
            # The task and its error form a cycle, which would keep the frame at fault until a collection.
            traceback.clear_frames(error.__traceback__)
            raise error
        raise Refusal("unavailable", str(send_queue.closed))

    async def _read(self) -> None:
        while not self.session.send_queue.closed:
            for _ in range(FRAMES_IN_A_ROW):
                while self._reply_bytes > MAX_REPLY_BYTES:
                    await self._replies_drained.wait()
                await self._take(await _receive(self._socket))
            await asyncio.sleep(0)

    async def _take(self, data: bytes | str) -> None:
        """Parse and handle one frame. No other is read meanwhile, which keeps their order and holds the node back."""
        router, send_queue = self._router, self.session.send_queue
        if len(data) > ANSWERS_FIRST_FROM:
            await let_answers_out()
        if len(data) > PARSED_WHILE_WAITING:
            await router.producer()
        parse = partial(frames.parse_request, data)
        request = await by_size(router, len(data), parse, on_the_loop=PARSED_ON_THE_LOOP, needs_room=True)
        while len(self._reading) >= READS_AT_ONCE:
            await asyncio.wait(self._reading, return_when=asyncio.FIRST_COMPLETED)
        if send_queue.closed:
            return
        if len(self._waiting) + send_queue.replies > MAX_UNANSWERED_FRAMES:
            raise Refusal("limit_reached", f"more than {MAX_UNANSWERED_FRAMES} frames are unanswered")
        try:
            router.heard(self.session, request.credit)
            if request.confirm:
                await self._confirm(request.confirm, last=isinstance(request, frames.GoodbyeFrame))
            await self._handle(request, len(data))
        except Refusal as refusal:
            self._reply(request.ref, refusal.body())

    async def _write(self) -> None:
        with suppress(*PEER_GONE):
            while (item := await self.session.send_queue.take()) is not None:
                if isinstance(item, LeasedBatch):
                    if len(item.attempts) > RECEIPTS_FIRST_FROM:
                        await asyncio.sleep(0)
                    await self._send_events(item)
                elif isinstance(item, Listener):
                    events, missed = item.take()
                    frame = {
                        "op": "broadcast",
                        "events": list(map(orjson.Fragment, events)),
                        "missed": missed,
                        "clock": self._router.wall_time(),
                    }
                    await self._socket.send_bytes(orjson.dumps(frame))
                else:
                    await self._socket.send_bytes(item)
                    self._count_reply_bytes(-len(item))

    async def _send_events(self, leased: LeasedBatch) -> None:
        """A handler's batch may take several frames, so an empty one ends it."""
        op = b"batch" if leased.is_one_call else b"events"
        async for events in self._router.load(leased):
            if events:
                await self._send_list(op, events)
        if leased.is_one_call:
            await self._send_list(op, [])

    def _send_list(self, op: bytes, events: list[bytes]) -> Awaitable[None]:
        head = op, self._router.wall_time()
        return self._socket.send_bytes(b'{"op":"%b","clock":%.6f,"events":[%b]}' % (*head, b",".join(events)))

    async def _handle(self, request: frames.AnyRequest, size: int) -> None:
        router, session = self._router, self.session
        match request:
            case frames.PublishFrame():
                await self._publish(request)
            case frames.SettleFrame():
                await self._settle(request, size)
            case frames.CommitFrame():
                await self._commit(request, size)
            case frames.StateFrame() | frames.StatesFrame() | frames.LabelsFrame():
                self._rights.read_state(of := request.of or session.client.name)
                self._reply_with(state.read(router, of, request), request.ref)
            case frames.LookupFrame():
                found = look_up(self._operator, session.client.name, request.events, request.age, request.cursor)
                self._reply_with(found, request.ref)
            case frames.WorkFrame():
                self._rights.read_state(id_of(request.app, "runs"))
                self._reply_with(work_of(self._operator, request.app, request.key), request.ref)
            case frames.DrainFrame():
                for each in request.inputs:
                    self._rights.act_as(each.client)
                    self._rights.subscribe(each.type)
                self._reply_with(drain(router, self._operator, [dict(each) for each in request.inputs]), request.ref)
            case frames.CancelFrame():
                outcome = await router.cancel_timer(
                    request.timer, request.key, self._rights.publish, (session, request.n)
                )
                self._reply_when(outcome, request.ref, lambda cancelled: {"cancelled": cancelled})
            case frames.DeclareFrame():
                self._declare(request)
            case frames.PingFrame():
                self._reply(request.ref, {})
            case frames.GoodbyeFrame():
                self._reply_when(router.disconnect(session, goodbye=True), request.ref, lambda _: {})

    def _declare(self, request: frames.DeclareFrame) -> None:
        for pattern in [*(declared.type for declared in request.subscriptions), *request.broadcasts]:
            self._rights.subscribe(pattern)
        if self._in_list and request.needs_shards and self._router.settings.cluster.number is None:
            raise Refusal(
                "invalid",
                "on a list of routers, limits and schedules need shards, or each router would apply them by itself; "
                "give every router of the list cluster.shard and cluster.shards",
            )
        undeclared = self._router.declare(
            self.session,
            [declared.declaration(named_only=request.named_only) for declared in request.subscriptions],
            request.broadcasts,
            newest=not request.again,
            limits=request.limits.options(named_only=request.named_only),
            slots=request.slots,
        )
        self._reply_when(undeclared, request.ref, lambda patterns: {"undeclared": patterns} | self.starts())

    async def _confirm(self, confirm: frames.Confirmation, *, last: bool) -> None:
        *earlier, rest = cut(confirm.unsure, UNSURE_AT_ONCE)
        for unsure in earlier:
            self._router.confirm(self.session, 0, unsure, last=False)
            await self._wait_for_turn()
        self._router.confirm(self.session, confirm.through, rest, last=last)

    async def _publish(self, request: frames.PublishFrame) -> None:
        router, session = self._router, self.session
        in_columns = partial(Submission.of, request.events, self._rights.publish, session.instance)
        events = await by_size(router, len(request.events), in_columns, on_the_loop=ENTRIES_ON_THE_LOOP)
        if self._unanswered_events + (count := len(events)) > MAX_UNANSWERED_EVENTS:
            raise Refusal("limit_reached", f"more than {MAX_UNANSWERED_EVENTS:,} publishes would be unanswered")
        if not (is_quick := await router.check(events)):
            await self._wait_for_turn()

        async def store(part: Submission) -> asyncio.Future[list[Receipt]]:
            producer = await self._producer()
            if request.atomic:
                return producer.publish([session.client.name] * count, part)
            return producer.publish_each(session, part)

        def answered(_: object) -> None:
            self._unanswered_events -= count

        outcome = await self._in_parts([events] if request.atomic or is_quick else router.parts(events), store, iadd)
        self._unanswered_events += count
        outcome.add_done_callback(answered)
        self._reply_when(outcome, request.ref, lambda receipts: {"receipts": receipts})

    async def _settle(self, request: frames.SettleFrame, size: int) -> None:
        async def report(part: Reports) -> asyncio.Future[Settlement]:
            return self._router.report(self.session, **part._asdict())

        nacks, splits = (
            [nack.of(nack.lease) for nack in request.nack],
            [Split(s.leases, s.error) for s in request.split],
        )
        reports = Reports(request.ack, nacks, request.release, request.extend, splits)
        outcome = await self._in_parts(reports.parts(), report, Settlement.plus)
        self._expect_reply_bytes(outcome, size)  # The reply may name every lease again.
        self._reply_when(outcome, request.ref, _settlement_fields)

    async def _commit(self, request: frames.CommitFrame, size: int) -> None:
        seen = iter([request.seen])

        async def commit(part: list[Json]) -> asyncio.Future[list[Json]]:
            return (await self._producer()).commit_each(self.session, part, self._rights.publish, next(seen, ()))

        answers = await self._in_parts(commit_parts(request.commits), commit, iadd)
        self._expect_reply_bytes(answers, size)
        self._reply_when(answers, request.ref, lambda each: {"answers": each})

    async def _in_parts(
        self,
        parts: Iterable[Part],
        handle: Callable[[Part], Awaitable[asyncio.Future[Result]]],
        combine: Callable[[Result, Result], Result],
    ) -> asyncio.Future[Result]:
        """Handle a request a part at a time, and let other connections in between. Gives the outcome of the whole.

        Only a router that is ending the connection refuses a later part as a whole, and the node then sends all again.
        """
        outcomes: list[asyncio.Future[Result]] = []
        try:
            for part in parts:
                if outcomes:
                    await self._wait_for_turn()
                outcomes.append(await handle(part))
        except BaseException:
            for outcome in outcomes:
                outcome.cancel()
            raise

        async def combined() -> Result:
            return reduce(combine, await asyncio.gather(*outcomes))

        return outcomes[0] if len(outcomes) == 1 else asyncio.create_task(combined())

    async def _producer(self) -> Producer:
        producer = await self._router.producer()
        self._require_open()
        return producer

    async def _wait_for_turn(self) -> None:
        await self._router.wait_for_turn()
        self._require_open()

    def _require_open(self) -> None:
        if reason := self.session.send_queue.closed:
            raise Refusal("unavailable", reason)

    def _expect_reply_bytes(self, outcome: asyncio.Future[Any], size: int) -> None:
        self._count_reply_bytes(size)
        outcome.add_done_callback(lambda _: self._count_reply_bytes(-size))

    def _reply_with(self, read: Coroutine[None, None, Frame], ref: int) -> None:
        """Start a read, and reply with the fields that it gives."""
        self._reading.add(reading := asyncio.create_task(read))
        reading.add_done_callback(self._reading.discard)
        self._reply_when(reading, ref, dict)

    def _reply_when(self, outcome: asyncio.Future[Result], ref: int, fields: Callable[[Result], Frame]) -> None:
        """Reply once the outcome is known, with the fields made from it or with its refusal."""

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
        self.send({"op": "reply", "ref": ref, "clock": self._router.wall_time(), **fields})

    def _count_reply_bytes(self, size: int) -> None:
        """Add to the bytes of unsent replies, or take from them. Reading pauses while they are over the limit."""
        self._reply_bytes += size
        if self._reply_bytes <= MAX_REPLY_BYTES:
            self._replies_drained.set()
        else:
            self._replies_drained.clear()
