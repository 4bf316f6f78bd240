"""The HTTP routes for schedules."""

from starlette.requests import Request
from starlette.responses import Response

from tardis.core.client import ClientId
from tardis.engine.operator import Operator
from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.operations.removal import unsubscribe
from tardis.operations.schedule_actions import run_schedule
from tardis.operations.schedules import every_schedule
from tardis.web import queries
from tardis.web.bodies import Bodies
from tardis.web.middleware import rights_of
from tardis.web.replies import reply
from tardis.web.routes.jobs import Jobs
from tardis_client.protocol.schedules import tick_type


class ScheduleRoutes:
    """Lists, runs and removes schedules. A token that may act as a client id may do all three to its schedules."""

    tag = "schedules"

    def __init__(self, router: Router, operator: Operator, bodies: Bodies, jobs: Jobs) -> None:
        self._router = router
        self._operator = operator
        self._bodies = bodies
        self._jobs = jobs

    async def list(self, request: Request) -> Response:
        if not (rights := rights_of(request)).token.clients:
            rights.view()
        self._operator.require_serving()
        schedules = await every_schedule(self._operator)
        return reply({"schedules": [each for each in schedules if rights.may_see(each["client"])]})

    async def run(self, request: Request) -> Response:
        body, (client, event_type) = await self._bodies.read(request, queries.DryRun), self._schedule(request)
        job = run_schedule(self._operator, client, event_type, dry_run=body.dry_run)
        return await self._jobs.answer_briefly(request, job)

    async def remove(self, request: Request) -> Response:
        body, (client, event_type) = await self._bodies.read(request, queries.DryRun), self._schedule(request)
        job = unsubscribe(self._router, self._operator, client, [event_type], discard=True, dry_run=body.dry_run)
        return await self._jobs.answer_briefly(request, job)

    def _schedule(self, request: Request) -> tuple[ClientId, str]:
        """The client id in the path, and the type of the ticks of the schedule that it names."""
        rights_of(request).act_as(request.path_params["client"])
        client, name = self._operator.known_client(request.path_params["client"]), request.path_params["name"]
        if (event_type := tick_type(client.name, name)) not in client.timings:
            raise Refusal("not_found", f"{client.name!r} has no schedule {name!r}")
        return client, event_type
