"""The HTTP routes with which a service in any language publishes and consumes."""

import asyncio
from functools import partial

import orjson
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from tardis.core.clock import stamp
from tardis.core.settlement import Reports, Settlement
from tardis.core.submission import Submission
from tardis.engine.operator import Operator
from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.operations.removal import unsubscribe
from tardis.records import Json
from tardis.web import models
from tardis.web.access import Access, Rights
from tardis.web.bodies import Bodies, events_in
from tardis.web.cloudevents import incoming, outgoing
from tardis.web.middleware import rights_of
from tardis.web.parsing import ON_THE_LOOP, by_size
from tardis.web.queries import Publishing, read_query
from tardis.web.replies import reply, stored
from tardis.web.routes.jobs import Jobs
from tardis_client.protocol import check_client_id, check_name
from tardis_client.protocol.events import EVENT_FIELDS

ANONYMOUS = "http"


class EventRoutes:
    """Handles publishing, pulling, settling and unsubscribing."""

    tag = "events"

    def __init__(self, router: Router, operator: Operator, access: Access, bodies: Bodies, jobs: Jobs) -> None:
        self._operator = operator
        self._jobs = jobs
        self._router = router
        self._access = access
        self._bodies = bodies

    async def publish(self, request: Request) -> Response:
        router, rights, body = self._router, rights_of(request), await self._bodies.take(request)
        if not router.has_room:
            await stored(router.producer())  # The body waits as bytes, which is how the budget counts it.
        named = read_query(request, Publishing).publisher if request.scope["query_string"] else None
        parsing = by_size(
            router, len(body), partial(_publishing, request.headers, body, rights, named), needs_room=True
        )
        publishers, events, is_array = await (parsing if len(body) <= ON_THE_LOOP else stored(parsing))
        is_small = not is_array and len(body) <= ON_THE_LOOP
        if is_small and (receipt := router.publish_one(publishers[0], events[0], rights.publish)):
            return reply(await stored(receipt))
        submission = await by_size(router, len(body), lambda: Submission.of(events, rights.publish))
        if not await router.check(submission):
            await router.wait_for_turn()
        producer = await stored(router.producer())
        self._access.require(rights)
        receipts = await stored(producer.publish(publishers, submission))
        return reply(receipts if is_array else receipts[0])

    async def cancel_timer(self, request: Request) -> Response:
        rights_of(request).publish_any()
        name, key = check_name("timer", request.path_params["name"]), read_query(request, models.WhichTimer).key
        outcome = await self._router.cancel_timer(name, key, rights_of(request).publish)
        return reply({"cancelled": await stored(outcome)})

    async def pull(self, request: Request) -> Response:
        """Wait for events and lease them, unless the caller hangs up or its token is revoked first."""
        client_id, rights = _client_id(request), rights_of(request)
        pull = await self._bodies.read(request, models.Pull)
        if (pull.max > 1 or pull.takes_batches) and pull.cloudevents in ("binary", "structured"):
            raise Refusal("invalid", f'max: {pull.cloudevents} mode carries one event; use "batch" for more')
        declarations = pull.all_declarations()
        for declaration in declarations:
            rights.subscribe(declaration.pattern)

        async def take() -> list[bytes]:
            limits, newest = pull.client.options() if pull.client else None, not pull.keep_options
            events = self._router.pull(
                client_id, pull.node, declarations, pull.max, pull.wait, limits, newest=newest, holding=pull.holding
            )
            return await stored(events, pull.wait)

        pulling = asyncio.ensure_future(take())
        # With the body read, the next message says that the caller is gone. Events must not be leased to it.
        gone = asyncio.ensure_future(request.receive())
        try:
            with self._access.lasting(rights, pulling.cancel):
                await asyncio.wait([pulling, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            pulling.cancel()
            gone.cancel()
        if not pulling.done() or pulling.cancelled():
            self._access.require(rights)
            raise ClientDisconnect
        delivery = self._router.settings.delivery
        lease_seconds = min(delivery.ack_timeout, delivery.node_timeout)
        if pull.cloudevents:
            translate = partial(outgoing.answer, pull.cloudevents, pulling.result(), lease_seconds)
            return await by_size(self._router, sum(map(len, pulling.result())), translate)
        return reply(
            {
                "events": list(map(orjson.Fragment, pulling.result())),
                "lease_seconds": lease_seconds,
                "handler_limit": delivery.handler_limit,
                "time": stamp(self._router.wall_time()),
            }
        )

    async def ack(self, request: Request) -> Response:
        client_id, body = _client_id(request), await self._bodies.read(request, models.Settle)
        return await self._settle(client_id, Reports(ack=body.leases))

    async def extend(self, request: Request) -> Response:
        client_id, body = _client_id(request), await self._bodies.read(request, models.Settle)
        return await self._settle(client_id, Reports(extend=body.leases))

    async def nack(self, request: Request) -> Response:
        client_id, body = _client_id(request), await self._bodies.read(request, models.SettleFailed)
        return await self._settle(client_id, body.reports())

    async def release(self, request: Request) -> Response:
        client_id, body = _client_id(request), await self._bodies.read(request, models.Settle)
        return await self._settle(client_id, Reports(release=body.leases))

    async def unsubscribe(self, request: Request) -> Response:
        client_id, body = _client_id(request), await self._bodies.read(request, models.Unsubscribe)
        if body.discard:
            rights_of(request).administer()
        for pattern in body.types:
            rights_of(request).subscribe(pattern)
        client = self._operator.known_client(client_id)
        job = unsubscribe(self._router, self._operator, client, body.types, discard=body.discard, dry_run=body.dry_run)
        return await self._jobs.answer_briefly(request, job)

    async def _settle(self, client_id: str, reports: Reports) -> Response:
        answer = Settlement()
        for number, part in enumerate(reports.parts()):
            if number:
                await self._router.wait_for_turn()
            settled = self._router.settle(
                client_id, ack=part.ack, nack=part.nack, release=part.release, extend=part.extend, split=part.split
            )
            answer = answer.plus(await stored(settled))
        return reply({"unknown": answer.unknown, "stale": answer.stale})


def _publishing(
    headers: Headers, body: bytearray, rights: Rights, named: str | None
) -> tuple[list[str], list[Json], bool]:
    """Each event's publisher, the events, and whether they came as an array."""
    events, is_array = incoming.events_in(headers, body) if incoming.is_cloudevents(headers) else events_in(body)
    publishers = [event.publisher or _default_publisher(rights, named) for event in events]
    for publisher in dict.fromkeys(publishers):
        rights.act_as(publisher)
    return publishers, [{name: getattr(event, name) for name in EVENT_FIELDS} for event in events], is_array


def _client_id(request: Request) -> str:
    """The client id in the path, which the token must be allowed to act as."""
    client_id = check_client_id(request.path_params["client"])
    rights_of(request).act_as(client_id)
    return client_id


def _default_publisher(rights: Rights, named: str | None) -> str:
    """The publisher of events that name none: the one in the URL, else the token's only client id, else `http`."""
    if named is not None:
        return named
    clients = rights.token.clients
    if len(clients) == 1 and "*" not in clients[0]:
        return check_client_id(clients[0])
    try:
        rights.act_as(ANONYMOUS)
    except Refusal as refusal:
        raise Refusal(refusal.code, f'{refusal.message}; name one of its ids in "publisher"') from None
    return ANONYMOUS
