"""What can be seen of a router without changing it: its health, its client ids and its history."""

import copy
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from typing import Self, TypeVar

from tardis.core.client import ClientId
from tardis.core.clock import ClockReading
from tardis.core.delayed import DelayedEvents
from tardis.core.nodes import Node
from tardis.core.scheduler import is_own
from tardis.engine.broadcast import Listener
from tardis.engine.journal_writer import Until
from tardis.engine.parts import Parts
from tardis.engine.runtime import give_way
from tardis.errors import Refusal
from tardis.pointers import Pointer, in_slices
from tardis.records import Json
from tardis.store import lines
from tardis.store.interface import Scan, Segment
from tardis.store.lines import Needles
from tardis_client.protocol import check_client_id

Result = TypeVar("Result")

READ_AT_ONCE = 1024 * 1024
LOOK_AT_ONCE = 5000
"""Subscriptions and published types, with ten more for each client id."""


class Inspector:
    """The engine's face that only reads. What it returns is live, and its callers must not change it."""

    def __init__(self, parts: Parts) -> None:
        self.settings = parts.settings
        self._parts = parts
        self._before_scan: Callable[[], None] = lambda: None

    def now(self) -> ClockReading:
        return self._parts.clock.now()

    def in_thread(self, job: Callable[[], Result]) -> Awaitable[Result]:
        """Do slow work on the thread that searches history, where it delays no write and no delivery."""
        return self._parts.threads.history(job)

    # Health

    @property
    def started(self) -> ClockReading | None:
        return self._parts.health.started

    @property
    def stopping(self) -> bool:
        return self._parts.health.stopping

    def require_serving(self) -> None:
        self._parts.health.require_serving()

    def require_healthy(self) -> None:
        """Raises unless pulls and acks work."""
        self._parts.health.require_healthy()

    def publish_refusal(self) -> Refusal | None:
        return self._parts.quota.check()

    def repairs(self) -> list[Json]:
        """The damage that was found and what was done about it, oldest first."""
        return list(self._parts.ledger.repairs)

    def disk_use(self) -> Json:
        """The sizes that the status shows. Free space has two figures, since other programs change it all the time."""
        events, storage = self._parts.ledger.events, self.settings.storage
        free = max(0, self._parts.quota.size + storage.min_free)
        return {
            "journal_bytes": sum(segment.end - segment.start for segment in self.segments()),
            "event_files": events.count_live() + events.count_kept() if storage.has_event_files else 0,
            "free_bytes": int(float(f"{free:.2g}")),
            "history_from": self.horizon or None,
        }

    def count_remembered_ids(self) -> int:
        """How many event ids are within the dedup window."""
        return self._parts.ledger.dedup.remembered()

    # Client ids and their nodes

    def clients(self) -> Collection[ClientId]:
        """Every client id, oldest first."""
        return self._parts.ledger.clients.values()

    async def each_client(self) -> AsyncIterator[ClientId]:
        """Every client id, oldest first, with pauses in which routing goes on."""
        work = 0
        for client in list(self.clients()):
            if (work := work + 10 + len(client.subscriptions) + len(client.counts.types)) > LOOK_AT_ONCE:
                work = 0
                await give_way()
            if self.find_client(client.name) is client:
                yield client

    def find_client(self, name: str) -> ClientId | None:
        return self._parts.ledger.clients.get(name)

    def known_client(self, name: str) -> ClientId:
        """The client id of this name. Raises if the name is malformed or unknown."""
        self.require_serving()
        return self._parts.ledger.known_client(check_client_id(name))

    def nodes(self, client: ClientId) -> Sequence[Node]:
        return self._parts.delivery.nodes(client)

    def undeclared(self, client: ClientId) -> list[str]:
        """The id's subscriptions that no live node declares."""
        return self._parts.delivery.undeclared(client)

    def ticks_here(self, event_type: str) -> bool:
        """Whether this router, and no other shard, publishes the ticks of this type."""
        return is_own(self._parts.ledger, event_type)

    def count_states(self, client: ClientId) -> int:
        return self._parts.ledger.states.count(client.name)

    def count_labelled(self, client: ClientId) -> dict[str, int]:
        """How many of the id's states have each label."""
        table = self._parts.ledger.states.tables.get(client.name)
        return {label: len(keys) for label, keys in table.labelled.items()} if table else {}

    def subscribers(self, event_type: str) -> Sequence[str]:
        return self._parts.ledger.routes.subscribers(event_type)

    def other_routers(self, told_by: Collection[str]) -> list[Json]:
        """The routers that nodes of these client ids have in their lists."""
        return self._parts.other_routers.shown(told_by.__contains__)

    def is_heard(self, event_type: str) -> bool:
        """Whether a node listens to broadcasts of this type."""
        return self._parts.broadcast.is_heard(event_type)

    def listen(self, listener: Listener, patterns: Collection[str]) -> None:
        """Offer the listener each matching event from now on. With no patterns, it is forgotten."""
        self._parts.broadcast.listen(listener, patterns)

    # Unfinished events

    @property
    def last_seq(self) -> int:
        return self._parts.ledger.last_seq

    def delayed(self) -> DelayedEvents:
        return self._parts.ledger.delayed

    def pointer(self, seq: int) -> Pointer | None:
        """Where an unfinished event's record is."""
        return self._parts.ledger.events.pointer(seq)

    async def read_events(self, seqs: list[int]) -> AsyncIterator[Json]:
        """The records of unfinished events, in this order. One that is finished or beyond repair is left out."""
        for pointers in in_slices(self._parts.ledger.events.pointers(seqs), READ_AT_ONCE):
            found = await self._parts.reader.events(pointers)
            for seq in pointers:
                if seq in found:
                    yield lines.decode(found[seq])

    # History

    @property
    def position(self) -> int:
        """Where the journal ends, counting what is not stored yet. It moves with each record."""
        return self._parts.writer.position

    @property
    def synced(self) -> int:
        """Where the stored journal ends."""
        return self._parts.writer.synced

    @property
    def horizon(self) -> str:
        """The time up to which history may have been dropped, or "" if none has been."""
        return self._parts.ledger.horizon

    def sync(self) -> Awaitable[int]:
        """Wait until all that is recorded by now can be read. Gives the position at which that ends."""
        return self._parts.writer.after(Until.SYNCED, self.position)

    def segments(self) -> Sequence[Segment]:
        return self._parts.store.segments()

    def gaps(self) -> list[tuple[int, int]]:
        """The stretches of the journal that are known to be gone."""
        return list(self._parts.ledger.gaps)

    async def records(self, pointers: Sequence[Pointer]) -> dict[Pointer, Json]:
        """The records at these pointers, without those that cannot be read."""
        return await self._parts.reader.records(pointers)

    def checking(self, check: Callable[[], None]) -> Self:
        """The same face, but it calls `check` before it reads each slice. By raising, that ends a long search."""
        face = copy.copy(self)
        face._before_scan = check
        return face

    async def scan(self, start: int, end: int, needles: Needles = ()) -> Scan:
        """The next slice of the journal from `start`. With `needles`, only its lines that hold one of them."""
        self._before_scan()
        return await self._parts.reader.scan(start, end, needles)

    async def walk(self, start: int, end: int, needles: Needles) -> AsyncIterator[Scan]:
        """Scan from `start` to `end`, a slice at a time."""
        while start < end:
            yield (scan := await self.scan(start, end, needles))
            start = scan.next

    async def scan_back(self, end: int, needles: Needles) -> Scan:
        """Like `scan`, for the slice before `end`."""
        self._before_scan()
        return await self._parts.reader.scan_back(end, needles)
