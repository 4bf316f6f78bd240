"""Programs that use the library as its docs say, each in a process of its own, and note what it does for them."""

import asyncio
import contextvars
from contextlib import suppress

from tardis_client import Client, ClientClosed, NewEvent, Retry, TardisError
from tardis_client.client import DEFAULT_TIMEOUT
from tests.simulation.library.history import Handling, Publish

TYPES = ["order.placed", "order.paid", "parcel.sent"]
KEYS = "abd"
"""Of two shards, each has some of these."""
CONTESTED_ID = "contested"
"""Many events take it. All but the first are refused, and their batches with them."""
PATTERNS = {"shop": [], "billing": ["order.*"], "mail": ["*.placed", "parcel.*"], "audit": ["*"]}
"""What each client id handles, from the earliest event on. Billing's handler commits, and mail's publishes."""

_request = contextvars.ContextVar("request")


class Program:
    """One node. Its methods without an underscore are for the world to call, and start work in the node's process."""

    def __init__(self, world, client_id, name):
        self.world, self.random, self.history = world, world.random, world.history
        self.client_id, self.name = client_id, name
        self.process = world.scheduler.start()
        self.closing = False
        self._client = self.make_client(self.random.choice([1, 2, 16]))
        self._events = 0
        self._calls = []
        self._handling = self.start_handling()
        if self._handling:
            self._calls.append(self.process.spawn(self._get_ready()))

    def make_client(self, concurrency):
        return Client(self.client_id, url=self.world.url, concurrency=concurrency)

    def start_handling(self):
        """Returns the task that handles events, if the client id has any to handle."""
        if not (patterns := PATTERNS[self.client_id]):
            return None
        if self.random.random() < 0.3:
            return self.process.spawn(self._loop_over(patterns, self.random.choice([1, 4])))
        self._client.on(*patterns, since="earliest")(self._handle)
        return self.process.spawn(self._client.run())

    @property
    def is_waiting(self):
        """Whether it lives, and a call of its own to the library has yet to return."""
        return self.process.alive and (self.closing or not all(call.done() for call in self._calls))

    def publish(self, *, batch=False):
        """Publish a few events: one by one and overlapping, or as a batch."""
        random, healed = self.random, self.world.healed
        batch, plain = batch or random.random() < 0.2, random.random() < 0.5
        usual, keys = random.choice(TYPES), random.choice([[None], [None], KEYS, KEYS, random.choice(KEYS)])
        if batch and healed:  # One that spans shards is refused.
            keys, plain = keys[:1], True
        events = []
        for _ in range(random.choice([2, 6] if batch else [1, 1, 2, 6])):
            payload, key = self._new_payload(), random.choice(keys)
            if plain:  # These travel as a run.
                events.append(NewEvent(usual, payload, key=key))
            else:
                event_id, delay = random.choice([None, None, payload[:20]]), random.choice([None] * 5 + [0.5])
                if not healed and random.random() < 0.1:
                    event_id = CONTESTED_ID
                events.append(NewEvent(random.choice(TYPES), payload, key=key, id=event_id, delay=delay))
        timeout = DEFAULT_TIMEOUT if healed else random.choice([0.01, 0.3, 2] + [DEFAULT_TIMEOUT] * 4)
        if batch:
            self.history.batches.append([event.payload for event in events])
        for part in [events] if batch else [[event] for event in events]:
            self._calls.append(call := self.process.spawn(self._publish(part, timeout, batch=batch)))
            if not healed and random.random() < 0.05:
                self.process.call_later(random.choice([0, 0.001, 0.1]), call.cancel)

    def read_state(self, key, states):
        async def read():
            states[key] = await self._client.get_state(key, of="billing", fields="all")

        self._calls.append(self.process.spawn(read()))

    def close(self, grace):
        self.closing = True
        self.process.spawn(self._close(grace))

    async def _close(self, grace):
        await self._client.close(grace)
        if self._handling:
            await self._handling
        await asyncio.sleep(0.01)
        left = asyncio.all_tasks() - {asyncio.current_task()}
        assert not left, f"tasks outlived the close of {self.name}: {left}"
        self.process.crash()

    async def _get_ready(self):
        with suppress(ClientClosed):
            await self._client.ready(timeout=60)

    def _new_payload(self):
        self._events += 1
        return f"{self.name}.{self._events}." + "x" * self.random.choice([0, 0, 0, 300])

    async def _publish(self, events, timeout, *, batch=False):
        now = self.world.wall()
        who = self.client_id, self.name
        noted = [Publish(*who, e.type, e.payload, e.key, e.id, e.delay, timeout, now) for e in events]
        self.history.publishes += noted
        try:
            if batch:
                receipts = await self._client.publish_many(events, timeout=timeout)
            else:
                [e] = events
                options = {"key": e.key, "id": e.id, "delay": e.delay, "timeout": timeout}
                receipts = [await self._client.publish(e.type, e.payload, **options)]
        except asyncio.CancelledError as error:
            self._note_outcome(noted, [None] * len(noted), error)
            raise
        except TardisError as error:
            self._note_outcome(noted, [None] * len(noted), error)
            if error.maybe_stored and self.process.alive and self.random.random() < 0.6:
                self.world.happened["tried again under its id"] += 1
                pairs = zip(events, error.event_ids, strict=True)
                again = [NewEvent(e.type, e.payload, key=e.key, id=event_id, delay=e.delay) for e, event_id in pairs]
                await self._publish(again, DEFAULT_TIMEOUT, batch=batch)
        else:
            self._note_outcome(noted, receipts, None)

    def _note_outcome(self, publishes, receipts, error):
        for publish, receipt in zip(publishes, receipts, strict=True) if self.process.alive else ():
            publish.ended, publish.receipt, publish.error = self.world.wall(), receipt, error

    async def _loop_over(self, patterns, size):
        while not self.closing and self.process.alive:
            events = self._client.events(*patterns, since="earliest")
            async for item in events if size == 1 else events.batches(size):
                self.world.happened["turn of a loop"] += 1
                for event in [item] if size == 1 else item:
                    try:
                        await self._handle(event)
                    except (ValueError, Retry, TardisError, RuntimeError) as error:  # The last: its time has run out.
                        events.fail(error, event)
                events.ack()
                if not (self.world.mild or self.world.healed) and self.random.random() < 0.03:
                    break

    async def _handle(self, event):
        if not self.process.alive:
            return
        handling = Handling(self.client_id, self.name, event, self.world.wall())
        self.history.handlings.append(handling)
        try:
            if self.client_id == "billing":
                await self._stage(handling)
            if not self.world.healed:
                await self._misbehave()
            handling.returned = self.process.alive
        except Exception as error:
            handling.error = error
            raise
        finally:
            handling.ended = self.world.wall() if self.process.alive else None

    async def _stage(self, handling):
        """Emit an event or two, and count this one in its key's state."""
        event = handling.event
        handling.emits = [("bill.issued", self._new_payload()) for _ in range(self.random.choice([1, 1, 2]))]
        self.history.batches.append([payload for _, payload in handling.emits])
        for event_type, payload in handling.emits:
            event.emit(event_type, payload)
        if event.key:
            stored = await event.state.get("count") if self.random.random() < 0.5 else {"count": event.state.head}
            handling.count = int(stored.get("count") or 0)
            event.state.head = str(handling.count + 1)
            event.state.set("count", event.state.head)
            event.state.set(str(event.seq), handling.emits[0][1])

    async def _misbehave(self):
        random = self.random
        if random.random() < 0.05:
            _request.set(self._events)  # The library then starts the next handler in a new task.
        if self.client_id == "mail" and random.random() < 0.2:
            await self._publish([NewEvent("mail.sent", self._new_payload())], DEFAULT_TIMEOUT)
        if random.random() < 0.5:
            await asyncio.sleep(random.choices([0, 0.005, 0.1, 1.2, 4], [10, 20, 10, 3, 1])[0])
        if random.random() < 0.08:
            raise random.choice([ValueError("no"), Retry("later", after=0.1)])
