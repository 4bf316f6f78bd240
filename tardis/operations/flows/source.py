"""The router's own state, in the form in which the library's flows read it."""

from collections.abc import Sequence

import orjson

from tardis.engine.inspector import Inspector
from tardis.engine.router import Router
from tardis.operations.flows.work import work_of
from tardis_client import KeyState
from tardis_client._state import states
from tardis_client.flows._names import AppNames
from tardis_client.protocol import MAX_BATCH, Frame


class LocalSource:
    """Answers the reads that a client would send over its connection."""

    def __init__(self, router: Router, inspector: Inspector) -> None:
        self._router = router
        self._inspector = inspector

    async def get_state(self, key: str, *, of: str, fields: Sequence[str] = ()) -> KeyState | None:
        async def ask(request: Frame) -> Frame:
            found = await self._router.read_state(of, key, request["field"], request.get("cursor"), MAX_BATCH, None)
            return {"state": orjson.loads(orjson.dumps(found))}  # Its texts are still JSON from the journal.

        return await states.get_state(ask, key, of, fields)

    async def work_of(self, names: AppNames, key: str) -> Frame:
        return await work_of(self._inspector, names.app, key)
