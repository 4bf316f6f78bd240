"""Streamed answers that end when their token is revoked."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

import orjson
from starlette.responses import StreamingResponse
from starlette.types import Send

from tardis.errors import Refusal
from tardis.web.access import Access, Rights

LINES = "application/x-ndjson"


class GuardedStream(StreamingResponse):
    """A streamed response that stops if its token is revoked. A refusal on the way becomes its last line."""

    def __init__(self, pieces: AsyncGenerator[bytes], access: Access, rights: Rights, media_type: str = LINES) -> None:
        super().__init__(pieces, media_type=media_type)
        self._pieces = pieces
        self._access = access
        self._rights = rights

    async def stream_response(self, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        last = b""
        try:
            # Closed before the last line, which a stalled reader may never take: a backup holds up clean-up.
            async with aclosing(self._pieces), self._access.as_long_as(self._rights):
                async for piece in self._pieces:
                    await send({"type": "http.response.body", "body": piece, "more_body": True})
        except Refusal as refusal:
            last = orjson.dumps(refusal.body()) + b"\n"
        await send({"type": "http.response.body", "body": last})
