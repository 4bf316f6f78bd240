"""Moving a stopped router's journal from its directory into PostgreSQL."""

import asyncio
from contextlib import closing
from typing import NamedTuple

from tardis.config import Settings
from tardis.errors import CannotStart
from tardis.log import Until
from tardis.offline.check import require_ours
from tardis.offline.stopped import work_on
from tardis.router import Router
from tardis.store.directory import MOVED_FILE
from tardis.store.disk import Disk
from tardis.store.findings import Finding
from tardis.store.interface import JournalLost
from tardis.upkeep import Progress


class Moved(NamedTuple):
    location: str
    last_seq: int
    unfinished: int
    findings: list[Finding]
    """Damage in the directory, which was dealt with before the move as a router would have."""


async def migrate(settings: Settings, progress: Progress) -> Moved:
    storage = settings.storage
    if storage.url is None:
        raise CannotStart("set storage.url, or TARDIS_STORAGE_URL, to the database that the journal should move to")
    from tardis.store.postgres.address import Address  # These need the `postgres` extra.
    from tardis.store.postgres.migration import Migration

    address, root = Address(storage.url.get_secret_value(), storage.schema_), storage.data_dir.absolute()
    require_ours(str(root))
    counts: list[int] = []

    async def move(router: Router) -> None:
        await router.upkeep.examine(progress)
        if router.archive.damaged.is_set():
            router.cleanup.after_damage()
        while router.cleanup.checkpoints_owed:  # The event files stay behind, so no later repair can use them.
            await router.cleanup.checkpoint()
        await router.log.after(Until.SYNCED_AT_LAST, None)
        end, last_seq = router.log.synced, router.ledger.last_seq
        total, pieces = router.store.backup(end, last_seq, {})
        for what, done in migration.fill(pieces, end, last_seq):
            progress(what, done, total)
            await asyncio.sleep(0)  # Ctrl-C takes effect here.
        migration.commit()
        Disk().replace(str(root / MOVED_FILE), [f"{address.location}\n".encode()])
        counts.extend([last_seq, len(router.ledger.events.live)])

    try:
        with closing(Migration(address)) as migration:
            migration.begin()
            findings = await work_on(settings, Disk(), move)
    except JournalLost as error:
        raise CannotStart(f"cannot use {address.location}: {error.cause}; run this again to finish the move") from None
    return Moved(address.location, counts[0], counts[1], findings)
