"""The HTTP routes with which operators look at events and act on client ids."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import lru_cache, partial

import orjson
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.types import Send

from tardis.core.client import ClientId
from tardis.core.subscriptions import EARLIEST
from tardis.engine.operator import Operator
from tardis.errors import Refusal
from tardis.operations import delayed, selection, work
from tardis.operations.backup import backup
from tardis.operations.export import Export
from tardis.records import Action
from tardis.web import queries
from tardis.web.access import Access, Rights, may
from tardis.web.bodies import Bodies
from tardis.web.middleware import cleanups_of, rights_of
from tardis.web.queries import read_query
from tardis.web.replies import reply, stored
from tardis.web.routes.search_slots import SearchSlots

LINES = "application/x-ndjson"


class OperationRoutes:
    """Handles exports, lists, bulk actions and backups: it checks rights, and calls `tardis.operations`."""

    tag = "operations"

    def __init__(self, operator: Operator, access: Access, bodies: Bodies, slots: SearchSlots) -> None:
        self._operator = operator
        self._access = access
        self._bodies = bodies
        self._slots = slots

    async def export(self, request: Request) -> Response:
        rights_of(request).view()
        cleanups_of(request).enter_context(self._slots.take())
        wanted = read_query(request, queries.Which).filter(self._operator.now().wall)

        async def lines() -> AsyncGenerator[bytes]:
            horizon = self._operator.horizon
            async for events in Export(self._operator, wanted).slices():
                yield b"".join(orjson.dumps(event) + b"\n" for event in events)
            yield orjson.dumps({"history_from": horizon if (wanted.since or "") < horizon else None}) + b"\n"

        return _GuardedStream(lines(), self._access, rights_of(request))

    async def list(self, request: Request, *, dead: bool) -> Response:
        rights, query = rights_of(request), read_query(request, queries.PagedHeld)
        visible = _visible(request, anything=may(rights.view))
        with self._slots.take():
            client, wanted = self._client(request), query.filter(self._operator.now().wall, visible=visible)
            page = await selection.page(
                self._operator,
                client,
                wanted,
                dead=dead,
                after=query.cursor or 0,
                limit=query.limit,
                preview=query.preview,
            )
        return reply(page)

    async def act(self, request: Request, *, action: Action, dead: bool) -> Response:
        rights = rights_of(request)
        if action in ("bury", "discard"):
            rights.administer()
        visible = _visible(request, anything=may(rights.administer))
        body = await self._bodies.read(request, queries.Act)
        client, wanted = self._client(request), body.filter(self._operator.now().wall, visible=visible)
        job = work.act(self._operator, client, action, wanted, dead=dead, dry_run=body.dry_run)
        return await self._answer_with_job(request, job)

    async def list_delayed(self, request: Request) -> Response:
        rights_of(request).view()
        query = read_query(request, queries.PagedDelayed)
        with self._slots.take():
            wanted, after = query.filter(self._operator.now().wall), query.cursor or 0
            return reply(
                await delayed.page(self._operator, wanted, after=after, limit=query.limit, preview=query.preview)
            )

    async def cancel(self, request: Request) -> Response:
        rights, body = rights_of(request), await self._bodies.read(request, queries.Cancel)
        with self._slots.take():
            wanted = body.filter(self._operator.now().wall)
            return await self._answer_with_job(
                request, delayed.cancel(self._operator, wanted, rights.publish, dry_run=body.dry_run)
            )

    async def replay(self, request: Request) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Replay)
        since, until = body.since or EARLIEST, body.until or "9999"
        if since >= until:
            raise Refusal("invalid", "since must be before until")
        job = work.replay(self._operator, self._client(request), body.types, since, until, dry_run=body.dry_run)
        return await self._answer_with_job(request, job)

    async def pause(self, request: Request, *, paused: bool) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Pause)
        client = self._client(request)
        return reply(await stored(work.set_paused(self._operator, client, set(body.types), paused=paused)))

    async def remove(self, request: Request) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Remove)
        job = work.remove(self._operator, self._client(request), discard=body.discard, dry_run=body.dry_run)
        return await self._answer_with_job(request, job)

    async def backup(self, request: Request) -> Response:
        rights_of(request).administer()
        return _GuardedStream(backup(self._operator), self._access, rights_of(request), "application/octet-stream")

    async def _answer_with_job(self, request: Request, job: work.Job) -> Response:
        """Answer with a job's result, after its progress if the caller accepts lines of JSON."""
        async with self._access.as_long_as(rights_of(request)):
            latest = await anext(job)  # A refusal at the start still gets its status code.
            if LINES not in request.headers.get("accept", ""):
                async for step in job:
                    latest = step
                return reply(latest)

        async def steps() -> AsyncGenerator[bytes]:
            yield orjson.dumps(latest) + b"\n"
            async for step in job:
                yield orjson.dumps(step) + b"\n"

        return _GuardedStream(steps(), self._access, rights_of(request))

    def _client(self, request: Request) -> ClientId:
        return self._operator.known_client(request.path_params["client"])


class _GuardedStream(StreamingResponse):
    """A streamed response that stops if its token is revoked. A refusal on the way becomes its last line."""

    def __init__(self, pieces: AsyncGenerator[bytes], access: Access, rights: Rights, media_type: str = LINES) -> None:
        super().__init__(pieces, media_type=media_type)
        self._pieces = pieces
        self._access = access
        self._rights = rights

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        last = b""
        try:
            # Closed before the last line, which a stalled reader may never take: a backup holds up clean-up.
            async with aclosing(self._pieces), self._access.as_long_as(self._rights):
                async for piece in self._pieces:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
        except Refusal as refusal:
            last = orjson.dumps(refusal.body()) + b"\n"
        await send({"type": "http.response.body", "body": last})


def _visible(request: Request, *, anything: bool) -> Callable[[str], bool]:
    """Make the test for which types the caller may see.

    Unless it may see `anything`, a token reaches only its own ids, and there the types that it may subscribe to.
    """
    if anything:
        return lambda _: True
    rights = rights_of(request)
    rights.act_as(request.path_params["client"])
    return lru_cache(1024)(partial(may, rights.subscribe))
