"""A consistent copy of a running router's data."""

from collections.abc import AsyncGenerator

import orjson

from tardis.core import subscriptions
from tardis.errors import Refusal
from tardis.place import Record
from tardis.router import Router


async def backup(router: Router) -> AsyncGenerator[bytes]:
    """Pieces of files, each after a line of JSON with its path and size. The last line says `done`, or is an error."""
    ledger, storage = router.ledger, router.settings.storage
    async with router.cleanup.lock:
        end, (last_seq, roster) = await router.log.cut(lambda: (ledger.last_seq, subscriptions.roster(ledger)))
        try:
            total, pieces = await router.threads.history(router.store.backup, end, last_seq, roster)
            while piece := await router.threads.history(lambda: next(pieces, None)):
                yield _line({"path": piece[0], "size": len(piece[1]), "total": total}) + piece[1]
        except OSError as error:
            yield _line(Refusal("storage_failed", f"the router cannot read its disk: {error.strerror}").body())
            return
    yield _line({"done": True, "last_seq": last_seq, **storage.model_dump(include={"event_files", "keep_files"})})


def _line(fields: Record) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
