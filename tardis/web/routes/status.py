"""The HTTP routes for watching the router: its status, events as they pass, metrics and health probes."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress

import orjson
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response

from tardis.engine.broadcast import Listener
from tardis.engine.inspector import Inspector
from tardis.errors import Refusal
from tardis.operations.metrics import Metrics
from tardis.operations.monitor import EVERY as SAMPLED_EVERY
from tardis.operations.monitor import Monitor
from tardis.operations.selection import public
from tardis.operations.status import client_details, status
from tardis.web import queries
from tardis.web.access import Access, Rights
from tardis.web.middleware import rights_of
from tardis.web.replies import reply

EVERY = 0.25
QUIET_EVERY = 1.0
"""With nothing written to the journal, only nodes can have changed, and a slower look will do."""
TIME_SHARE = 0.03
"""The most of the router's time that goes to rendering the status stream, however many ids there are."""
TAIL_EVERY = 0.05
PING_EVERY = 3


class StatusRoutes:
    """Handles requests that only look at the router, once or as a stream of server-sent events."""

    tag = "status"

    def __init__(self, inspector: Inspector, monitor: Monitor, access: Access) -> None:
        self._inspector = inspector
        self._access = access
        self._monitor = monitor
        self._metrics = Metrics(inspector, monitor)
        self._text = ""
        self._position = -1
        self._made = -math.inf
        self._cost = 0.0
        self._rendering = asyncio.Lock()

    async def status(self, request: Request) -> Response:
        self._require_view(request)
        return reply(await status(self._inspector, self._monitor))

    async def stream(self, request: Request) -> Response:
        self._require_view(request)
        return EventSourceResponse(self._status_messages(rights_of(request)), ping=PING_EVERY, sep="\n")

    async def history(self, request: Request) -> Response:
        self._require_view(request)
        return reply({"every": SAMPLED_EVERY, "samples": list(self._monitor.samples)})

    async def client(self, request: Request) -> Response:
        self._require_view(request)
        client = self._inspector.known_client(request.path_params["client"])
        return reply(await client_details(self._inspector, self._monitor, client))

    async def tail(self, request: Request) -> Response:
        rights, query = rights_of(request), queries.read_query(request, queries.Tail)
        for pattern in () if rights.token.view else query.types:
            rights.subscribe(pattern)
        self._inspector.require_serving()
        return EventSourceResponse(self._tail_messages(rights, query), ping=PING_EVERY, sep="\n")

    async def token(self, request: Request) -> Response:
        rights_of(request).view()
        return reply(rights_of(request).token.model_dump(exclude={"hash"}))

    async def metrics(self, request: Request) -> Response:
        rights_of(request).view()
        return Response(await self._metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def healthz(self, request: Request) -> Response:
        try:
            self._inspector.require_healthy()
        except Refusal as refusal:
            return reply({"accepting_publishes": False, **refusal.body()}, refusal.status)
        number = self._inspector.settings.cluster.model_dump(exclude_none=True)
        return reply({"accepting_publishes": self._inspector.publish_refusal() is None, **number})

    async def livez(self, request: Request) -> Response:
        return reply({"alive": True})

    def _require_view(self, request: Request) -> None:
        rights_of(request).view()
        self._inspector.require_serving()

    def _may_continue(self, rights: Rights) -> bool:
        return not self._inspector.stopping and self._access.still_holds(rights)

    async def _status_messages(self, rights: Rights) -> AsyncIterator[dict[str, str]]:
        sent = None
        while self._may_continue(rights):
            async with self._rendering:
                text = await self._latest_status() if self._may_continue(rights) else sent
            if text and text != sent:
                sent = text
                yield {"data": text}
            await asyncio.sleep(EVERY)

    async def _latest_status(self) -> str:
        """The status as JSON, rendered again only when it is due. One rendering serves every open stream."""
        now, position = self._inspector.now().steady, self._inspector.position
        if now - self._made > max(QUIET_EVERY if position == self._position else EVERY * 0.9, self._cost / TIME_SHARE):
            self._text = orjson.dumps(await status(self._inspector, self._monitor)).decode()
            self._made, self._position, self._cost = now, position, min(0.1, self._inspector.now().steady - now)
        return self._text

    async def _tail_messages(self, rights: Rights, query: queries.Tail) -> AsyncIterator[dict[str, str]]:
        """Yield events as they are published. After an empty first message, `missed` tells of any gap."""
        arrived = asyncio.Event()
        listener = Listener(lambda _: arrived.set(), heeds_delays=False)
        self._inspector.listen(listener, query.types)
        arrived.set()
        try:
            while self._may_continue(rights):
                if arrived.is_set():
                    arrived.clear()
                    events, missed = listener.take()
                    shown = [public(orjson.loads(event), query.preview) for event in events[-(query.newest or 0) :]]
                    yield {
                        "data": orjson.dumps({"events": shown, "missed": missed or len(shown) < len(events)}).decode()
                    }
                    await asyncio.sleep(EVERY if query.newest else TAIL_EVERY)
                with suppress(TimeoutError):
                    await asyncio.wait_for(arrived.wait(), EVERY)
        finally:
            self._inspector.listen(listener, ())
