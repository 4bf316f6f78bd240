"""The HTTP routes that find events, and say what happened to them."""

from starlette.requests import Request
from starlette.responses import Response

from tardis.engine.inspector import Inspector
from tardis.errors import Refusal
from tardis.operations import selection
from tardis.operations.search import search
from tardis.operations.story import story
from tardis.operations.trace import trace
from tardis.operations.traffic import Causes, traffic
from tardis.records import Json
from tardis.web import history_queries, queries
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
        self._causes = Causes(inspector)

    async def search(self, request: Request) -> Response:
        rights_of(request).view()
        query = read_query(request, history_queries.Search)
        with self._slots.reading_for(request) as inspector:
            wanted = query.filter(inspector.now().wall)
            return reply(
                await search(
                    inspector, wanted, query.text, before=query.cursor, limit=query.limit, preview=query.preview
                )
            )

    async def trace(self, request: Request) -> Response:
        event_id, query = check_name("id", request.path_params["id"]), read_query(request, queries.Trace)
        with self._slots.reading_for(request) as inspector:
            found = await trace(inspector, event_id, *query.seq)
        if found is None or (found := _own_part(rights_of(request), found)) is None:
            raise _not_found(event_id)
        return reply(found | selection.public(found, query.preview))

    async def story(self, request: Request) -> Response:
        event_id, query = check_name("id", request.path_params["id"]), read_query(request, history_queries.WhichStory)
        seq, rights = next(iter(query.seq), None), rights_of(request)
        with self._slots.reading_for(request) as inspector:
            found = await story(inspector, event_id, seq, whole=query.whole, elsewhere=query.id, since=query.since)
        events = _own_events(rights, found["events"]) if found else []
        if not found or not (query.id or any(event["id"] == event_id for event in events)):
            raise _not_found(event_id)
        return reply(found | {"events": events})

    async def causes(self, request: Request) -> Response:
        rights_of(request).view()
        with self._slots.take():
            return reply(await self._causes.links())

    async def traffic(self, request: Request) -> Response:
        rights_of(request).view()
        self._inspector.require_serving()
        return reply(await traffic(self._inspector))


def _not_found(event_id: str) -> Refusal:
    return Refusal("not_found", f"no pending or retained event has the id {event_id!r}")


def _own_events(rights: Rights, events: list[Json]) -> list[Json]:
    """The events of a story that the token may see. They tell neither the seq nor the number of the others."""
    if may(rights.view):
        return events
    own = {event["seq"]: part for event in events if (part := _own_part(rights, event))}
    return [
        event | {"cause_seq": event["cause_seq"] if event["cause_seq"] in own else None, "left_out": 0}
        for event in own.values()
    ]


def _own_part(rights: Rights, found: Json) -> Json | None:
    """Cut a trace down to what the token may see, or return None if that is nothing.

    Without `view`, a token sees the events that its ids published or received, and only their deliveries.
    """
    if may(rights.view):
        return found
    may_receive = may(rights.subscribe, found["type"])
    own = [entry for entry in found["deliveries"] if may_receive and may(rights.act_as, entry["client"])]
    for entry in own:  # The event that blocks it may be of a type that the token cannot see.
        if (first := (entry["stop"] or {}).get("first")) and not may(rights.subscribe, first["type"]):
            entry["stop"] = {"reason": "blocked", "message": "Its key is blocked by an earlier event."}
    published = may(rights.act_as, found["publisher"]) and may(rights.publish, found["type"])
    return found | {"deliveries": own} if own or published else None
