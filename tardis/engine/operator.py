"""What an operator can change in a router. Each change is recorded at once, and awaited until it is stored."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Collection, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import TypeVar

from tardis.core import actions, delays, subscriptions
from tardis.core.actions import act_on
from tardis.core.client import ClientId
from tardis.core.history import CatchUp, Span
from tardis.core.seq_set import SeqSet
from tardis.core.submission import Permit
from tardis.engine.catch_up import CatchUps
from tardis.engine.inspector import Inspector
from tardis.engine.journal_writer import Until
from tardis.errors import Refusal
from tardis.pointers import position_of
from tardis.records import Action, Tick

Result = TypeVar("Result")

REPLAY_POLL = 0.05


class Replay:
    """A replay under way. A real one goes on by itself; a dry run only counts, and moves only when it is stepped."""

    def __init__(self, catch_ups: CatchUps, client: ClientId, running: CatchUp, first: int, *, dry_run: bool) -> None:
        self._catch_ups = catch_ups
        self._client = client
        self._running = running
        self._first = first
        self._dry_run = dry_run
        self.counted = SeqSet()
        """The events that a dry run has found."""
        self.oldest_position = sys.maxsize
        """Where in the journal the oldest of them is."""

    @property
    def count(self) -> int:
        return self._running.added

    @property
    def expired(self) -> int:
        return self._running.expired

    @property
    def progress(self) -> float:
        return max(0, self._running.cursor - self._first) / max(1, self._running.end - self._first)

    @property
    def is_done(self) -> bool:
        return self._running.cursor >= self._running.end

    async def step(self) -> None:
        if self._dry_run:
            read = await self._catch_ups.next_slice(self._running)
            owed = self._catch_ups.owed(self._client, self._running, read)
            self.counted.update(event.seq for event in owed.events)
            self.oldest_position = min([self.oldest_position, *(position_of(event.pointer) for event in owed.events)])
            self._running.advance(read.end, self.count + len(owed.events), self.expired + owed.expired)
        else:
            await asyncio.sleep(REPLAY_POLL)


class Operator(Inspector):
    """The engine's face for operators' actions. It reads too, since an action begins with picking out its events."""

    # Client ids

    def act(self, client: ClientId, action: Action, seqs: list[int]) -> Awaitable[None]:
        """Retry, bury, resend or discard some of the id's events."""
        self.require_present(client)
        act_on(self._parts.ledger, action, client, seqs, self.now())
        return self._stored(None)

    def pause(self, client: ClientId, patterns: Collection[str]) -> Awaitable[list[str]]:
        """Stop leasing matching events. Gives all that is paused then."""
        self.require_present(client)
        actions.pause(self._parts.ledger, client, patterns, self.now())
        return self._stored(sorted(client.paused))

    def pauses_ended_by(self, client: ClientId, patterns: Collection[str], *, exact: bool) -> list[str]:
        """The pauses that `resume` would end. It raises if that would."""
        return actions.pauses_ended_by(client, patterns, exact=exact)

    def resume(self, client: ClientId, patterns: Collection[str], *, exact: bool) -> Awaitable[list[str]]:
        """End the pauses that the patterns cover, or if `exact`, that they are. Gives all that is still paused."""
        self.require_present(client)
        actions.resume(self._parts.ledger, client, patterns, self.now(), exact=exact)
        return self._stored(sorted(client.paused))

    async def replay(
        self, client: ClientId, patterns: Sequence[str], since: str, until: str, *, dry_run: bool, only: SeqSet | None
    ) -> Replay:
        """Begin to give the id again the retained events that it subscribes to."""
        ledger, catch_ups = self._parts.ledger, self._parts.catch_ups
        if not client.subscriptions:
            raise Refusal("invalid", f"{client.name!r} subscribes to nothing, so nothing can be replayed to it")
        span = Span(list(client.subscriptions), since, ledger.last_seq, self.position, until, patterns)
        running = CatchUp([span], span.end, replay=True)
        first = catch_ups.cursor(running)
        if not dry_run:
            actions.replay(ledger, client, patterns, since, until, self.now(), only)
            running = client.catch_ups[-1]
            catch_ups.wake()
        return await self._stored(Replay(catch_ups, client, running, first, dry_run=dry_run))

    def remove(self, client: ClientId) -> Awaitable[None]:
        """Forget the id, with its state and whatever events it still has."""
        self.require_present(client)
        self._parts.delivery.forget(client)
        actions.remove(self._parts.ledger, client, self.now())
        return self._stored(None)

    def require_present(self, client: ClientId) -> None:
        """Raises if the id was removed, so that a long job does not go on with a later id of the same name."""
        self.require_serving()
        if self.find_client(client.name) is not client:
            raise Refusal("not_found", f"{client.name!r} was removed meanwhile")

    def require_no_nodes(self, client: ClientId) -> None:
        self._parts.delivery.require_no_nodes(client)

    # Delayed events

    def cancellable(self, seqs: Iterable[int], permit: Permit) -> list[int]:
        """Those of the events that are still delayed. Raises unless `permit` allows all their types."""
        return delays.cancellable(self._parts.ledger, seqs, permit)

    def cancel(self, seqs: Iterable[int]) -> Awaitable[None]:
        now = self._parts.health.request_time()
        self._parts.ledger.record(delays.cancel_record(seqs, now), now)
        return self._stored(None)

    # Schedules

    def run_schedule(self, client: ClientId, event_type: str) -> Awaitable[tuple[Tick, bool]]:
        """Have a schedule tick now. If its last tick is unfinished, that is hurried, and given with False."""
        self.require_present(client)
        return self._stored(self._parts.delivery.scheduler.run_now(client, event_type, self.now()))

    # History

    def keep_history(self) -> AbstractAsyncContextManager[None]:
        """Hold up checkpoints and clean-up for the length of an `async with`."""
        return self._parts.cleanup.lock

    @asynccontextmanager
    async def backup(self) -> AsyncIterator[tuple[int, AsyncIterator[tuple[str, bytes, int]]]]:
        """Cut the journal. Gives the last seq before the cut, and the files up to it as (path, piece, total size)."""
        ledger, store = self._parts.ledger, self._parts.store

        async def read() -> AsyncIterator[tuple[str, bytes, int]]:
            total, pieces = await self.in_thread(lambda: store.backup(end, last_seq, roster))
            while piece := await self.in_thread(lambda: next(pieces, None)):
                yield *piece, total

        async with self.keep_history():
            cut = self._parts.writer.cut(lambda: (ledger.last_seq, subscriptions.roster(ledger)))
            end, (last_seq, roster) = await cut
            yield last_seq, read()

    # Skipping time, for the `tardis_router` fixture

    def release_due(self) -> bool:
        """Look for delayed events that are due, ahead of the next tick. Returns whether any is being handed over."""
        self._parts.delay_timer.tick()
        return self._parts.delay_timer.is_busy

    async def skip(self, seconds: float) -> None:
        """Follow a jump of the wall clock: shorten every back-off by as much, and do at once what has come due."""
        parts = self._parts
        for client in self.clients():
            client.backlog.shorten_back_offs(seconds)
            parts.ledger.mark_dirty(client)
        await self._stored(None)  # As a batch closes, the dirty ids set their alarms anew.
        now = self.now()
        parts.commits.expire(now)
        parts.delivery.tick(now)
        parts.writer.wake()

    def _stored(self, result: Result) -> Awaitable[Result]:
        return self._parts.writer.after(Until.SYNCED, result)
