"""The core on a clock that the test moves, with a list for its journal."""

import math
from itertools import groupby
from random import Random

import orjson

from tardis.config import Settings
from tardis.core import actions, catch_ups, delays, subscriptions
from tardis.core.clock import ClockReading
from tardis.core.delivery import Delivery
from tardis.core.intake import Intake
from tardis.core.ledger import Ledger
from tardis.core.nodes import Declared
from tardis.core.quota import DiskQuota
from tardis.core.settlement import Nack, Split
from tardis.core.snapshot import Snapshot, restore
from tardis.core.submission import Submission
from tardis.core.subscriptions import Declaration
from tardis.pointers import pointer_to
from tardis_client.protocol.events import EVENT_FIELDS
from tardis_client.protocol.series import to_series

PATIENT = {"heartbeat": "1d", "node_timeout": "30d"}


class FakeNode:
    """A library node. `got` has the seq of each event that it was sent."""

    def __init__(self, rig, name):
        self.rig, self.name = rig, name
        self.got, self.leases, self.attempts, self.dropped = [], {}, {}, None
        self.batches = []

    def send(self, grant, attempts, *, is_batch):
        self.got += attempts
        self.batches += [list(attempts)] if is_batch else []
        self.attempts |= attempts
        self.leases |= {seq: f"{grant}-{seq}" for seq in attempts}

    def drop(self, reason):
        self.dropped = reason

    def settle(self, **what):
        answer = self.rig.delivery.settle(self.rig.client, self.rig.now, **what)
        self.rig.dispatch()
        return answer

    def ack(self, *seqs):
        return self.settle(ack=[self.leases.pop(seq) for seq in seqs])

    def nack(self, seq, **how):
        return self.settle(nack=[Nack(self.leases.pop(seq), "it broke", **how)])

    def split(self, *seqs):
        return self.settle(split=[Split([self.leases.pop(seq) for seq in seqs], "it broke")])

    def release(self, *seqs):
        return self.settle(release=[self.leases.pop(seq) for seq in seqs])

    def ping(self):
        self.rig.delivery.heard(self.request.node, self.rig.now)
        self.rig.dispatch()

    def leave(self, *, goodbye=False):
        self.rig.delivery.disconnect(self.request, self.rig.now, goodbye=goodbye)
        self.rig.dispatch()

    def crash(self):
        self.leave()
        self.rig.wait(self.rig.policy.reconnect_grace)


class Rig:
    """Everything happens to the one client id `billing`. Unless told otherwise, nodes never time out."""

    def __init__(self, limits=None, **delivery):
        self.policy = Settings.model_validate({"delivery": PATIENT | delivery, "limits": limits or {}}).policy()
        self.now = ClockReading(0.0, 1_800_000_000.0)
        self.journal = []
        self._random = Random(1)
        self._nodes = 0
        self._uptime = 0.0
        self._serve(Ledger(self.policy, self))

    @property
    def client(self):
        return self.ledger.admit_client("billing", self.now)

    def publish(self, event_type="job", payload="", **fields):
        """Returns the seq."""
        return self.receipt(event_type, payload, **fields)["seq"]

    def receipt(self, event_type="job", payload="", **fields):
        event = {"type": event_type, "payload": payload, **fields}
        (receipt,) = self.intake.publish(["shop"], submission([event]), self.now, atomic=True)
        self.dispatch()
        return receipt

    def publish_each(self, entries, instance="instance"):
        """As a node does over its WebSocket. Returns the receipts."""
        events = submission(entries, instance)
        return self.intake.publish(["shop"] * len(events), events, self.now, atomic=False)

    def subscribe(self, *patterns, since="now", limits=None, **options):
        """Only the options that are named change. `limits` are those of the whole id."""
        declarations = [Declaration(pattern, since, options) for pattern in patterns or ["job"]]
        subscriptions.subscribe(self.ledger, self.client, declarations, self.now, newest=True, limits=limits)

    def node(self, *patterns, credit=100, slots=100, name=None, holding=(), **options):
        self._nodes += 1
        node = self.connect(name or f"node{self._nodes}", holding)
        self.subscribe(*patterns, **options)
        self.declare(node, patterns or ["job"], credit, slots, options.get("batch"))
        self.dispatch()
        return node

    def connect(self, name, holding):
        node = FakeNode(self, name)
        node.request, node.answer = self.delivery.connect(self.client, name, holding, node, self.now)
        return node

    def declare(self, node, patterns, credit, slots, batch):
        batches = frozenset((pattern, batch) for pattern in patterns if batch)
        self.delivery.declare(node.request, Declared(frozenset(patterns), batches), slots)
        self.delivery.set_credit(node.request, credit)

    def act(self, action, *seqs):
        actions.act_on(self.ledger, action, self.client, list(seqs), self.now)
        self.dispatch()

    def state(self, seq):
        return self.client.backlog.state_of(seq)

    def catch_up(self, most=math.inf):
        """Go through that many records of the journal for the id's catch-ups."""
        while self.client.catch_ups and (most := most - 1) >= 0:
            running = self.client.catch_ups[0]
            owed = catch_ups.owed(
                self.client, running, catch_ups.past_events(self.ledger, *self.journal[running.cursor]), self.now
            )
            catch_ups.advance(self.ledger, self.client, owed, running.cursor + 1, self.now)
        self.dispatch()

    def dispatch(self):
        while self.ledger.dirty:
            self.delivery.dispatch(self.now)
        self.ledger.record({"op": "commit", "uptime": self._uptime, "last_seq": self.ledger.last_seq}, self.now)

    def wait(self, seconds, *, wall=None):
        self.now = ClockReading(self.now.steady + seconds, self.now.wall + (seconds if wall is None else wall))
        self._uptime += seconds
        self.delivery.tick(self.now)
        delays.come_due(self.ledger, self.ledger.delayed.take_due(self.now.wall, math.inf), self.now)
        self.dispatch()

    def restart(self, *, down=0.0, checkpoint=False):
        self.now = ClockReading(0.0, self.now.wall + down)
        self._serve(self.restored() if checkpoint else self.replayed())

    def replayed(self):
        ledger = Ledger(self.policy, self)
        for record, pointer in self.journal:
            ledger.apply(record, pointer, self.now)
        return ledger

    def restored(self):
        ledger = Ledger(self.policy, self)
        restore(ledger, checkpoint_of(self.ledger), self.now)
        return ledger

    def _serve(self, ledger):
        self.ledger = ledger
        self.delivery = Delivery(ledger, self._random, DiskQuota(math.inf))
        self.intake = Intake(ledger, DiskQuota(math.inf), "rig")
        self.delivery.start(self.now)
        self.dispatch()

    def append(self, record):
        return self.append_events([record], ())[0]

    def append_events(self, records, seqs):
        copies = [orjson.loads(orjson.dumps(record)) for record in records]
        pointers = [pointer_to(len(self.journal) + index, 100) for index in range(len(copies))]
        self.journal += zip(copies, pointers, strict=True)
        return pointers


def checkpoint_of(ledger):
    return orjson.loads(orjson.dumps(list(Snapshot(ledger).records())))


def submission(entries, instance=None):
    return Submission.of(entries, lambda _: None, instance)


def as_series(events):
    """The events as the library sends them. One without a counter is an entry of its own."""
    entries = []
    for is_numbered, some in groupby(events, lambda event: "n" in event):
        some = list(some)
        rows = [tuple(map(event.get, EVENT_FIELDS)) for event in some]
        entries += [to_series(rows, [event["n"] for event in some])] if is_numbered else some
    return entries


def one_by_one(receipts, events, instance):
    """A receipt for each of the events."""
    found = []
    for receipt in map(dict, receipts):
        more, by_type = receipt.pop("more", 0), receipt.pop("more_subscribers", {})
        found.append(receipt)
        for step, event in enumerate(events[len(found) : len(found) + more], 1):
            own = {"id": event.get("id") or f"{instance}-{event['n']}", "seq": receipt["seq"] + step}
            found.append(receipt | own | {"subscribers": by_type.get(event["type"], receipt["subscribers"])})
    return found
