"""The HTTP requests with which operators look at events and act on client ids."""

from collections.abc import AsyncGenerator, Callable, Iterator
from contextlib import aclosing, contextmanager
from functools import lru_cache, partial

import orjson
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import Send

from tardis.core import actions
from tardis.core.actions import Action
from tardis.core.client import ClientId
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment
from tardis.core.subscriptions import EARLIEST
from tardis.errors import Refusal
from tardis.log import Until
from tardis.operations import selection, work
from tardis.operations.backup import backup
from tardis.operations.export import Export
from tardis.operations.search import search
from tardis.operations.trace import trace
from tardis.place import Record
from tardis.router import Router
from tardis.web import queries
from tardis.web.access import Access, Rights
from tardis.web.bodies import Bodies
from tardis.web.gate import ending_of, rights_of
from tardis.web.queries import read_query
from tardis.web.replies import reply, stored
from tardis_client.protocol import check_client_id, check_name

LINES = "application/x-ndjson"
MAX_AT_ONCE = 16
"""Searches, traces and lists under way. They share one thread, so more would only wait."""

_ACTIONS: dict[str, Action] = {
    "pending/retry": "hurry",
    "pending/dead": "bury",
    "pending/discard": "discard",
    "dead/resend": "resend",
    "dead/discard": "discard",
}


class Operate:
    def __init__(self, router: Router, access: Access, bodies: Bodies) -> None:
        self._router = router
        self._access = access
        self._bodies = bodies
        self._looking = 0
        under = "/v1/clients/{client}/"
        self.routes = [
            Route("/v1/events", self.search),
            Route("/v1/events/{id:path}", self.trace),
            Route("/v1/export", self.export),
            Route("/v1/backup", self.backup),
            Route(under + "pending", partial(self.list, dead=False)),
            Route(under + "dead", partial(self.list, dead=True)),
            *(Route(under + path, partial(self.act, path=path), methods=["POST"]) for path in _ACTIONS),
            Route(under + "replay", self.replay, methods=["POST"]),
            Route(under + "pause", partial(self.pause, change=actions.pause), methods=["POST"]),
            Route(under + "resume", partial(self.pause, change=actions.resume), methods=["POST"]),
            Route(under + "remove", self.remove, methods=["POST"]),
        ]

    async def search(self, request: Request) -> Response:
        rights_of(request).view()
        query = read_query(request, queries.Paged)
        with self._look():
            wanted = query.filter(self._router.clock.now().wall)
            return reply(
                await search(self._router, wanted, before=query.cursor, limit=query.limit, preview=query.preview)
            )

    async def export(self, request: Request) -> Response:
        rights_of(request).view()
        ending_of(request).enter_context(self._look())
        wanted = read_query(request, queries.Which).filter(self._router.clock.now().wall)

        async def lines() -> AsyncGenerator[bytes]:
            horizon = self._router.ledger.horizon
            async for events in Export(self._router, wanted).slices():
                yield b"".join(orjson.dumps(event) + b"\n" for event in events)
            yield orjson.dumps({"history_from": horizon if (wanted.since or "") < horizon else None}) + b"\n"

        return _Lines(lines(), self._access, rights_of(request))

    async def trace(self, request: Request) -> Response:
        event_id, query = check_name("id", request.path_params["id"]), read_query(request, queries.Trace)
        with self._look():
            found = await trace(self._router, event_id, *query.seq)
        if found is None or (found := _own_part(rights_of(request), found)) is None:
            raise Refusal("not_found", f"no pending or retained event has the id {event_id!r}")
        return reply(found | selection.public(found, query.preview))

    async def list(self, request: Request, *, dead: bool) -> Response:
        rights, query = rights_of(request), read_query(request, queries.PagedHeld)
        visible = _visible(request, anything=_may(rights.view))
        with self._look():
            client, wanted = self._client(request), query.filter(self._router.clock.now().wall, visible=visible)
            page = await selection.page(
                self._router,
                client,
                wanted,
                dead=dead,
                after=query.cursor or 0,
                limit=query.limit,
                preview=query.preview,
            )
        return reply(page)

    async def act(self, request: Request, *, path: str) -> Response:
        rights, action = rights_of(request), _ACTIONS[path]
        if action in ("bury", "discard"):
            rights.administer()
        visible = _visible(request, anything=_may(rights.administer))
        body = await self._bodies.read(request, queries.Act)
        client, wanted = self._client(request), body.filter(self._router.clock.now().wall, visible=visible)
        job = work.act(self._router, client, action, wanted, dead=path.startswith("dead"), dry_run=body.dry_run)
        return await self._run(request, job)

    async def replay(self, request: Request) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Replay)
        since, until = body.since or EARLIEST, body.until or "9999"
        if since >= until:
            raise Refusal("invalid", "since must be before until")
        job = work.replay(self._router, self._client(request), body.types, since, until, dry_run=body.dry_run)
        return await self._run(request, job)

    async def pause(
        self, request: Request, *, change: Callable[[Ledger, ClientId, set[str], Moment], None]
    ) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Pause)
        client = self._client(request)
        change(self._router.ledger, client, set(body.types), self._router.clock.now())
        work.log.info("%r is now paused for %s", client.name, sorted(client.paused) or "no type")
        return reply(await stored(self._router.log.after(Until.SYNCED, {"paused": sorted(client.paused)})))

    async def remove(self, request: Request) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Remove)
        job = work.remove(self._router, self._client(request), discard=body.discard, dry_run=body.dry_run)
        return await self._run(request, job)

    async def backup(self, request: Request) -> Response:
        rights_of(request).administer()
        self._router.require_healthy()
        return _Lines(backup(self._router), self._access, rights_of(request), "application/octet-stream")

    async def _run(self, request: Request, job: work.Job) -> Response:
        """The job's result; or for a caller that accepts lines of JSON, its progress and then its result."""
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

        return _Lines(steps(), self._access, rights_of(request))

    def _client(self, request: Request) -> ClientId:
        self._router.require_serving()
        return self._router.ledger.known_client(check_client_id(request.path_params["client"]))

    @contextmanager
    def _look(self) -> Iterator[None]:
        self._router.require_serving()
        if self._looking >= MAX_AT_ONCE:
            raise Refusal("limit_reached", f"{MAX_AT_ONCE} searches are under way, which is the limit; try again")
        self._looking += 1
        try:
            yield
        finally:
            self._looking -= 1


class _Lines(StreamingResponse):
    """A refusal on the way is its last line, as when its token is revoked."""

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


def _may(check: Callable[..., None], *arguments: str) -> bool:
    try:
        check(*arguments)
    except Refusal:
        return False
    return True


def _visible(request: Request, *, anything: bool) -> Callable[[str], bool]:
    """Short of a wider right, a token reaches only its own ids, and there the types that it may subscribe to."""
    if anything:
        return lambda _: True
    rights = rights_of(request)
    rights.act_as(request.path_params["client"])
    return lru_cache(1024)(partial(_may, rights.subscribe))


def _own_part(rights: Rights, found: Record) -> Record | None:
    """Without `view`, a token sees the events that its ids published or received, and only their deliveries."""
    if _may(rights.view):
        return found
    may_receive = _may(rights.subscribe, found["type"])
    own = [entry for entry in found["deliveries"] if may_receive and _may(rights.act_as, entry["client"])]
    published = _may(rights.act_as, found["publisher"]) and _may(rights.publish, found["type"])
    return found | {"deliveries": own} if own or published else None
