"""A stopped router's directory with something in every kind of file, and a router in this process to read it."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from tardis.config import Settings
from tardis.core.subscriptions import Wish
from tardis.log import Until
from tardis.router import Router
from tardis.store.disk import Disk
from tardis.store.file_store import FileStore
from tests.faults.payloads import payload_for

KEEP_FILES = 5
SETTINGS = {"storage_keep_files": KEEP_FILES, "storage_min_free": "64KiB"}


@asynccontextmanager
async def running(data, disk=None, **storage):
    storage = {"data_dir": data, "keep_files": KEEP_FILES, "min_free": "64KiB"} | storage
    settings = Settings.model_validate({"storage": storage})
    options = settings.storage.model_dump(include={"event_files", "min_free"})
    router = Router(settings, FileStore(disk or Disk(), str(data), segment_size=1 << 24, **options))
    try:
        await router.recover()
        routing = asyncio.create_task(router.run())
        try:
            yield router
            await router.flush()
        finally:
            routing.cancel()
            await asyncio.wait([routing])
        assert routing.cancelled(), routing.exception()
    finally:
        await router.threads.chores(lambda: None)
        await router.threads.writer(router.store.close)
        router.threads.close()


async def publish(router, event_type, names):
    events = [{"type": event_type, "payload": payload_for(name)} for name in names]
    receipts = await router.publish(["shop"] * len(events), events, lambda _: None)
    return {receipt["seq"]: event["payload"] for receipt, event in zip(receipts, events, strict=True)}


async def take(router, client_id, pattern):
    """Handles all that is pending for the id. Returns the payloads by seq."""
    taken = {}
    while True:
        events = list(map(json.loads, await router.pull(client_id, "node", [Wish(pattern, "now")], 1000, 0)))
        await router.settle(client_id, Until.SYNCED, ack=[event["lease"] for event in events])
        taken |= {event["seq"]: event["payload"] for event in events}
        if not router.ledger.clients[client_id].backlog.pending:
            return taken


@dataclass
class Stopped:
    data: Path
    pending: dict
    """For the id `away`: payloads by seq."""
    last_seq: int

    def copy_to(self, folder):
        return Stopped(shutil.copytree(self.data, folder), self.pending, self.last_seq)

    def files(self, folder):
        return sorted((self.data / folder).iterdir())

    def settings(self, **storage):
        return Settings.model_validate({"storage": {"data_dir": self.data, "keep_files": KEEP_FILES, **storage}})


async def prepare(data, **storage):
    """Three segments with a checkpoint after each of the first two. Each has pending and finished events.

    Events that are pending at a checkpoint are finished just after it, and their files go.
    """
    pending = {}
    async with running(data, **storage) as router:
        await take(router, "away", "order.rare")
        await take(router, "busy", "order.common")
        for part in range(3):
            await take(router, "busy", "order.common")
            await take(router, f"joined{part}", "other")
            pending |= await publish(router, "order.rare", [f"rare-{part}-{n}" for n in range(10)])
            await publish(router, "order.common", [f"common-{part}-{n}" for n in range(20)])
            if part < 2:
                await router.cleanup.checkpoint()
        await take(router, "busy", "order.common")
        return Stopped(data, pending, router.ledger.last_seq)
