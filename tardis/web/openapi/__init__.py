"""The OpenAPI description of every HTTP route."""

import asyncio

import orjson
from starlette.requests import Request
from starlette.responses import Response


class Description:
    """Made once, when it is first asked for, and off the event loop: it costs neither the start nor deliveries."""

    def __init__(self) -> None:
        self._made: asyncio.Future[bytes] | None = None

    async def serve(self, request: Request) -> Response:
        self._made = self._made or asyncio.ensure_future(asyncio.to_thread(_make))
        return Response(await asyncio.shield(self._made), media_type="application/json")


def _make() -> bytes:
    from tardis.web.openapi.document import document

    return orjson.dumps(document(), option=orjson.OPT_APPEND_NEWLINE)
