"""A consistent copy of a running router's data."""

from collections.abc import AsyncIterator

import orjson

from tardis.core import subscriptions
from tardis.log import Until
from tardis.router import Router


async def backup(router: Router) -> AsyncIterator[bytes]:
    """Pieces of files, each after a line of JSON with its path and size. The last line says `done`."""
    async with router.cleanup.lock:
        ledger = router.ledger
        end, last_seq, roster = router.log.position, ledger.last_seq, subscriptions.roster(ledger)
        await router.log.after(Until.SYNCED_AT_LAST, None)
        total = sum(segment.end - segment.start for segment in router.store.segments())
        pieces = router.store.backup(end, last_seq, roster)
        while piece := await router.threads.history(lambda: next(pieces, None)):
            yield orjson.dumps({"path": piece[0], "size": len(piece[1]), "total": total}) + b"\n" + piece[1]
    yield orjson.dumps({"done": True, "last_seq": last_seq}) + b"\n"
