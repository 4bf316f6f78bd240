"""Publishers and nodes that use the router as the library does, and misbehave as processes do."""

import math
from contextlib import suppress

import orjson

from tardis.core.settlement import Nack
from tardis.core.subscriptions import Declaration
from tardis.engine.router import Producer
from tardis.engine.sender import LeasedBatch
from tardis.errors import Refusal
from tests.core.rig import as_series, one_by_one, submission
from tests.simulation.promises import VISITOR, Sent

TYPES = ["order.placed", "order.paid", "parcel.sent", "audit"]
PATTERNS = ["order.*", "*.paid", "parcel.sent", "*"]


class Actor:
    def __init__(self, world, client, name):
        self.world, self.random, self.promises = world, world.random, world.promises
        self.client, self.name = client, name
        self.session = None

    def then(self, future, on_result):
        """Hear the answer, unless the connection or the router has gone by then."""
        session = self.session

        def done(_):
            outcome = None if future.cancelled() else future.exception() or future.result()
            if not future.cancelled() and self.session is session and self.world.alive:
                on_result(outcome)

        future.add_done_callback(done)

    def cut(self):
        session, self.session = self.session, None
        if session and self.world.alive:
            self.world.engine.router.disconnect(session).cancel()


class Publisher(Actor):
    def __init__(self, world, name):
        super().__init__(world, "shop", name)
        self.unanswered = {}  # counter -> (sent, wire form, how often it was sent)
        self.counter = 0
        self.in_order = []

    def connect(self):
        self.cut()
        self.session, _ = self.world.engine.router.connect(self.client, self.name, self.name, [])
        self._send(list(self.unanswered), atomic=False)

    def publish(self):
        random, first = self.random, self.counter + 1
        if self.session is None or any(sends < 0 for _, _, sends in self.unanswered.values()):
            self.connect()
        usual = random.choice(TYPES)
        for _ in range(random.choice([1, 1, 2, 6])):
            self.counter += 1
            payload = f"{self.name}.{self.counter}" + "x" * random.choice([0, 0, 40, 700])
            wire = {"type": usual if random.random() < 0.7 else random.choice(TYPES), "payload": payload}
            wire |= {"id": payload[:20]} if random.random() < 0.3 else {"n": self.counter}
            wire |= {"key": random.choice("abc")} if random.random() < 0.5 else {}
            wire |= {"delay": random.uniform(0.1, 3)} if random.random() < 0.2 else {}
            due = self.world.wall() + wire["delay"] if "delay" in wire else None
            sent = Sent(payload, wire["type"], wire.get("key"), due)
            self.promises.publishing(sent)
            self.unanswered[self.counter] = sent, wire, 0
        atomic = random.random() < 0.3 or self.world.tears_batches
        self._send(list(range(first, self.counter + 1)), atomic=atomic)

    def _send(self, counters, atomic):
        router, events = self.world.engine.router, []
        for counter in counters:
            sent, wire, sends = self.unanswered[counter]
            self.unanswered[counter] = sent, wire, abs(sends) + 1
            events.append(wire)
        router.confirm(self.session, min(self.unanswered, default=self.counter + 1) - 1, [], last=False)
        producer = Producer(self.world.engine.parts)  # A step cannot wait, and never fills the writer's queue.
        try:
            if atomic:
                future = producer.publish([self.client] * len(events), submission(as_series(events), self.name))
                self.world.batches.append([event["payload"] for event in events])
            else:
                future = producer.publish_each(self.session, submission(as_series(events), self.name))
        except Refusal as refusal:
            self._answered(counters, refusal)
        else:
            self.then(future, lambda outcome: self._answered(counters, outcome))

    def _answered(self, counters, outcome):
        events = [self.unanswered[counter][1] for counter in counters]
        is_refused = isinstance(outcome, Refusal)
        receipts = [outcome.body()] * len(counters) if is_refused else one_by_one(outcome, events, self.name)
        for counter, receipt in zip(counters, receipts, strict=True):
            sent, wire, sends = self.unanswered.pop(counter)
            if "error" not in receipt:
                self.promises.receipt(sent, receipt)
                self.in_order.append((counter, sent.seq))
                continue
            expected = ("outcome_unknown", "storage_full", "storage_failed") + ("stale_resend",) * (sends > 1)
            assert receipt["error"]["code"] in expected, receipt
            if receipt["error"]["code"] == "outcome_unknown":
                self.unanswered[counter] = sent, wire, -sends  # to be sent again, on a new connection
            else:
                sent.refused = sends == 1 or (receipt["error"]["code"] == "stale_resend" and not self.promises.damaged)
                assert not (sent.refused and sent.seq), f'{sent} was refused as "not stored"'
        self.unanswered = dict(sorted(self.unanswered.items()))


class Node(Actor):
    def __init__(self, world, client, name, patterns):
        super().__init__(world, client, name)
        self.patterns = patterns
        self.since = world.since(client)
        self.running = []
        self.unconfirmed = []
        self.frozen = False
        self.safe_until = -math.inf
        self._granted = {}

    def connect(self):
        router, delivery, now = self.world.engine.router, self.world.settings.delivery, self.world.now()
        self.cut()
        holding = [event["lease"] for event in [*self.running, *(event for event, _ in self.unconfirmed)]]
        self.session, answer = router.connect(self.client, self.name, "instance", holding)
        for event in self.running:
            if event["lease"] in answer.stale + answer.unknown:
                self.promises.let_go(self.client, event)
        self.safe_until = now + delivery.node_timeout
        self._note_grants(self.session.send_queue)
        declarations = [
            Declaration(pattern, self.since, {"max_attempts": self.world.max_attempts[self.client]})
            for pattern in self.patterns
        ]
        declared = router.declare(self.session, declarations, (), newest=True)
        self.then(declared, lambda _: self.promises.subscribed[self.client].update(self.patterns))
        router.heard(self.session, self.random.choice([1, 3, 20]))
        self.world.spawn(self._read(self.session))
        reports, self.unconfirmed = self.unconfirmed, []
        for event, verdict in reports:
            self._report(event, verdict)

    def cut(self):
        if self.session:
            self.safe_until = min(self.safe_until, self.world.now() + self.world.settings.delivery.reconnect_grace)
        super().cut()

    def goodbye(self):
        self.safe_until = -math.inf
        if self.session:
            self.world.engine.router.disconnect(self.session, goodbye=True).cancel()
        self.session = None

    def work(self, verdicts):
        """Show that it lives, renew what it holds, and finish some of that."""
        if self.frozen:
            return
        if self.session is None or self.session.send_queue.closed:
            self.connect()
        router, delivery, now = self.world.engine.router, self.world.settings.delivery, self.world.now()
        router.heard(self.session)
        self.safe_until = now + delivery.node_timeout
        if self.running and self.random.random() < 0.5:
            router.report(self.session, extend=[e["lease"] for e in self.running]).cancel()
            for event in self.running:
                hold = self.promises.holds.get((self.client, event["payload"]))
                if hold and hold.lease == event["lease"] and hold.is_sure(now):
                    hold.runs_out = now + delivery.ack_timeout
        for event in list(self.running):
            if verdict := self.random.choice(verdicts):
                self.running.remove(event)
                self._report(event, verdict)

    def _report(self, event, verdict):
        which, lease, now = (self.client, event["payload"]), event["lease"], self.world.now()
        promises, hold = self.promises, self.promises.holds.get(which)
        sure = hold and hold.lease == lease and hold.is_sure(now)
        promises.let_go(self.client, event)
        if verdict == "ack" and event["key"] and self.world.commits and self.client != VISITOR:
            self._commit(event)
            return
        if verdict == "ack":
            promises.handled.add(which)
            promises.settled.add(which)
        report = (
            {verdict: [lease]}
            if verdict in ("ack", "release")
            else {"nack": [Nack(lease, "no", None, verdict == "reject")]}
        )
        self.unconfirmed.append((event, verdict))

        def stored(answer):
            self.unconfirmed.remove((event, verdict))
            if verdict == "ack" and not answer.unknown:
                promises.stored_acks.setdefault(which, now)
            elif verdict == "nack" and sure and not self.world.clock_jumps:
                promises.waits[which] = now, self.world.settings.delivery.retry_first

        self.then(self.world.engine.router.report(self.session, **report), stored)
        self.world.note_dead_letters()

    def _commit(self, event):
        world, session, which = self.world, self.session, (self.client, event["payload"])
        tally = world.tallies.draft(self.client, event)
        self.promises.settled.add(which)
        self.promises.handled.add(which)
        self.unconfirmed.append((event, "ack"))

        def stored(answers):
            self.unconfirmed.remove((event, "ack"))
            world.tallies.answered(tally, answers[0])
            if "error" not in answers[0]:
                self.promises.stored_acks.setdefault(which, world.now())
            elif not world.engine.inspector.stopping:
                self._report(event, "nack")

        async def send():
            with suppress(Refusal):  # The next connection carries it.
                producer = await world.engine.router.producer()
                if self.session is session and world.alive:
                    answers = producer.commit_each(session, [tally.wire], lambda _: None)
                    self.then(answers, stored)
                    if self.random.random() < 0.05:
                        self.cut()  # The answer is lost.

        world.spawn(send())

    def _note_grants(self, send_queue):
        send = send_queue.send

        def noting(grant, attempts, is_batch):
            self._granted[grant] = self.world.now(), self.world.wall()
            self.world.note_dead_letters()
            send(grant, attempts, is_batch=is_batch)

        send_queue.send = noting

    async def _read(self, session):
        while isinstance(batch := await session.send_queue.take(), LeasedBatch):
            async for events in self.world.engine.router.load(batch):
                for event in map(orjson.loads, events if self.session is session and self.world.alive else []):
                    self.promises.arrived(self, event, *self._granted[batch.grant])
                    self.world.tallies.arrived(self.client, event, self._holds(event))
                    self.running.append(event)

    def _holds(self, event):
        lease = self.session.client.backlog.leases.get(event["seq"])
        return lease is not None and event["lease"].startswith(lease.grant)
