"""The Starlette application: the table's routes and the WebSocket, with errors turned into refusals."""

from functools import partial

import orjson
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Match, Route, WebSocketRoute
from starlette.types import ASGIApp

from tardis.engine.engine import Engine
from tardis.errors import Refusal
from tardis.operations.monitor import Monitor
from tardis.web.access import Access
from tardis.web.bodies import Bodies
from tardis.web.middleware import AccessMiddleware
from tardis.web.replies import refuse
from tardis.web.routes.events import EventRoutes
from tardis.web.routes.files import FileRoutes
from tardis.web.routes.flows import FlowRoutes
from tardis.web.routes.history import HistoryRoutes
from tardis.web.routes.jobs import Jobs
from tardis.web.routes.operations import OperationRoutes
from tardis.web.routes.schedules import ScheduleRoutes
from tardis.web.routes.search_slots import SearchSlots
from tardis.web.routes.state import StateRoutes
from tardis.web.routes.status import StatusRoutes
from tardis.web.routes.table import ENDPOINTS, RouteGroup
from tardis.web.routes.websocket import serve_socket
from tardis_client.protocol import Invalid


def create_app(engine: Engine, access: Access) -> ASGIApp:
    """Build the application that serves an engine, and add the status monitor to the engine's jobs."""
    router, monitor = engine.router, Monitor(engine.inspector)
    engine.add_job(monitor.run)
    bodies, slots, jobs = Bodies(router), SearchSlots(engine.inspector), Jobs(access)
    groups: list[RouteGroup] = [
        EventRoutes(router, engine.operator, access, bodies, jobs),
        FlowRoutes(router, engine.operator, access, bodies),
        HistoryRoutes(engine.inspector, slots),
        OperationRoutes(engine.operator, access, bodies, slots, jobs),
        StateRoutes(router, bodies),
        ScheduleRoutes(router, engine.operator, bodies, jobs),
        StatusRoutes(engine.inspector, monitor, access),
        FileRoutes(_openapi_document),
    ]
    routes = [
        Route(endpoint.pattern, partial(endpoint.handler, group), methods=[endpoint.method])
        for group in groups
        for endpoint in ENDPOINTS[type(group)]
    ]
    app = Starlette(
        routes=[*routes, WebSocketRoute("/v1/ws", partial(serve_socket, router, engine.operator, access))],
        # Starlette raises again after the handler for `Exception`, so that it is logged.
        exception_handlers=dict.fromkeys((Refusal, Invalid, HTTPException, ClientDisconnect, Exception), _refuse),
    )
    app.router.redirect_slashes = False
    return AccessMiddleware(app, access)


def _openapi_document() -> bytes:
    from tardis.web.openapi.document import document  # Its models would slow the router's start.

    return orjson.dumps(document(), option=orjson.OPT_APPEND_NEWLINE)


async def _refuse(request: Request, error: Exception) -> Response:
    """Answer any error in the shape of a refusal."""
    match error:
        case Refusal():
            return refuse(error)
        case Invalid():
            return refuse(Refusal(error.code, str(error)))
        case ClientDisconnect():
            return refuse(Refusal("invalid", "the body was cut short"))
        case HTTPException(status_code=405):
            response = refuse(Refusal("method_not_allowed", f"this path does not take {request.method}"))
            routes = [route for route in request.app.routes if route.matches(request.scope)[0] is Match.PARTIAL]
            methods = {method for route in routes for method in route.methods}
            response.headers["Allow"] = ", ".join(sorted(methods))
            return response
        case HTTPException():
            return refuse(Refusal("not_found", f"there is nothing at {request.scope['path'][:512]!r}"))
    return refuse(Refusal("internal", "the router failed on this request; its log says why"))
