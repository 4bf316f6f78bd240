"""The Starlette application: its routes, the page, and errors turned into refusals."""

from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import FileResponse, Response
from starlette.routing import Match, Mount, Route, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from tardis.errors import Refusal
from tardis.router import Router
from tardis.web.access import Access
from tardis.web.api import Api
from tardis.web.bodies import Bodies
from tardis.web.gate import Gate
from tardis.web.operate import Operate
from tardis.web.replies import refuse
from tardis.web.states import States
from tardis.web.watch import Watch
from tardis.web.websocket import serve_socket
from tardis_client.protocol import Invalid

PAGE = Path(__file__).with_name("page")


def create_app(router: Router, access: Access) -> ASGIApp:
    bodies = Bodies(router.settings.limits.message)
    app = Starlette(
        routes=[
            *Api(router, access, bodies).routes,
            *Operate(router, access, bodies).routes,
            *States(router, bodies).routes,
            *Watch(router, access).routes,
            WebSocketRoute("/v1/ws", partial(serve_socket, router, access)),
            Route("/", _page),
            Mount("/page", StaticFiles(directory=PAGE)),
        ],
        # Starlette raises again after the handler for `Exception`, so that it is logged.
        exception_handlers=dict.fromkeys((Refusal, Invalid, HTTPException, ClientDisconnect, Exception), _refuse),
    )
    app.router.redirect_slashes = False
    return Gate(app, access)


async def _page(request: Request) -> Response:
    return FileResponse(PAGE / "index.html")


async def _refuse(request: Request, error: Exception) -> Response:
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
            methods = {method for route in routes for method in route.methods} or {"GET", "HEAD"}
            response.headers["Allow"] = ", ".join(sorted(methods))
            return response
        case HTTPException():
            return refuse(Refusal("not_found", f"there is nothing at {request.scope['path'][:512]!r}"))
    return refuse(Refusal("internal", "the router failed on this request; its log says why"))
