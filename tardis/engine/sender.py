"""From a lease to the bytes that its node receives: the queue of each connection, and the sender that fills it."""

import asyncio
import logging
import math
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import dropwhile
from typing import NamedTuple

from tardis.core.client import ClientId
from tardis.core.ledger import Ledger
from tardis.core.settlement import Settler
from tardis.engine.broadcast import Listener
from tardis.engine.journal_reader import JournalReader
from tardis.engine.journal_writer import JournalWriter
from tardis.engine.runtime import Clock
from tardis.engine.state_reader import StateReader
from tardis.pointers import Pointer, in_slices
from tardis.store import lines

log = logging.getLogger("tardis.delivery")

FRAME_SIZE = 1024 * 1024
RECHECK = 0.002
RECHECK_FAILING = 0.2
START_WITHIN = (0.1, 1.0)
"""A node starts an event under a rate within half the rate's interval, kept in these bounds, or gives it back."""


class LeasedBatch(NamedTuple):
    """Events leased together. Their records are fetched only when the peer is ready for them."""

    client: ClientId
    grant: str
    attempts: dict[int, int]
    is_one_call: bool
    """Whether they are for a batch handler, which takes them together."""


class SendQueue:
    """What is on its way to one node. The router only ever puts things here, so it never waits for a peer."""

    def __init__(self, client: ClientId, post: Callable[["SendQueue", LeasedBatch], None]) -> None:
        self.closed: str | None = None
        """Why the router ended the connection, if it did."""
        self.granted: list[LeasedBatch] = []
        """Batches that are not yet taken, those that wait for their sync included."""
        self.replies = 0
        """Frames that wait for the peer to read."""
        self._client = client
        self._post = post
        self._items: deque[LeasedBatch | Listener | bytes] = deque()
        self._changed = asyncio.Event()
        self._closing = asyncio.Event()

    def send(self, grant: str, attempts: dict[int, int], *, is_batch: bool) -> None:
        batch = LeasedBatch(self._client, grant, attempts, is_batch)
        self.granted.append(batch)
        self._post(self, batch)
        self._changed.set()

    def drop(self, reason: str) -> None:
        self.closed = self.closed or reason
        self._changed.set()
        self._closing.set()

    async def wait_closed(self) -> None:
        await self._closing.wait()

    def put(self, item: LeasedBatch | Listener | bytes) -> None:
        self._items.append(item)
        self.replies += isinstance(item, bytes)
        self._changed.set()

    async def wait_for_grant(self, timeout: float) -> None:
        if timeout > 0 and not self.granted and not self.closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._changed.wait()

    async def take(self) -> LeasedBatch | Listener | bytes | None:
        """Wait for the next thing to send. It is None once the queue is closed."""
        while not self._items and not self.closed:
            self._changed.clear()
            await self._changed.wait()
        if self.closed:
            return None
        item = self._items.popleft()
        if isinstance(item, LeasedBatch):
            self.granted.remove(item)
        self.replies -= isinstance(item, bytes)
        return item


class Sender:
    """Queues leased events for their node, and reads their records when the node is ready for them.

    An event leaves only when its lease is synced (so the event is too) and its file is written.
    """

    def __init__(
        self, clock: Clock, writer: JournalWriter, ledger: Ledger, settler: Settler, reader: JournalReader
    ) -> None:
        self._clock = clock
        self._writer = writer
        self._ledger = ledger
        self._settler = settler
        self._reader = reader
        self._states = StateReader(writer, ledger, reader)
        self._awaiting_files: dict[SendQueue, deque[LeasedBatch]] = {}

    def is_filed(self, batch: LeasedBatch) -> bool:
        return self._writer.are_filed(batch.attempts)

    def take_back(self, batch: LeasedBatch, seqs: Collection[int] | None = None) -> None:
        """Release events that were leased but will not be sent. That costs them no attempt."""
        self._settler.release(batch.client, _still_leased(batch, seqs), self._clock.now())

    async def open(self, batch: LeasedBatch, *, with_terms: bool) -> AsyncIterator[list[bytes]]:
        """The batch's events as JSON objects, about a frame's worth at a time.

        `with_terms`, each says how soon a library node must start it.
        """
        backlog = batch.client.backlog
        seqs = backlog.pending_among(list(batch.attempts))
        if expiring := backlog.expiring_among(seqs):
            now = self._clock.now().wall
            seqs = [seq for seq in seqs if expiring.get(seq, math.inf) > now]
        if len(seqs) < len(batch.attempts):
            self.take_back(batch, sorted(batch.attempts.keys() - seqs))
        for pointers in in_slices(self._ledger.events.pointers(seqs), FRAME_SIZE):
            yield await self._load(batch, pointers, with_terms)

    def _terms(self, batch: LeasedBatch, seqs: list[int]) -> dict[int, bytes]:
        """The fields that tell a node which events are under a limit, and how soon each must start."""
        backlog, (least, most) = batch.client.backlog, START_WITHIN
        terms = {seq: b'"start_by":%.6f,' % time for seq, time in backlog.expiring_among(seqs).items()}
        for seq, rule in zip(seqs, backlog.offers.rules_of(seqs), strict=True) if backlog.offers.rules.limits else ():
            if rule.limits:
                terms[seq] = terms.get(seq, b"") + b'"limited":true,'
            if intervals := [limit.interval for limit in rule.limits if limit.interval]:
                terms[seq] += b'"start_within":%.3f,' % min(most, max(least, min(intervals) / 2))
        return terms

    async def _load(self, batch: LeasedBatch, pointers: dict[int, Pointer], with_terms: bool) -> list[bytes]:
        states: dict[int, bytes] = {}
        try:
            found = await self._reader.events(pointers)
            if batch.client.name in self._ledger.states.tables:
                states = await self._states.with_delivery(batch.client, pointers)
        except OSError as error:
            log.error("cannot read events for %r: %s", batch.client.name, error)
            cause, wait = f"the router could not read it: {error.strerror}", self._ledger.policy.retry_first
            # The rest of a handler's batch goes too, or it could pass these in their keys' order.
            rest = dropwhile(lambda seq: seq not in pointers, batch.attempts)
            for seq in _still_leased(batch, list(rest) if batch.is_one_call else pointers):
                self._settler.fail(batch.client, seq, "unread", cause, self._clock.now(), wait)
            return []
        if len(found) < len(pointers):  # Finished meanwhile, or set aside as beyond repair.
            self.take_back(batch, [seq for seq in pointers if seq not in found])
        form, attempts, public_part = (
            b'{"lease":"%b-%%d","attempt":%%d,%%b' % batch.grant.encode(),
            batch.attempts,
            lines.public_part,
        )
        terms = self._terms(batch, list(pointers)) if with_terms else {}
        if states or terms:
            return [
                form % (seq, attempts[seq], terms.get(seq, b"") + states.get(seq, b"") + public_part(found[seq]))
                for seq in _still_leased(batch, pointers)
            ]
        return [form % (seq, attempts[seq], public_part(found[seq])) for seq in _still_leased(batch, pointers)]

    def post(self, send_queue: SendQueue, batch: LeasedBatch) -> None:
        """Put a batch in its node's queue once its lease is stored and its events have their files."""
        self._writer.deliver_after_sync(partial(self._when_synced, send_queue, batch))

    def _when_synced(self, send_queue: SendQueue, batch: LeasedBatch) -> None:
        if send_queue in self._awaiting_files:
            self._awaiting_files[send_queue].append(batch)
        elif self.is_filed(batch):
            send_queue.put(batch)
        else:
            self._awaiting_files[send_queue] = deque([batch])
            self._put_filed(send_queue)

    def _put_filed(self, send_queue: SendQueue) -> None:
        """Pass on a node's batches in order, as their files are written. While the disk fails, that takes long."""
        waiting = self._awaiting_files[send_queue]
        while waiting and (send_queue.closed or self.is_filed(waiting[0])):
            send_queue.put(waiting.popleft())
        if waiting:
            wait = RECHECK_FAILING if self._writer.copies_fault else RECHECK
            asyncio.get_running_loop().call_later(wait, self._put_filed, send_queue)
        else:
            del self._awaiting_files[send_queue]


def _still_leased(batch: LeasedBatch, seqs: Collection[int] | None = None) -> list[int]:
    leases, grant = batch.client.backlog.leases, batch.grant
    wanted = batch.attempts if seqs is None else seqs
    return [seq for seq in wanted if (lease := leases.get(seq)) and lease.grant == grant]
