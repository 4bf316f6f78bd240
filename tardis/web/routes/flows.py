"""The HTTP routes for flows: apps, drawn flows and runs."""

import importlib
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import Response

from tardis.engine.operator import Operator
from tardis.engine.router import Router
from tardis.errors import Refusal
from tardis.operations.flows.engine_ids import id_of
from tardis.records import Json
from tardis.web import flow_queries
from tardis.web.access import Access
from tardis.web.bodies import Bodies
from tardis.web.middleware import rights_of
from tardis.web.replies import reply, stored

if TYPE_CHECKING:
    from tardis.operations.flows.app import LocalApp
    from tardis.operations.flows.runs import LocalRuns


class FlowRoutes:
    """Shows flows and runs to a token that may view, and takes deploys from an admin."""

    tag = "flows"

    def __init__(self, router: Router, operator: Operator, access: Access, bodies: Bodies) -> None:
        self._router = router
        self._operator = operator
        self._access = access
        self._bodies = bodies
        self._is_imported = False

    async def app(self, request: Request) -> Response:
        return await _answer((await self._app(request)).describe())

    async def flow(self, request: Request) -> Response:
        return await _answer((await self._app(request)).describe_flow(request.path_params["flow"]))

    async def check(self, request: Request) -> Response:
        app, body = await self._app(request), await self._bodies.read(request, flow_queries.FlowText)
        return await _answer(app.check(body.text, partial(self._workers_may, request), is_toml=body.format == "toml"))

    async def deploy(self, request: Request) -> Response:
        (rights := rights_of(request)).administer()
        app, body = await self._app(request), await self._bodies.read(request, flow_queries.FlowDeploy)
        self._access.require(rights)
        may, is_toml = partial(self._workers_may, request), body.format == "toml"
        return await _answer(app.deploy(body.text, body.version, rights.token.name, may, is_toml=is_toml))

    async def change(self, request: Request, action: str) -> Response:
        (rights := rights_of(request)).administer()
        app, body = await self._app(request), await self._bodies.read(request, flow_queries.FlowVersion)
        self._access.require(rights)
        may = partial(self._workers_may, request)
        return await _answer(app.change(request.path_params["flow"], action, body.version, rights.token.name, may))

    async def run(self, request: Request) -> Response:
        return await _answer((await self._runs(request)).read(request.path_params["key"]))

    async def preview(self, request: Request) -> Response:
        runs, body = await self._runs(request), await self._bodies.read(request, flow_queries.RunRequest)
        return await _answer(runs.preview(body.kind, body.key, body.name, body.props))

    async def _app(self, request: Request) -> "LocalApp":
        await self._prepare(request)
        from tardis.operations.flows.app import LocalApp

        return LocalApp(self._router, self._operator, request.path_params["app"])

    async def _runs(self, request: Request) -> "LocalRuns":
        await self._prepare(request)
        from tardis.operations.flows.runs import LocalRuns

        return LocalRuns(self._router, self._operator, request.path_params["app"], request.path_params["flow"])

    async def _prepare(self, request: Request) -> None:
        """Check the right to view, and import flows on a thread, where that holds up no routing."""
        rights_of(request).view()
        self._operator.require_serving()
        if not self._is_imported:
            await self._operator.in_thread(partial(importlib.import_module, "tardis.operations.flows.app"))
            self._is_imported = True

    def _workers_may(self, request: Request, right: str, name: str) -> str | None:
        for rights in self._access.of_nodes(id_of(request.path_params["app"], "runs")):
            try:
                getattr(rights, right)(name)
            except Refusal as refusal:
                return refusal.message
        return None


async def _answer(work: Awaitable[Json]) -> Response:
    """The library's flows say with `ValueError` that something given to them is wrong."""
    try:
        return reply(await stored(work))
    except ValueError as error:
        raise Refusal("invalid", str(error).encode(errors="backslashreplace").decode()) from None
