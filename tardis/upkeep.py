"""Background work on the store: watching free space, cleaning up, and checking the event files."""

import asyncio
import logging

from tardis.archive import Archive
from tardis.cleanup import Cleanup
from tardis.core.intake import Room
from tardis.core.ledger import Ledger
from tardis.log import Log
from tardis.runtime import Threads
from tardis.store.interface import Store

log = logging.getLogger("tardis.store")

EVERY = 0.5
AFTER_FAILURE = 5.0
CHECK_AT_ONCE = 200
SPARE_FILES = 1000


class Upkeep:
    def __init__(
        self,
        store: Store,
        threads: Threads,
        journal: Log,
        ledger: Ledger,
        archive: Archive,
        cleanup: Cleanup,
        room: Room,
        margin: int,
    ) -> None:
        """History starts to go when the room for new events falls below `margin`."""
        self._store = store
        self._threads = threads
        self._log = journal
        self._ledger = ledger
        self._archive = archive
        self._cleanup = cleanup
        self._room = room
        self._margin = margin
        self._was_full = False

    async def measure(self) -> None:
        room = self._room
        size, files = room.size, room.files
        try:
            space = await self._threads.reader(self._store.measure)
        except OSError as error:
            log.debug("cannot measure free space: %s", error)  # Writes fail too, and that is reported.
            return
        # What was admitted meanwhile is not on the disk yet.
        room.size = space.size - (size - room.size) - (self._log.position - self._log.synced)
        room.files = space.files - (files - room.files)
        room.file_size = space.block
        full = None if room.refusal else room.check()
        if full and not self._was_full:
            log.warning("publishes are refused: %s", full.message)
        elif self._was_full and not full:
            log.info("there is room again; publishes are accepted")
        self._was_full = full is not None

    async def watch_space(self) -> None:
        while True:
            await asyncio.sleep(EVERY)
            await self.measure()

    async def clean_up(self) -> None:
        room = self._room
        while True:
            await asyncio.sleep(EVERY)
            try:
                async with self._cleanup.lock:
                    short = room.size < self._margin or (room.file_size > 0 and room.files < SPARE_FILES)
                    await self._cleanup.step(short_of_room=short)
            except OSError as error:
                log.error("cannot checkpoint or clean up: %s", error)
                await asyncio.sleep(AFTER_FAILURE)

    async def check_copies(self) -> None:
        """Once a start: rebuild the event files that a power cut took, and delete those that it brought back."""
        events, rebuilt = self._ledger.events, 0
        seqs = [*events.live, *events.kept]
        while seqs:
            try:
                rebuilt += (await self._archive.mend(seqs[-CHECK_AT_ONCE:])).in_files
                del seqs[-CHECK_AT_ONCE:]
            except OSError as error:
                log.error("cannot rebuild event files yet: %s", error)
                await asyncio.sleep(AFTER_FAILURE)
        if rebuilt:
            self._archive.report(f"missing or damaged event files were rebuilt from the journal: {rebuilt:,}")
        folders = self._store.copied_seqs()
        try:
            while (found := await self._threads.chores(lambda: next(folders, None))) is not None:
                events.expired += [seq for seq in found if events.place(seq) is None]
                self._log.wake()
        except OSError as error:
            log.error("cannot list the event files: %s", error)
