"""The HTTP routes with which operators look at events and act on client ids."""

from collections.abc import AsyncGenerator, Callable
from functools import lru_cache, partial

import orjson
from starlette.requests import Request
from starlette.responses import Response

from tardis.core.client import ClientId
from tardis.core.subscriptions import EARLIEST
from tardis.engine.operator import Operator
from tardis.errors import Refusal
from tardis.operations import delayed, pauses, removal, replay, selection, work
from tardis.operations.backup import backup
from tardis.operations.export import Export
from tardis.records import Action
from tardis.web import queries
from tardis.web.access import Access, may
from tardis.web.bodies import Bodies
from tardis.web.middleware import cleanups_of, rights_of
from tardis.web.queries import read_query
from tardis.web.replies import reply
from tardis.web.routes.jobs import Jobs
from tardis.web.routes.search_slots import SearchSlots
from tardis.web.routes.streams import GuardedStream
from tardis_client.protocol import check_name


class OperationRoutes:
    """Handles exports, lists, bulk actions and backups: it checks rights, and calls `tardis.operations`."""

    tag = "operations"

    def __init__(self, operator: Operator, access: Access, bodies: Bodies, slots: SearchSlots, jobs: Jobs) -> None:
        self._operator = operator
        self._access = access
        self._bodies = bodies
        self._slots = slots
        self._jobs = jobs

    async def export(self, request: Request) -> Response:
        rights_of(request).view()
        cleanups_of(request).enter_context(self._slots.take())
        wanted = read_query(request, queries.Which).filter(self._operator.now().wall)

        async def lines() -> AsyncGenerator[bytes]:
            horizon = self._operator.horizon
            async for events in Export(self._operator, wanted).slices():
                yield b"".join(orjson.dumps(event) + b"\n" for event in events)
            yield orjson.dumps({"history_from": horizon if (wanted.since or "") < horizon else None}) + b"\n"

        return GuardedStream(lines(), self._access, rights_of(request))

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
        return await self._jobs.answer(request, job)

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
            return await self._jobs.answer(
                request, delayed.cancel(self._operator, wanted, rights.publish, dry_run=body.dry_run)
            )

    async def replay(self, request: Request) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Replay)
        since, until = body.since or EARLIEST, body.until or "9999"
        if since >= until:
            raise Refusal("invalid", "since must be before until")
        job = replay.replay(self._operator, self._client(request), body.types, since, until, dry_run=body.dry_run)
        return await self._jobs.answer(request, job)

    async def pause(self, request: Request, *, paused: bool) -> Response:
        rights_of(request).administer()
        body = await self._bodies.read(request, queries.Pause)
        client, patterns = self._client(request), set(body.types)
        if paused:
            job = pauses.pause(self._operator, client, patterns, dry_run=body.dry_run)
        else:
            job = pauses.resume(self._operator, client, patterns, exact=body.exact, dry_run=body.dry_run)
        return await self._jobs.answer_briefly(request, job)

    async def remove(self, request: Request) -> Response:
        rights_of(request).administer()
        body, client = await self._bodies.read(request, queries.Remove), self._client(request)
        if body.dry_run:
            return await self._jobs.answer(request, removal.count_remove(self._operator, client))
        return await self._jobs.answer(request, removal.remove(self._operator, client, discard=body.discard))

    async def confirm(self, request: Request) -> Response:
        """The rights were checked at the dry run, and only a token with the same ones finds its plan."""
        body = await self._bodies.read(request, queries.Confirm)
        self._operator.require_serving()
        name = check_name("plan", request.path_params["id"])
        return await self._jobs.confirm(request, name, discard_new=body.discard_new)

    async def backup(self, request: Request) -> Response:
        rights_of(request).administer()
        return GuardedStream(backup(self._operator), self._access, rights_of(request), "application/octet-stream")

    def _client(self, request: Request) -> ClientId:
        return self._operator.known_client(request.path_params["client"])


def _visible(request: Request, *, anything: bool) -> Callable[[str], bool]:
    """Make the test for which types the caller may see.

    Unless it may see `anything`, a token reaches only its own ids, and there the types that it may subscribe to.
    """
    if anything:
        return lambda _: True
    rights = rights_of(request)
    rights.act_as(request.path_params["client"])
    return lru_cache(1024)(partial(may, rights.subscribe))
