"""One router's life, from recovery to its stop, and the faces through which it is used."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from typing import Self

from tardis.config import Settings
from tardis.core import format1, sharding, snapshot, subscriptions
from tardis.core.journal_replay import JournalReplay
from tardis.engine.inspector import Inspector
from tardis.engine.journal_writer import Until
from tardis.engine.maintenance.upgrade import upgrade
from tardis.engine.operator import Operator
from tardis.engine.parts import Parts
from tardis.engine.router import Router
from tardis.engine.runtime import Clock
from tardis.records import Json
from tardis.store.interface import Recovered, Store

TICK = 0.05
SHORTEST_TICK = 0.01
"""A tick comes sooner for an alarm, which spaces the starts under a rate evenly."""
TIDY_WITHIN = 0.3


class Engine:
    """Joins the core, the store and the clock, and keeps them out of sight.

    Whoever runs an engine hands each caller the face that it needs: `router` for publishers and nodes,
    `inspector` for those who only look, and `operator` for those who also act on what they see.
    """

    def __init__(self, parts: Parts) -> None:
        self.router = Router(parts)
        self.inspector = Inspector(parts)
        self.operator = Operator(parts)
        self._parts = parts
        self._jobs: list[Callable[[], Coroutine[None, None, None]]] = []

    @classmethod
    def build(cls, settings: Settings, store: Store, clock: Clock | None = None) -> Self:
        return cls(Parts(settings, store, clock))

    @property
    def has_started(self) -> bool:
        return self._parts.health.started is not None

    @property
    def location(self) -> str:
        """Where the journal is, in words for an operator."""
        return self._parts.store.location

    async def recover(self) -> None:
        """Rebuild the ledger from the store. Requests are refused until this is done."""
        parts = self._parts
        ledger, began = parts.ledger, parts.clock.now()
        at_checkpoint, translator = [0, 0], format1.Translator(ledger)
        replay = JournalReplay(ledger, translator, began)

        def restore(records: Iterable[Json]) -> None:
            snapshot.restore(ledger, translator.checkpoint(records, parts.store.checkpoints()[1]), began)
            at_checkpoint[:] = ledger.last_seq, ledger.states.changes

        def recover() -> Recovered:
            recovered = parts.store.recover(restore, replay.apply)
            replay.flush()
            return recovered

        found = await parts.threads.writer(recover)
        await parts.upkeep.measure()
        now = parts.clock.now()
        parts.writer.begin(found.end, ledger.dedup.uptime)
        ledger.recovered(found.last_seq)
        damaged = parts.reader.note_missing(found.missing)
        parts.reader.finish_unstored(found.missing)
        await parts.reader.assess_states(found.missing, *at_checkpoint)
        if damaged and found.roster is not None:
            subscriptions.restore_roster(ledger, found.roster, now)
        if ledger.format == 1:
            await upgrade(parts.store, parts.reader, ledger, translator.last_cancel, now)
            parts.writer.wake(must_write=True)
        for finding in parts.store.findings:
            parts.reader.report(finding)
        if damaged or parts.store.findings:
            parts.cleanup.after_damage()
        copy, roster = found.roster or {}, subscriptions.roster(ledger)
        if differing := [name for name in copy | roster if copy.get(name) != roster.get(name)]:
            ledger.note_roster_changes(*differing)
            parts.writer.wake(must_write=True)
        parts.delivery.start(now)
        parts.health.start(now)

    def take_number(self) -> None:
        """Take the shard number in the settings. Recovery does not, since offline tools run it without them."""
        parts = self._parts
        sharding.take_number(parts.ledger, parts.settings.cluster.number, parts.clock.now())

    def add_job(self, job: Callable[[], Coroutine[None, None, None]]) -> None:
        """Have `run` run this too, for as long as the router does."""
        self._jobs.append(job)

    async def run(self) -> None:
        """Route until cancelled. A fault in any part ends all of it: a restart is safer than half a router."""
        parts = self._parts
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(parts.writer.run(parts.ledger, self._dispatch, parts.broadcast.stored))
            tasks.create_task(self._keep_time())
            tasks.create_task(parts.catch_ups.run())
            tasks.create_task(parts.delay_timer.run())
            tasks.create_task(parts.upkeep.watch_space())
            tasks.create_task(parts.upkeep.clean_up())
            tasks.create_task(parts.upkeep.keep_deleting())
            tasks.create_task(parts.upkeep.keep_deleting_stale())
            tasks.create_task(parts.upkeep.check_copies())
            for job in self._jobs:
                tasks.create_task(job())

    def begin_stop(self) -> None:
        """Refuse new work and end every connection. Leases stay, for their nodes to keep after a restart."""
        self._parts.health.stop()
        for send_queue in self._parts.send_queues:
            send_queue.drop("the router is stopping")

    async def flush(self) -> None:
        """Store all that has been recorded, before a stop."""
        parts = self._parts
        parts.writer.wake(must_write=parts.ledger.dedup.remembered() > 0)  # Records how long ids have been remembered.
        await parts.writer.after(Until.SYNCED, None, parts.writer.unfiled())
        with suppress(OSError):  # A timeout is one. The next start deletes what is left.
            await asyncio.wait_for(parts.upkeep.delete_unneeded(), TIDY_WITHIN)

    async def close(self) -> None:
        """Close the store, and so give up its lock, once no thread of ours can write to it."""
        threads = self._parts.threads
        await threads.chores(lambda: None)
        await threads.reader(lambda: None)
        await threads.history(lambda: None)
        await threads.writer(self._parts.store.close)
        threads.close()

    def _dispatch(self) -> None:
        self._parts.delivery.dispatch(self._parts.clock.now())

    async def _keep_time(self) -> None:
        parts = self._parts
        while True:
            until_alarm = parts.delivery.next_alarm() - parts.clock.now().steady
            await asyncio.sleep(min(TICK, max(SHORTEST_TICK, until_alarm)))
            now = parts.clock.now()
            if not parts.health.stopping:
                parts.commits.expire(now)
                parts.delivery.tick(now)
                parts.delay_timer.tick()
            forgetting = parts.ledger.dedup.has_expired(parts.writer.uptime())
            if parts.ledger.dirty or forgetting or parts.writer.copies_fault:
                parts.writer.wake(must_write=forgetting)
