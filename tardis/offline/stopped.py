"""The router's own recovery and writer on a directory, with no clients, no timers and no clean-up."""

import asyncio
from collections.abc import Awaitable, Callable

from tardis.config import Settings
from tardis.errors import CannotStart
from tardis.log import RETRY_AFTER, Until
from tardis.router import Router
from tardis.store.disk import Disk
from tardis.store.file_store import FileStore
from tardis.store.findings import Finding


async def work_on(settings: Settings, disk: Disk, job: Callable[[Router], Awaitable[None]]) -> list[Finding]:
    """Recover, run the job, and store what it recorded. Returns all that was found wrong on the way."""
    storage = settings.storage.model_copy(update={"url": None})
    root = str(storage.data_dir.absolute())
    # No room is held back, since there are no acks to keep it for.
    store = FileStore(disk, root, event_files=storage.event_files, segment_size=storage.segment_size, min_free=0)
    router = Router(settings.model_copy(update={"storage": storage}), store)
    findings: list[Finding] = []
    router.archive.watchers.append(findings.append)
    try:
        await router.recover()
        await _while_writing(router, job)
    finally:
        await router.threads.chores(lambda: None)
        await router.threads.writer(store.close)
        router.threads.close()
    return findings


async def _while_writing(router: Router, job: Callable[[Router], Awaitable[None]]) -> None:
    async def finish() -> None:
        await job(router)
        while router.ledger.events.expired:
            await router.log.after(Until.SYNCED_AT_LAST, None)
        await router.log.after(Until.SYNCED_AT_LAST, None)
        await router.upkeep.delete_expired()

    writing = asyncio.create_task(router.log.run(router.ledger, lambda: None, lambda _: None))
    working = asyncio.create_task(finish())
    try:
        while True:
            done, _ = await asyncio.wait([writing, working], timeout=RETRY_AFTER, return_when=asyncio.FIRST_COMPLETED)
            # A serving router would wait for the disk to work again. A command says so and ends.
            if fault := router.log.journal_fault or router.log.copies_fault:
                raise CannotStart(f"cannot write to {router.store.location}: {fault.strerror}")
            if done:
                return done.pop().result()
    finally:
        writing.cancel()
        working.cancel()
        await asyncio.gather(writing, working, return_exceptions=True)
