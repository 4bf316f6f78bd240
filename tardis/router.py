"""Joins the core, the store and the clock. This is the one place that orders "store, then ack, then deliver"."""

import asyncio
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from tardis.archive import Archive
from tardis.broadcast import Broadcast, Listener
from tardis.catch_up import CatchUps
from tardis.cleanup import Cleanup
from tardis.config import Settings
from tardis.core import snapshot, subscriptions
from tardis.core.actions import act_on
from tardis.core.client import ClientId
from tardis.core.commits import Commits, Own
from tardis.core.delivery import Delivery
from tardis.core.drafts import Permit, Receipt
from tardis.core.intake import Intake, Room
from tardis.core.leases import Answer, Nack
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment
from tardis.core.neighbours import Neighbours
from tardis.core.nodes import Taker
from tardis.core.subscriptions import Wish
from tardis.courier import FRAME_SIZE, Courier
from tardis.errors import Refusal
from tardis.log import Log, Until
from tardis.outbox import Outbox
from tardis.place import Record, in_slices
from tardis.runtime import Clock, Threads
from tardis.state_reader import StateReader
from tardis.store import lines
from tardis.store.interface import Store
from tardis.upkeep import Upkeep

TICK = 0.05
TIDY_WITHIN = 0.3
DISCARD_AT_ONCE = 5000
STUCK_AFTER = 5.0
"""A write that has taken this long makes the router unhealthy."""


@dataclass
class Link:
    """A library node's connection."""

    client: ClientId
    instance: str
    outbox: Outbox
    taker: Taker
    listener: Listener


class Router:
    """Each request changes the ledger at once and returns a future, which is done when that is stored.

    Events leave for a node only when their lease is synced, and so is the event, which came before it.
    HTTP and the WebSocket call the same methods.
    """

    def __init__(
        self,
        settings: Settings,
        store: Store,
        clock: Clock | None = None,
        random: Random | None = None,
        threads: Threads | None = None,
    ) -> None:
        random = random or Random()
        self.settings = settings
        self.store = store
        self.clock = clock = clock or Clock()
        self.threads = threads = threads or Threads()
        self.log = Log(store, threads, clock)
        self.ledger = ledger = Ledger(settings.policy(), self.log)
        self.delivery = Delivery(ledger, random)
        self.archive = archive = Archive(store, threads, clock, self.log, ledger)
        self.courier = Courier(clock, self.log, ledger, self.delivery.leases, archive)
        self.broadcast = Broadcast()
        self.room = room = Room()
        self.catch_ups = CatchUps(store, clock, self.log, ledger, archive, room)
        self.cleanup = Cleanup(settings.storage, store, threads, clock, self.log, ledger, archive, self.catch_ups)
        self.started: Moment | None = None
        self.stopping = False
        self.background: list[Callable[[], Coroutine[None, None, None]]] = []
        """More jobs to run for as long as the router does."""
        margin = settings.storage.min_free // 2
        self.upkeep = Upkeep(store, threads, self.log, ledger, archive, self.cleanup, room, margin)
        self.neighbours = Neighbours()
        self.life = f"{random.getrandbits(48):012x}"
        """New at each start, and no other router's."""
        self._intake = Intake(ledger, room, self.life)
        self.commits = Commits(ledger, self._intake, self.delivery.leases, room, settings.storage.min_free // 4)
        self.states = StateReader(self.log, ledger, archive)
        self._outboxes: dict[Outbox, None] = {}

    # Life

    async def recover(self) -> None:
        ledger, began = self.ledger, self.clock.now()
        at_checkpoint = [0, 0]

        def restore(records: Iterable[Record]) -> None:
            snapshot.restore(ledger, records, began)
            at_checkpoint[:] = ledger.last_seq, ledger.states.changes

        found = await self.threads.writer(
            self.store.recover, restore, lambda record, place: ledger.apply(record, place, began)
        )
        await self.upkeep.measure()
        now = self.clock.now()
        self.log.begin(found.end, ledger.dedup.uptime)
        ledger.last_seq = max(ledger.last_seq, found.last_seq)
        ledger.events.expired.clear()  # Files that outlived their events are found by listing them.
        damaged = self.archive.note_missing(found.missing)
        await self.archive.assess_states(found.missing, *at_checkpoint)
        if damaged and found.roster is not None:
            subscriptions.restore_roster(ledger, found.roster, now)
        for finding in self.store.findings:
            self.archive.report(finding)
        if damaged or self.store.findings:
            self.cleanup.checkpoints_owed = 2
        ledger.subscriptions_changed = found.roster != subscriptions.roster(ledger)
        self.log.wake(commit=ledger.subscriptions_changed and found.end > 0)
        self.delivery.start(now)
        self.started = now

    async def run(self) -> None:
        """Until cancelled. A fault in any part ends all of it: a restart is safer than half a router."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.log.run(self.ledger, self._share, self.broadcast.stored))
            tasks.create_task(self._keep_time())
            tasks.create_task(self.catch_ups.run())
            tasks.create_task(self.upkeep.watch_space())
            tasks.create_task(self.upkeep.clean_up())
            tasks.create_task(self.upkeep.keep_deleting())
            tasks.create_task(self.upkeep.check_copies())
            for job in self.background:
                tasks.create_task(job())

    def begin_stop(self) -> None:
        """Refuse new work and end every connection. Leases stay, for their nodes to keep after a restart."""
        self.stopping = True
        for outbox in self._outboxes:
            outbox.drop("the router is stopping")

    async def flush(self) -> None:
        self.log.wake(commit=bool(self.ledger.dedup.generations))  # Records how long ids have been remembered.
        await self.log.after(Until.SYNCED, None)
        with suppress(OSError):  # A timeout is one. The next start deletes what is left.
            await asyncio.wait_for(self.upkeep.delete_expired(), TIDY_WITHIN)

    def require_serving(self) -> None:
        if self.started is None or self.stopping:
            raise Refusal("unavailable", f"the router is {'stopping' if self.stopping else 'starting'}")

    def require_healthy(self) -> None:
        """Raises unless pulls and acks work."""
        self.require_serving()
        if self.log.journal_fault:
            raise Refusal("unavailable", f"the journal cannot be written: {self.log.journal_fault.strerror}")
        since = self.log.writing_since
        if since is not None and (taken := self.clock.now().steady - since) > STUCK_AFTER:
            raise Refusal("unavailable", f"the disk has been busy with one write for {taken:.0f} s")

    def publish_refusal(self) -> Refusal | None:
        self.room.refusal = self.log.refusal()
        return self.room.check()

    # Publishing

    def publish(
        self, publishers: Sequence[str], events: Sequence[Record], permit: Permit, instance: str | None = None
    ) -> asyncio.Future[list[Receipt]]:
        """All or nothing. Wait for `log.has_room` first."""
        return self.log.after(Until.FILED, self._intake.publish_all(publishers, instance, events, permit, self._now()))

    def publish_each(self, link: Link, events: Sequence[Record], permit: Permit) -> asyncio.Future[list[Receipt]]:
        receipts = self._intake.publish_each(link.client.name, link.instance, events, permit, self._now())
        stored = any("error" not in receipt for receipt in receipts)
        return self.log.after(Until.FILED, receipts) if stored else _done(receipts)

    def confirm(self, link: Link, through: int, unsure: list[int], *, last: bool) -> None:
        self._intake.confirm(link.client.name, link.instance, through, unsure, self._now(), last=last)

    # Nodes

    def connect(self, client_id: str, node: str, instance: str, holding: Collection[str]) -> tuple[Link, Answer]:
        now = self._now()
        client = self.ledger.admit_client(client_id, now)
        outbox = Outbox(client, self.courier.post)
        taker, answer = self.delivery.connect(client, node, holding, outbox, now)
        self._outboxes[outbox] = None
        return Link(client, instance, outbox, taker, Listener(outbox.put)), answer

    def heard(self, link: Link, credit: int | None = None) -> None:
        self.delivery.heard(link.taker.node, self.clock.now())
        if credit is not None:
            self.delivery.set_credit(link.taker, credit)
        if self.ledger.stirred:
            self.log.wake()

    def declare(
        self, link: Link, wishes: Sequence[Wish], broadcasts: Collection[str], *, newest: bool
    ) -> asyncio.Future[list[str]]:
        """Gives the id's subscriptions that no live node declares."""
        self._subscribe(link.client, wishes, newest=newest)
        self.delivery.declare(link.taker, frozenset(wish.pattern for wish in wishes))
        self.broadcast.listen(link.listener, broadcasts)
        undeclared = sorted(link.client.subscriptions.keys() - self.delivery.declared(link.client))
        return self.log.after(Until.SYNCED_AT_LAST, undeclared)

    def disconnect(self, link: Link, *, goodbye: bool = False) -> asyncio.Future[None]:
        self._outboxes.pop(link.outbox, None)
        self.broadcast.listen(link.listener, ())
        self.delivery.disconnect(link.taker, self.clock.now(), goodbye=goodbye)
        return self.log.after(Until.SYNCED_AT_LAST, None)

    async def unsubscribe(self, client_id: str, patterns: Collection[str], *, discard: bool) -> int:
        """Returns how many events were discarded. A mass of them goes in slices, before the last step."""
        client, discarded = self._leaving(client_id, patterns), 0
        stranded = subscriptions.stranded_by(client, patterns) if discard else []
        subscribed = set(client.subscriptions)
        while len(stranded) > DISCARD_AT_ONCE and client.subscriptions.keys() == subscribed:
            seqs = [seq for seq in stranded[-DISCARD_AT_ONCE:] if seq in client.backlog]
            del stranded[-DISCARD_AT_ONCE:]
            act_on(self.ledger, "discard", client, seqs, self._now())
            discarded += await self.log.after(Until.SYNCED, len(seqs))
            client = self._leaving(client_id, patterns)
        discarded += subscriptions.unsubscribe(self.ledger, client, patterns, self._now(), discard=discard)
        return await self.log.after(Until.SYNCED, discarded)

    def _leaving(self, client_id: str, patterns: Collection[str]) -> ClientId:
        self.require_serving()
        client = self.ledger.known_client(client_id)
        for node in self.delivery.nodes(client):
            if declared := node.patterns.intersection(patterns):
                quiet = f"has been silent for {self.settings.delivery.node_timeout:g} s"
                raise Refusal(
                    "still_declared",
                    f"node {node.name!r} of {client_id!r} still declares {min(declared)!r}; "
                    f"try again once it {quiet if node.pulls else 'has stopped'}",
                )
        return client

    # Delivering

    async def pull(self, client_id: str, node: str, wishes: Sequence[Wish], most: int, wait: float) -> list[bytes]:
        now = self._now()
        self.require_healthy()
        client = self.ledger.admit_client(client_id, now)
        self._subscribe(client, wishes, newest=True)
        outbox = Outbox(client, self.courier.post)
        taker = self.delivery.pull(client, node, frozenset(wish.pattern for wish in wishes), most, outbox, now)
        self._outboxes[outbox] = None
        try:
            await self._wait_for_grant(client, outbox, wait)
            self.delivery.disconnect(taker, self.clock.now())
            if outbox.granted:
                await self.log.after(Until.SYNCED, None)
            parcel = outbox.granted[0] if outbox.granted else None
            if parcel is None or not self.courier.is_filed(parcel):
                return []
            events = [event async for frame in self.courier.open(parcel) for event in frame]
            outbox.granted.clear()
            return events
        finally:
            del self._outboxes[outbox]
            self.delivery.disconnect(taker, self.clock.now())
            for parcel in outbox.granted:  # The caller went away, so nobody has these.
                self.courier.take_back(parcel)

    def settle(
        self,
        client_id: str,
        until: Until,
        *,
        ack: Sequence[str] = (),
        nack: Sequence[Nack] = (),
        release: Sequence[str] = (),
        extend: Sequence[str] = (),
    ) -> asyncio.Future[Answer]:
        now = self._now()
        client = self.ledger.known_client(client_id)
        answer = self.delivery.settle(client, now, ack=ack, nack=nack, release=release, extend=extend)
        return self.log.after(until, answer)

    async def own_events(self, client_id: str, commits: Sequence[Record]) -> Own:
        """What `commit` must know of the events to be cancelled. Only their records say who published them."""
        named = [commit["cancel"] for commit in commits if type(commit.get("cancel")) is list]
        own: dict[int, str] = {}
        for places in in_slices(self.ledger.events.places(s for c in named for s in c if type(s) is int), FRAME_SIZE):
            try:
                events = map(lines.decode, (await self.archive.events(places)).values())
            except OSError as error:
                raise Refusal("storage_failed", f"the router cannot read an event: {error.strerror}") from None
            own |= {event["seq"]: event["type"] for event in events if event["publisher"] == client_id}
        return own

    def commit(
        self,
        client_id: str,
        until: Until,
        commits: Sequence[Record],
        own: Own,
        permit: Permit,
        seen: Sequence[str] = (),
    ) -> asyncio.Future[list[Record]]:
        """Each commit gets an answer or an error. Wait for `log.has_room` and `own_events` first."""
        now = self._now()
        client = self.ledger.known_client(client_id)
        self.commits.seen(client, list(seen), now)
        answers = self.commits.commit_each(client, commits, own, permit, now)
        refused = all("error" in answer and answer["error"]["code"] != "stale_lease" for answer in answers)
        return _done(answers) if refused else self.log.after(until, answers)

    async def _wait_for_grant(self, client: ClientId, outbox: Outbox, wait: float) -> None:
        """A pull that does not wait still sees its subscription stored and, if that is quick, caught up."""
        began = self.clock.now().steady
        await self.log.after(Until.SYNCED, None)
        while client.backlog.holding and not outbox.granted and self.clock.now().steady < began + 2:
            await asyncio.sleep(0.01)
            await self.log.after(Until.SYNCED, None)
        await outbox.wait_for_grant(began + wait - self.clock.now().steady)

    def _subscribe(self, client: ClientId, wishes: Sequence[Wish], *, newest: bool) -> None:
        subscriptions.subscribe(self.ledger, client, wishes, self._now(), newest=newest)
        self.catch_ups.wake()

    def _now(self) -> Moment:
        """The time of a request, which is refused unless the router is serving."""
        self.require_serving()
        self.room.refusal = self.log.refusal()
        return self.clock.now()

    def _share(self) -> None:
        self.delivery.share(self.clock.now())

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            now = self.clock.now()
            if not self.stopping:
                self.commits.expire(now)
                self.delivery.tick(now)
                self.broadcast.tick(now)
            forgetting = self.ledger.dedup.has_expired(self.log.uptime())
            if self.ledger.stirred or forgetting or self.log.copies_fault:
                self.log.wake(commit=forgetting)


def _done(receipts: list[Receipt]) -> asyncio.Future[list[Receipt]]:
    future: asyncio.Future[list[Receipt]] = asyncio.get_running_loop().create_future()
    future.set_result(receipts)
    return future
