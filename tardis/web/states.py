"""The HTTP routes for commits and for reading state, and the reads that the WebSocket shares with them."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tardis.errors import Refusal
from tardis.log import Until
from tardis.place import Record
from tardis.router import Router
from tardis.web import models
from tardis.web.access import Rights
from tardis.web.bodies import Bodies, decode, encode
from tardis.web.gate import rights_of
from tardis.web.queries import read_query
from tardis.web.replies import reply, stored
from tardis_client.protocol import check_client_id, check_name


class States:
    def __init__(self, router: Router, bodies: Bodies) -> None:
        self._router = router
        self._bodies = bodies
        under = "/v1/clients/{client}/"
        self.routes = [
            Route(under + "commit", self.commit, methods=["POST"]),
            Route(under + "state", self.list),
            Route(under + "state/{key:path}", self.one),
            Route(under + "labels", self.labels),
        ]

    async def commit(self, request: Request) -> Response:
        router, rights, client_id = self._router, rights_of(request), check_client_id(request.path_params["client"])
        rights.act_as(client_id)
        commit = _commit_in(await self._bodies.take(request))
        await stored(router.log.has_room())
        own = await router.own_events(client_id, [commit])
        router.settle(client_id, Until.SYNCED, extend=[commit["lease"]]).cancel()  # It is a sign of life too.
        (answer,) = await stored(router.commit(client_id, Until.FILED, [commit], own, rights.publish))
        if "error" in answer:
            raise Refusal(**answer["error"])
        return reply(answer)

    async def one(self, request: Request) -> Response:
        client_id, key = self._client_id(request), check_name("key", request.path_params["key"])
        found = await stored(read_one(self._router, client_id, key, read_query(request, models.WhichFields)))
        if found is None:
            raise Refusal("not_found", f"{client_id!r} has no state for the key {key!r}")
        return reply(found)

    async def list(self, request: Request) -> Response:
        client_id = self._client_id(request)
        return reply(await stored(read_page(self._router, client_id, read_query(request, models.WhichStates))))

    async def labels(self, request: Request) -> Response:
        return reply(await stored(self._router.states.labels(self._client_id(request))))

    def _client_id(self, request: Request) -> str:
        client_id = check_client_id(request.path_params["client"])
        may_read(rights_of(request), client_id)
        self._router.require_serving()
        return self._router.ledger.known_client(client_id).name


def may_read(rights: Rights, client_id: str) -> None:
    if not rights.token.view:
        rights.act_as(client_id)


async def read(router: Router, client_id: str, request: models.AnyRead) -> Record:
    """The fields of the reply to a frame."""
    router.require_serving()
    match request:
        case models.ReadState():
            return {"state": await read_one(router, client_id, request.key, request, request.lease)}
        case models.ReadStates():
            return await read_page(router, client_id, request)
        case models.ReadLabels():
            return await router.states.labels(client_id)


async def read_one(
    router: Router, client_id: str, key: str, which: models.WhichFields, lease: str | None = None
) -> Record | None:
    return await router.states.one(client_id, key, None if which.all else which.field, which.cursor, which.limit, lease)


async def read_page(router: Router, client_id: str, which: models.WhichStates) -> Record:
    return await router.states.page(client_id, which.label, which.damaged, which.cursor, which.limit)


def _commit_in(body: bytearray) -> Record:
    document = decode(body)
    events = document.get("emit") if isinstance(document, dict) else None
    for event in events if isinstance(events, list) else ():
        if isinstance(event, dict) and not isinstance(event.get("payload", ""), str):
            event["payload"] = encode(event["payload"]).decode()
    parsed = models.parse(models.Commit.model_validate_json, encode(document))
    commit = parsed.model_dump(exclude_none=True, exclude_unset=True)
    if parsed.state and "head" in parsed.state.model_fields_set:  # Only there does null mean something.
        commit["state"]["head"] = parsed.state.head
    return commit
