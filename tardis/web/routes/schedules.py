"""The HTTP routes for schedules."""

from starlette.requests import Request
from starlette.responses import Response

from tardis.core.client import ClientId
from tardis.core.schedules import tick_id
from tardis.engine.operator import Operator
from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.operations.schedules import every_schedule
from tardis.operations.work import log
from tardis.web.middleware import rights_of
from tardis.web.replies import reply, stored
from tardis_client.protocol.schedules import tick_type


class ScheduleRoutes:
    """Lists, runs and removes schedules. A token that may act as a client id may do all three to its schedules."""

    tag = "schedules"

    def __init__(self, router: Router, operator: Operator) -> None:
        self._router = router
        self._operator = operator

    async def list(self, request: Request) -> Response:
        if not (rights := rights_of(request)).token.clients:
            rights.view()
        self._operator.require_serving()
        schedules = await every_schedule(self._operator)
        return reply({"schedules": [each for each in schedules if rights.may_see(each["client"])]})

    async def run(self, request: Request) -> Response:
        client, event_type = self._schedule(request)
        tick, is_new = await stored(self._operator.run_schedule(client, event_type))
        log.info("the schedule %r was run out of turn", event_type)
        return reply({"id": tick_id(event_type, tick["at"]), **tick, "new": is_new})

    async def remove(self, request: Request) -> Response:
        client, event_type = self._schedule(request)
        discarded = await stored(self._router.unsubscribe(client.name, [event_type], discard=True))
        log.info("the schedule %r was removed", event_type)
        return reply({"discarded": discarded})

    def _schedule(self, request: Request) -> tuple[ClientId, str]:
        """The client id in the path, and the type of the ticks of the schedule that it names."""
        rights_of(request).act_as(request.path_params["client"])
        client, name = self._operator.known_client(request.path_params["client"]), request.path_params["name"]
        if (event_type := tick_type(client.name, name)) not in client.timings:
            raise Refusal("not_found", f"{client.name!r} has no schedule {name!r}")
        return client, event_type
