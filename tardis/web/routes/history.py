"""The HTTP routes that find events, and say what happened to them."""

from starlette.requests import Request
from starlette.responses import Response

from tardis.engine.inspector import Inspector
from tardis.errors import Refusal
from tardis.operations import selection
from tardis.operations.search import search
from tardis.operations.trace import trace
from tardis.operations.traffic import traffic
from tardis.records import Json
from tardis.web import queries
from tardis.web.access import Rights, may
from tardis.web.middleware import rights_of
from tardis.web.queries import read_query
from tardis.web.replies import reply
from tardis.web.routes.search_slots import SearchSlots
from tardis_client.protocol import check_name


class HistoryRoutes:
    """Handles searches, traces, stories and the map's counts."""

    tag = "history"

    def __init__(self, inspector: Inspector, slots: SearchSlots) -> None:
        self._inspector = inspector
        self._slots = slots

    async def search(self, request: Request) -> Response:
        rights_of(request).view()
        query = read_query(request, queries.Paged)
        with self._slots.take():
            wanted = query.filter(self._inspector.now().wall)
            return reply(
                await search(self._inspector, wanted, before=query.cursor, limit=query.limit, preview=query.preview)
            )

    async def trace(self, request: Request) -> Response:
        event_id, query = check_name("id", request.path_params["id"]), read_query(request, queries.Trace)
        with self._slots.take():
            found = await trace(self._inspector, event_id, *query.seq)
        if found is None or (found := _own_part(rights_of(request), found)) is None:
            raise Refusal("not_found", f"no pending or retained event has the id {event_id!r}")
        return reply(found | selection.public(found, query.preview))

    async def traffic(self, request: Request) -> Response:
        rights_of(request).view()
        self._inspector.require_serving()
        return reply(await traffic(self._inspector))


def _own_part(rights: Rights, found: Json) -> Json | None:
    """Cut a trace down to what the token may see, or return None if that is nothing.

    Without `view`, a token sees the events that its ids published or received, and only their deliveries.
    """
    if may(rights.view):
        return found
    may_receive = may(rights.subscribe, found["type"])
    own = [entry for entry in found["deliveries"] if may_receive and may(rights.act_as, entry["client"])]
    published = may(rights.act_as, found["publisher"]) and may(rights.publish, found["type"])
    return found | {"deliveries": own} if own or published else None
