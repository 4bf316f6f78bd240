"""Watching the router: its status once or as a stream, events as they pass, metrics and health probes."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import suppress

import orjson
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tardis.broadcast import Listener
from tardis.errors import Refusal
from tardis.operations.metrics import Metrics
from tardis.operations.monitor import EVERY as SAMPLED_EVERY
from tardis.operations.monitor import Monitor
from tardis.operations.selection import public
from tardis.operations.status import client_details, status, traffic
from tardis.router import Router
from tardis.web import queries
from tardis.web.access import Access, Rights
from tardis.web.gate import rights_of
from tardis.web.replies import reply
from tardis_client.protocol import check_client_id

EVERY = 0.25
QUIET_EVERY = 1.0
"""With nothing written to the journal, only nodes can have changed, and a slower look will do."""
TIME_SHARE = 0.03
"""The most of the router's time that goes to rendering the status stream, however many ids there are."""
TAIL_EVERY = 0.05
PING_EVERY = 3


class Watch:
    def __init__(self, router: Router, access: Access) -> None:
        self._router = router
        self._access = access
        self._monitor = Monitor(router)
        self._metrics = Metrics(router, self._monitor)
        self._text = ""
        self._position = -1
        self._made = -math.inf
        self._cost = 0.0
        router.background.append(self._monitor.run)
        self.routes = [
            Route("/v1/status", self.status),
            Route("/v1/status/stream", self.stream),
            Route("/v1/status/history", self.history),
            Route("/v1/status/traffic", self.traffic),
            Route("/v1/clients/{client}", self.client),
            Route("/v1/tail", self.tail),
            Route("/metrics", self.metrics),
            Route("/healthz", self.healthz),
            Route("/livez", self.livez),
        ]

    async def status(self, request: Request) -> Response:
        self._require_view(request)
        return reply(status(self._router, self._monitor))

    async def stream(self, request: Request) -> Response:
        self._require_view(request)
        return EventSourceResponse(self._changes(rights_of(request)), ping=PING_EVERY, sep="\n")

    async def history(self, request: Request) -> Response:
        self._require_view(request)
        return reply({"every": SAMPLED_EVERY, "samples": list(self._monitor.samples)})

    async def traffic(self, request: Request) -> Response:
        self._require_view(request)
        return reply(traffic(self._router))

    async def client(self, request: Request) -> Response:
        self._require_view(request)
        client = self._router.ledger.known_client(check_client_id(request.path_params["client"]))
        return reply(await client_details(self._router, self._monitor, client))

    async def tail(self, request: Request) -> Response:
        rights, query = rights_of(request), queries.read_query(request, queries.Tail)
        for pattern in () if rights.token.view else query.types:
            rights.subscribe(pattern)
        self._router.require_serving()
        return EventSourceResponse(self._passing(rights, query), ping=PING_EVERY, sep="\n")

    async def metrics(self, request: Request) -> Response:
        self._require_view(request)
        return Response(await self._metrics.text(), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    async def healthz(self, request: Request) -> Response:
        try:
            self._router.require_healthy()
        except Refusal as refusal:
            return reply({"accepting_publishes": False, **refusal.body()}, refusal.status)
        number = self._router.settings.cluster.model_dump(exclude_none=True)
        return reply({"accepting_publishes": self._router.publish_refusal() is None, **number})

    async def livez(self, request: Request) -> Response:
        return reply({"alive": True})

    def _require_view(self, request: Request) -> None:
        rights_of(request).view()
        self._router.require_serving()

    def _goes_on(self, rights: Rights) -> bool:
        return not self._router.stopping and self._access.still_holds(rights)

    async def _changes(self, rights: Rights) -> AsyncIterator[dict[str, str]]:
        sent = None
        while self._goes_on(rights):
            if (text := self._latest()) != sent:
                sent = text
                yield {"data": text}
            await asyncio.sleep(EVERY)

    def _latest(self) -> str:
        """One rendering serves every open stream."""
        clock, position = self._router.clock, self._router.log.position
        now = clock.now().steady
        if now - self._made > max(QUIET_EVERY if position == self._position else EVERY * 0.9, self._cost / TIME_SHARE):
            self._text = orjson.dumps(status(self._router, self._monitor)).decode()
            self._made, self._position, self._cost = now, position, min(0.1, clock.now().steady - now)
        return self._text

    async def _passing(self, rights: Rights, query: queries.Tail) -> AsyncIterator[dict[str, str]]:
        """The first message is empty: from then on, nothing passes unseen unless `missed` says so."""
        arrived = asyncio.Event()
        listener = Listener(lambda _: arrived.set(), heeds_delays=False)
        self._router.broadcast.listen(listener, query.types)
        arrived.set()
        try:
            while self._goes_on(rights):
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
            self._router.broadcast.listen(listener, ())
