"""The application for one turn at leading. Before and after it, the router stands by."""

import asyncio
from collections.abc import Callable

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from tardis.errors import Refusal
from tardis.web.access import Access
from tardis.web.gate import Gate, is_public
from tardis.web.replies import refuse, reply

CUT_SHORT = "the router has stepped down and stands by"


class Turn:
    """The router of a turn that has ended answers nobody, so whatever waits for it is answered from here."""

    def __init__(self, app: ASGIApp, access: Access, refusal: Callable[[], Refusal | None]) -> None:
        self._app = app
        self._access = access
        self._refusal = refusal
        self._open: set[asyncio.Timeout] = set()

    def end(self) -> None:
        for request in self._open:
            request.reschedule(0)
        self._open.clear()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if (refusal := self._refusal()) and (scope["path"] == "/healthz" or not is_public(scope["path"])):
            await self._refuse(refusal, scope, receive, send)
        elif scope["type"] == "websocket":  # The router ends these itself, with a last word.
            await self._app(scope, receive, send)
        else:
            await self._answer(scope, receive, send)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        begun = False

        async def send_noted(message: Message) -> None:
            nonlocal begun
            await send(message)
            begun = True

        try:
            async with asyncio.timeout(None) as request:
                self._open.add(request)
                try:
                    await self._app(scope, receive, send_noted)
                finally:
                    self._open.discard(request)
        except TimeoutError:
            if not request.expired():
                raise
            if begun:  # Each of our streams says when it is complete, so its reader can tell.
                await send({"type": "http.response.body"})
            elif scope["method"] == "POST":
                message = f"{CUT_SHORT}, so this may or may not be stored; send it again with the same id"
                await self._refuse(Refusal("outcome_unknown", message), scope, receive, send)
            else:
                await self._refuse(Refusal("unavailable", CUT_SHORT), scope, receive, send)

    async def _refuse(self, refusal: Refusal, scope: Scope, receive: Receive, send: Send) -> None:
        """Through the gate, so that a stranger hears no more from a standby than from a leader."""

        async def say_no(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] == "websocket":
                await WebSocket(scope, receive, send).send_denial_response(refuse(refusal))
            elif scope["path"] == "/healthz":
                await reply({"accepting_publishes": False, **refusal.body()}, refusal.status)(scope, receive, send)
            else:
                await refuse(refusal)(scope, receive, send)

        await Gate(say_no, self._access)(scope, receive, send)
