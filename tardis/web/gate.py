"""What every request passes first: the site check, its token, and on the way out, security headers."""

from contextlib import ExitStack

from starlette.datastructures import Headers
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from tardis.errors import Refusal
from tardis.web.access import Access, Rights
from tardis.web.replies import refuse

SECURITY_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


def rights_of(connection: HTTPConnection) -> Rights:
    rights: Rights = connection.scope["rights"]
    return rights


def ending_of(connection: HTTPConnection) -> ExitStack:
    """What is put here is undone when the request has been dealt with."""
    ending: ExitStack = connection.scope["ending"]
    return ending


def is_public(path: str) -> bool:
    """None of these holds any data, and the page's files must load for its login to show."""
    return path in ("/", "/healthz", "/livez", "/openapi.json") or path.startswith("/page/")


class Gate:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self.app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *SECURITY_HEADERS]
            await send(message)

        async def receive_guarded() -> Message:
            """A token may be revoked while a body is still arriving."""
            message = await receive()
            if message["type"] == "http.request" and scope["method"] == "POST" and "rights" in scope:
                self._access.require(scope["rights"])
            return message

        headers = Headers(scope=scope)
        try:
            self._access.check_site(headers)
            if not is_public(scope["path"]):
                scope["rights"] = self._access.identify(headers)
            if scope["type"] == "websocket" and scope["path"] != "/v1/ws":
                raise Refusal("not_found", "the router's WebSocket is at /v1/ws")
        except Refusal as refusal:
            if scope["type"] == "websocket":
                await WebSocket(scope, receive, send).send_denial_response(refuse(refusal))
            else:
                await refuse(refusal)(scope, receive, send_guarded)
        else:
            with ExitStack() as scope["ending"]:
                await self.app(scope, receive_guarded, send_guarded)
