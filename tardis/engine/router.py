"""What publishers and nodes can ask of the router, over HTTP and over the WebSocket alike."""

import asyncio
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from tardis.core import delays, subscriptions
from tardis.core.actions import act_on
from tardis.core.client import ClientId
from tardis.core.columns import cut
from tardis.core.draft import Receipt, seqs_in
from tardis.core.nodes import CreditRequest, Declared
from tardis.core.settlement import Nack, Settlement, Split
from tardis.core.submission import Permit, Submission
from tardis.core.subscriptions import Declaration
from tardis.engine.broadcast import Listener
from tardis.engine.journal_writer import Until
from tardis.engine.parts import Parts
from tardis.engine.runtime import give_way
from tardis.engine.sender import LeasedBatch, SendQueue
from tardis.engine.single_events import MOST_RECIPIENTS, SingleEvents
from tardis.errors import Refusal
from tardis.records import Json
from tardis_client.protocol import MAX_CREDIT, check_name

Result = TypeVar("Result")

MATCH_FOR = 0.005
"""Seconds for which new types are matched against patterns without a pause."""
BULK_FROM = 1200 * 1024
"""A little more than the largest payload."""
UNSUBSCRIBE_AT_ONCE = 5000
"""A backlog of more events is gone through in slices before a subscription ends."""
CANCEL_AT_ONCE = 2000


@dataclass
class NodeSession:
    """A library node's connection."""

    client: ClientId
    instance: str
    send_queue: SendQueue
    credit_request: CreditRequest
    listener: Listener


class Producer:
    """The requests that add events. `Router.producer` gives it once there is room, for one request."""

    def __init__(self, parts: Parts) -> None:
        self._health = parts.health
        self._writer = parts.writer
        self._ledger = parts.ledger
        self._delivery = parts.delivery
        self._intake = parts.intake
        self._commits = parts.commits

    def publish(self, publishers: Sequence[str], events: Submission) -> asyncio.Future[list[Receipt]]:
        """Store all of the events or none."""
        receipts = self._intake.publish(publishers, events, self._health.request_time(), atomic=True)
        return self._writer.after(Until.FILED, receipts, seqs_in(receipts))

    def publish_each(self, session: NodeSession, events: Submission) -> asyncio.Future[list[Receipt]]:
        """Store each event that can be stored. The receipt of any other holds an error."""
        now = self._health.request_time()
        receipts = self._intake.publish([session.client.name] * len(events), events, now, atomic=False)
        return self._writer.after(Until.FILED, receipts, seqs) if (seqs := seqs_in(receipts)) else _done(receipts)

    def commit(self, client_id: str, commit: Json, permit: Permit) -> asyncio.Future[list[Json]]:
        """Store the commit of a node that pulls. Gives a list of one answer or error."""
        now = self._health.request_time()
        # Such a node sends no heartbeat, so even a commit that is refused is a sign of life.
        self._delivery.settle(self._ledger.known_client(client_id), now, extend=[commit["lease"]])
        self._writer.after(Until.SYNCED, None).cancel()
        return self._commit(client_id, [commit], permit, (), Until.FILED)

    def commit_each(
        self, session: NodeSession, commits: Sequence[Json], permit: Permit, seen: Sequence[str] = ()
    ) -> asyncio.Future[list[Json]]:
        """Store a connected node's commits. Each gets an answer or an error, however long the disk fails."""
        return self._commit(session.client.name, commits, permit, seen, Until.SYNCED_AT_LAST)

    def _commit(
        self, client_id: str, commits: Sequence[Json], permit: Permit, seen: Sequence[str], until: Until
    ) -> asyncio.Future[list[Json]]:
        now = self._health.request_time()
        client = self._ledger.known_client(client_id)
        self._commits.seen(client, list(seen), now)
        answers = self._commits.commit_each(client, commits, permit, now)
        refused = all("error" in answer and answer["error"]["code"] != "stale_lease" for answer in answers)
        emitted = [receipt["seq"] for answer in answers for receipt in answer.get("emitted", ())]
        return _done(answers) if refused else self._writer.after(until, answers, emitted)


class Router:
    """The engine's face for publishers and nodes.

    A request changes the ledger at once and returns a future, which is done when the change is stored.
    Events leave for a node only when their lease is synced, and so is the event, which came before it.
    """

    def __init__(self, parts: Parts) -> None:
        self.settings = parts.settings
        self.life = parts.life
        """New at each start, and no other router's."""
        self._producer = Producer(parts)
        self._singles = SingleEvents(parts)
        self._threads = parts.threads
        self._checking = asyncio.Lock()
        self._parsing_bulk = asyncio.Lock()
        self._turns = parts.turns
        self._health = parts.health
        self._clock = parts.clock
        self._writer = parts.writer
        self._ledger = parts.ledger
        self._delivery = parts.delivery
        self._intake = parts.intake
        self._sender = parts.sender
        self._broadcast = parts.broadcast
        self._catch_ups = parts.catch_ups
        self._states = parts.states
        self._other_routers = parts.other_routers
        self._send_queues = parts.send_queues

    # Publishing

    async def producer(self) -> Producer:
        """Wait while too much is queued for the disk, then give the only way to publish or commit.

        The wait is a step of its own so that a caller can put off parsing a large request until it is over.
        With room, no turn of the event loop passes.
        """
        await self._writer.wait_for_room()
        return self._producer

    @property
    def has_room(self) -> bool:
        """Whether `producer` would not wait."""
        return self._writer.has_room

    def publish_one(self, publisher: str, event: Json, permit: Permit) -> asyncio.Future[Receipt] | None:
        """Publish a request's only event, in one batch with those of other requests. There must be room.

        Gives None for an event with many recipients, which the caller publishes as it would a batch.
        """
        if len(self._ledger.routes.subscribers(check_name("type", event["type"]))) > MOST_RECIPIENTS:
            return None
        return self._singles.add(publisher, event, permit)

    async def in_thread(self, job: Callable[[], Result], size: int, *, needs_room: bool = False) -> Result:
        """Parse or encode JSON of this size on a thread. A request with one event never waits behind a huge batch.

        With `needs_room` the job begins only when `producer` would not wait, since what is parsed takes more memory.
        """
        if size <= BULK_FROM:
            return await self._threads.parser(job)
        while True:
            async with self._parsing_bulk:
                if self.has_room or not needs_room:
                    return await self._threads.bulk_parser(job)
            await self._writer.wait_for_room()

    async def check(self, events: Submission) -> bool:
        """Check events and find their recipients, so that the step which stores them has no more to do.

        Returns whether that step is short. Otherwise the caller must `wait_for_turn` before it, or before each part.
        """
        if events:
            self._intake.check_some(events)
        while not events.is_checked:
            async with self._checking:  # Otherwise each turn of the loop would have a slice of every large batch.
                await give_way()
                self._intake.check_some(events)
        widest, began = 0, self._clock.now().steady
        for number, event_type in enumerate(filter(None, dict.fromkeys(events.good_types())), 1):
            widest = max(widest, len(self._ledger.routes.subscribers(event_type)))
            if number % 16 == 0 and self._clock.now().steady - began > MATCH_FOR:
                await give_way()
                began = self._clock.now().steady
        return events.is_quick(widest)

    def parts(self, events: Submission) -> Iterator[Submission]:
        """Cut checked events that each stand alone into parts that hold up nobody."""
        return events.parts(self._ledger.routes)

    async def wait_for_turn(self) -> None:
        """Wait until a long step can be taken without adding to the wait that the last one caused."""
        await self._turns.wait()

    async def cancel_timer(
        self, name: str, key: str | None, permit: Permit, numbered: tuple[NodeSession, int] | None = None
    ) -> asyncio.Future[bool]:
        """Withdraw a timer under one key, or under all. The future says whether any was waiting.

        A node's request is `numbered` with its publishes, so that a resend gets the first answer.
        """
        self._health.require_serving()
        number = numbered and (numbered[0].client.name, numbered[0].instance, numbered[1])
        if number and (answer := self._intake.earlier_cancel(*number)) is not None:
            return self._writer.after(Until.SYNCED, answer)
        seqs, cancelled = delays.timers_to_cancel(self._ledger, name, key, permit), False
        *earlier, last = cut(seqs, CANCEL_AT_ONCE)
        for some in earlier:
            cancelled |= self._cancel(some, None)
            await self.wait_for_turn()
        if earlier and number and (answer := self._intake.earlier_cancel(*number)) is not None:
            return self._writer.after(Until.SYNCED, answer)  # Its resend has overtaken it.
        return self._writer.after(Until.SYNCED, self._cancel(last, number) or cancelled)

    def _cancel(self, seqs: Sequence[int], number: tuple[str, str, int] | None) -> bool:
        delayed = list(filter(self._ledger.delayed.__contains__, seqs))
        return self._intake.cancel(delayed, self._health.request_time(), number)

    def wall_time(self) -> float:
        return self._clock.now().wall

    def confirm(self, session: NodeSession, through: int, unsure: Sequence[int], *, last: bool) -> None:
        """Note which receipts the node has, so that those publishes need no longer be remembered."""
        self._intake.confirm(
            session.client.name, session.instance, through, unsure, self._health.request_time(), last=last
        )

    # Nodes

    def connect(
        self, client_id: str, node: str, instance: str, holding: Collection[str]
    ) -> tuple[NodeSession, Settlement]:
        """Open a node's session. Also gives those of the leases it is `holding` that have ended."""
        now = self._health.request_time()
        client = self._ledger.admit_client(client_id, now)
        send_queue = SendQueue(client, self._sender.post)
        credit_request, answer = self._delivery.connect(client, node, holding, send_queue, now)
        self._send_queues[send_queue] = None
        return NodeSession(client, instance, send_queue, credit_request, Listener(send_queue.put)), answer

    def note_routers(self, session: NodeSession, urls: Sequence[str], *, trusted: bool) -> None:
        """Remember the list of routers that a node uses, to show it to operators."""
        self._other_routers.tell(session.client.name, urls, trusted=trusted)

    def heard(self, session: NodeSession, credit: int | None = None) -> None:
        """Note that a frame came. It is refused after a goodbye, when even the client id may be gone."""
        if session.send_queue not in self._send_queues:
            raise Refusal("unavailable", "this node has said goodbye; connect again to go on")
        self._delivery.heard(session.credit_request.node, self._clock.now())
        if credit is not None:
            self._delivery.set_credit(session.credit_request, credit)
        if self._ledger.dirty:
            self._writer.wake()

    def declare(
        self,
        session: NodeSession,
        declarations: Sequence[Declaration],
        broadcasts: Collection[str],
        *,
        newest: bool,
        limits: Mapping[str, Any] | None = None,
        slots: int = MAX_CREDIT,
    ) -> asyncio.Future[list[str]]:
        """Subscribe to what the node handles. Gives the id's subscriptions that no live node declares."""
        self._subscribe(session.client, declarations, limits, newest=newest)
        self._delivery.declare(session.credit_request, _declared(declarations), slots)
        self._broadcast.listen(session.listener, broadcasts)
        return self._writer.after(Until.SYNCED_AT_LAST, self._delivery.undeclared(session.client))

    def disconnect(self, session: NodeSession, *, goodbye: bool = False) -> asyncio.Future[None]:
        self._send_queues.pop(session.send_queue, None)
        self._broadcast.listen(session.listener, ())
        self._delivery.disconnect(session.credit_request, self._clock.now(), goodbye=goodbye)
        return self._writer.after(Until.SYNCED_AT_LAST, None)

    async def unsubscribe(self, client_id: str, patterns: Collection[str], *, discard: bool) -> int:
        """Returns how many events were discarded. A mass of them goes in slices, before the last step."""
        client, discarded, stranded = self._leaving(client_id, patterns), 0, 0
        subscribed = set(client.subscriptions)
        sizes = client.backlog.sizes()
        is_large = sizes.pending + sizes.dead > UNSUBSCRIBE_AT_ONCE
        for seqs in subscriptions.stranded_by(client, patterns) if is_large else ():
            if discard and (seqs := [seq for seq in seqs if seq in client.backlog]):
                act_on(self._ledger, "discard", client, seqs, self._health.request_time())
                discarded += await self._writer.after(Until.SYNCED, len(seqs))
            elif not discard:
                stranded += len(seqs)
            await give_way()
            if (client := self._leaving(client_id, patterns)).subscriptions.keys() != subscribed:
                break
        if stranded:
            raise subscriptions.would_strand(client, stranded)
        discarded += subscriptions.unsubscribe(
            self._ledger, client, patterns, self._health.request_time(), discard=discard
        )
        return await self._writer.after(Until.SYNCED, discarded)

    def require_undeclared(self, client_id: str, patterns: Collection[str]) -> None:
        """Raises if a live node declares one of the patterns, which then cannot be unsubscribed."""
        self._leaving(client_id, patterns)

    def _leaving(self, client_id: str, patterns: Collection[str]) -> ClientId:
        self._health.require_serving()
        client = self._ledger.known_client(client_id)
        for node in self._delivery.nodes(client):
            if declared := node.patterns.intersection(patterns):
                quiet = f"has been silent for {self.settings.delivery.node_timeout:g} s"
                raise Refusal(
                    "still_declared",
                    f"node {node.name!r} of {client_id!r} still declares {min(declared)!r}; "
                    f"try again once it {quiet if node.pulls else 'has stopped'}",
                )
        return client

    # Delivering

    async def pull(
        self,
        client_id: str,
        node: str,
        declarations: Sequence[Declaration],
        most: int,
        wait: float,
        limits: Mapping[str, Any] | None = None,
        *,
        newest: bool = True,
        holding: Collection[str] | None = None,
    ) -> list[bytes]:
        """Subscribe, and lease up to `most` events to a node that has no session. Gives them as JSON objects.

        If the node says which leases it is `holding`, its others are released first.
        """
        now = self._health.request_time()
        self._health.require_healthy()
        client = self._ledger.admit_client(client_id, now)
        self._subscribe(client, declarations, limits, newest=newest)
        send_queue = SendQueue(client, self._sender.post)
        credit_request = self._delivery.pull(client, node, _declared(declarations), most, send_queue, now)
        if holding is not None:
            self._delivery.keep_only(credit_request.node, holding, Settlement(), now)
        self._send_queues[send_queue] = None
        try:
            await self._wait_for_grant(client, send_queue, wait)
            self._delivery.disconnect(credit_request, self._clock.now())
            if send_queue.granted:
                await self._writer.after(Until.SYNCED, None, list(send_queue.granted[0].attempts))
            batch = send_queue.granted[0] if send_queue.granted else None
            if batch is None or not self._sender.is_filed(batch):
                return []
            events = [event async for frame in self._sender.open(batch, with_terms=False) for event in frame]
            send_queue.granted.clear()
            return events
        finally:
            del self._send_queues[send_queue]
            self._delivery.disconnect(credit_request, self._clock.now())
            for batch in send_queue.granted:  # The caller went away, so nobody has these.
                self._sender.take_back(batch)

    def load(self, batch: LeasedBatch) -> AsyncIterator[list[bytes]]:
        """The events of a batch from a session's send queue, as JSON objects, about a frame's worth at a time."""
        return self._sender.open(batch, with_terms=True)

    def settle(
        self,
        client_id: str,
        *,
        ack: Sequence[str] = (),
        nack: Sequence[Nack] = (),
        release: Sequence[str] = (),
        extend: Sequence[str] = (),
        split: Sequence[Split] = (),
    ) -> asyncio.Future[Settlement]:
        """End or extend the leases of a node that pulls, which waits for the answer."""
        now = self._health.request_time()
        client = self._ledger.known_client(client_id)
        answer = self._delivery.settle(client, now, ack=ack, nack=nack, release=release, extend=extend, split=split)
        return self._writer.after(Until.SYNCED, answer)

    def report(
        self,
        session: NodeSession,
        *,
        ack: Sequence[str] = (),
        nack: Sequence[Nack] = (),
        release: Sequence[str] = (),
        extend: Sequence[str] = (),
        split: Sequence[Split] = (),
    ) -> asyncio.Future[Settlement]:
        """End or extend a connected node's leases. It works on meanwhile, so this can share a later sync."""
        now = self._health.request_time()
        client = self._ledger.known_client(session.client.name)
        answer = self._delivery.settle(client, now, ack=ack, nack=nack, release=release, extend=extend, split=split)
        return self._writer.after(Until.SYNCED_SOON, answer)

    async def _wait_for_grant(self, client: ClientId, send_queue: SendQueue, wait: float) -> None:
        """A pull that does not wait still sees its subscription stored and, if that is quick, caught up."""
        began = self._clock.now().steady
        await self._writer.after(Until.SYNCED, None)
        while client.is_catching_up_now and not send_queue.granted and self._clock.now().steady < began + 2:
            await asyncio.sleep(0.01)
            await self._writer.after(Until.SYNCED, None)
        await send_queue.wait_for_grant(began + wait - self._clock.now().steady)

    def _subscribe(
        self, client: ClientId, declarations: Sequence[Declaration], limits: Mapping[str, Any] | None, *, newest: bool
    ) -> None:
        now = self._health.request_time()
        subscriptions.subscribe(self._ledger, client, declarations, now, newest=newest, limits=limits)
        self._catch_ups.wake()

    # Reading state

    def require_client(self, client_id: str) -> None:
        """Raises `not_found` for an id that the router does not know, whose state would read as empty."""
        self._health.require_serving()
        self._ledger.known_client(client_id)

    async def read_state(
        self, client_id: str, key: str, fields: Sequence[str] | None, after: str | None, limit: int, lease: str | None
    ) -> Json | None:
        """One key's state with a page of these fields, or of all if `fields` is None."""
        self._health.require_serving()
        return await self._states.one(client_id, key, fields, after, limit, lease)

    async def read_states(
        self, client_id: str, labels: Sequence[str], damaged: bool, after: str | None, limit: int
    ) -> Json:
        """A page of the states that have all the labels."""
        self._health.require_serving()
        return await self._states.page(client_id, labels, damaged, after, limit)

    async def read_labels(self, client_id: str) -> Json:
        """How many of the id's states have each label."""
        self._health.require_serving()
        return await self._states.labels(client_id)


def _declared(declarations: Sequence[Declaration]) -> Declared:
    batches = frozenset((pattern, size) for pattern, _, options in declarations if (size := options.get("batch")))
    return Declared(frozenset(declaration.pattern for declaration in declarations), batches)


def _done(receipts: list[Receipt]) -> asyncio.Future[list[Receipt]]:
    future: asyncio.Future[list[Receipt]] = asyncio.get_running_loop().create_future()
    future.set_result(receipts)
    return future
