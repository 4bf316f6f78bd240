"""The HTTP routes for commits and for reading state, and the reads that the WebSocket shares with them."""

from starlette.requests import Request
from starlette.responses import Response

from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.records import Json
from tardis.web import frames, models
from tardis.web.bodies import Bodies
from tardis.web.middleware import rights_of
from tardis.web.parsing import ON_THE_LOOP, by_size, decode, encode, parse
from tardis.web.queries import read_query
from tardis.web.replies import reply, stored
from tardis_client.protocol import check_client_id, check_name


class StateRoutes:
    """Handles commits, and reads of a client id's state."""

    tag = "state"

    def __init__(self, router: Router, bodies: Bodies) -> None:
        self._router = router
        self._bodies = bodies

    async def commit(self, request: Request) -> Response:
        router, rights, client_id = self._router, rights_of(request), check_client_id(request.path_params["client"])
        rights.act_as(client_id)
        body = await self._bodies.take(request)
        commit = await by_size(router, len(body), lambda: _commit_in(body))
        if len(body) > ON_THE_LOOP:
            await router.wait_for_turn()
        producer = await stored(router.producer())
        (answer,) = await stored(producer.commit(client_id, commit, rights.publish))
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
        return reply(await stored(self._router.read_labels(self._client_id(request))))

    def _client_id(self, request: Request) -> str:
        client_id = check_client_id(request.path_params["client"])
        rights_of(request).read_state(client_id)
        self._router.require_client(client_id)
        return client_id


async def read(router: Router, client_id: str, request: frames.AnyRead) -> Json:
    """Serve a frame that reads state, and return the fields of its reply."""
    match request:
        case frames.StateFrame():
            return {"state": await read_one(router, client_id, request.key, request, request.lease)}
        case frames.StatesFrame():
            return await read_page(router, client_id, request)
        case frames.LabelsFrame():
            return await router.read_labels(client_id)


async def read_one(
    router: Router, client_id: str, key: str, which: models.WhichFields, lease: str | None = None
) -> Json | None:
    return await router.read_state(client_id, key, None if which.all else which.field, which.cursor, which.limit, lease)


async def read_page(router: Router, client_id: str, which: models.WhichStates) -> Json:
    return await router.read_states(client_id, which.label, which.damaged, which.cursor, which.limit)


def _commit_in(body: bytearray) -> Json:
    """Validate a commit's body, after turning payloads that are not strings into their JSON text."""
    document = decode(body)
    events = document.get("emit") if isinstance(document, dict) else None
    for event in events if isinstance(events, list) else ():
        if isinstance(event, dict) and not isinstance(event.get("payload", ""), str):
            event["payload"] = encode(event["payload"]).decode()
    parsed = parse(models.Commit.model_validate_json, encode(document))
    commit = parsed.model_dump(exclude_none=True, exclude_unset=True)
    if parsed.state and "head" in parsed.state.model_fields_set:  # Only there does null mean something.
        commit["state"]["head"] = parsed.state.head
    return commit
