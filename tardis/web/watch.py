"""Watching the router: its status once or as a stream, and the health probes."""

import asyncio
import math
from collections.abc import AsyncIterator

import orjson
from sse_starlette import EventSourceResponse
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tardis.errors import Refusal
from tardis.router import Router
from tardis.status import status
from tardis.web.access import Access, Rights
from tardis.web.gate import rights_of
from tardis.web.replies import reply

EVERY = 0.25
QUIET_EVERY = 1.0
"""With nothing written to the journal, only nodes can have changed, and a slower look will do."""
PING_EVERY = 3


class Watch:
    def __init__(self, router: Router, access: Access) -> None:
        self._router = router
        self._access = access
        self._text = ""
        self._position = -1
        self._made = -math.inf
        self.routes = [
            Route("/v1/status", self.status),
            Route("/v1/status/stream", self.stream),
            Route("/healthz", self.healthz),
            Route("/livez", self.livez),
        ]

    async def status(self, request: Request) -> Response:
        rights_of(request).view()
        return reply(status(self._router))

    async def stream(self, request: Request) -> Response:
        rights_of(request).view()
        self._router.require_serving()
        return EventSourceResponse(self._changes(rights_of(request)), ping=PING_EVERY, sep="\n")

    async def healthz(self, request: Request) -> Response:
        try:
            self._router.require_healthy()
        except Refusal as refusal:
            return reply({"accepting_publishes": False, **refusal.body()}, refusal.status)
        return reply({"accepting_publishes": self._router.publish_refusal() is None})

    async def livez(self, request: Request) -> Response:
        return reply({"alive": True})

    async def _changes(self, rights: Rights) -> AsyncIterator[dict[str, str]]:
        sent = None
        while not self._router.stopping and self._access.still_holds(rights):
            if (text := self._latest()) != sent:
                sent = text
                yield {"data": text}
            await asyncio.sleep(EVERY)

    def _latest(self) -> str:
        """One rendering serves every open stream."""
        now, position = self._router.clock.now().steady, self._router.log.position
        if now - self._made > (QUIET_EVERY if position == self._position else EVERY * 0.9):
            self._text = orjson.dumps(status(self._router)).decode()
            self._made, self._position = now, position
        return self._text
