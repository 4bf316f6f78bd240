"""One seeded run: random options, events, nodes and restarts, with the model's checks after every step."""

import hashlib
from collections import Counter
from itertools import zip_longest
from random import Random
from unittest.mock import patch

from tardis.core import delays, seq_table
from tardis.core.queue import offers
from tardis.core.settlement import Nack
from tests.core.rig import Rig, checkpoint_of
from tests.simulation.queue.model import Model

TYPES = ["mail.news", "mail.reset", "hook", "view"]
DECLARED = [["mail.*"], ["mail.reset"], ["hook"], ["view"], ["hook", "view"], ["*s*"]]
TICKS = "schedule.billing.sweep"


class QueueWorld:
    def __init__(self, seed):
        self.random = random = Random(seed)
        self.happened = Counter()
        self.rig = Rig(ack_timeout="30d", retry_first=0.1, retry_max=0.4, reconnect_grace=0.2)
        self.nodes = {}
        self.model = Model(self.nodes, self.happened)
        self._groups = random.choice([[None], ["a", "b", None], "aaaaaabc", "abcdefgh"])
        self._keys = random.choice([[None], [None, "k", "l"], "klmno"] if seed % 6 else [[None]])
        self._read = self._names = 0
        self._has_limits = seed % 3 > 0
        """Without them, a priority gets enough leases in a row for a lower one to have its turn."""

    def run(self):
        """Returns a digest of the journal."""
        moves = [self._publish] * 6 + [self._work] * 10 + [self._wait] * 5
        moves += [self._join, self._join, self._leave, self._change_options, self._operate, self._cancel, self._restart]
        with patch.object(offers, "STALE_ALLOWED", 2), patch.multiple(seq_table, CHUNK=5, UNPACKED=1):
            for patterns in DECLARED:
                self._subscribe(patterns)
            if self.random.random() < 0.5:
                self.rig.subscribe(TICKS, schedule={"every": 0.7})
            for _ in range(self.random.randint(20, 120)):
                self._step(self.random.choice(moves))
            self._finish()
        return hashlib.sha256(repr(self.rig.journal).encode()).hexdigest()

    def _step(self, move):
        move()
        self._dispatch()
        self.model.check_at_rest(self.rig.now.wall)
        assert sorted(event.seq for event in self.model.line) == sorted(self._pending()), (
            "the backlog is not the model's"
        )

    def _dispatch(self):
        self.rig.dispatch()
        for record, _ in self.rig.journal[self._read :]:
            self.model.read(record)
        self._read = len(self.rig.journal)

    def _pending(self):
        return list(filter(self.rig.client.backlog.is_pending, self.rig.client.backlog.pending()))

    def _subscribe(self, patterns):
        random = self.random
        choices = {
            "rate": ["2/s", "5/s", "50/s"],
            "max_in_flight": [1, 2, 5],
            "max_per_group": [1, 2],
            "priority": [-1, 5, 10],
            "max_attempts": [2],
        }
        options = {name: random.choice(values) if random.random() < 0.25 else None for name, values in choices.items()}
        if not self._has_limits:
            self.rig.subscribe(*patterns, priority=10 * (patterns == ["mail.*"]))
            return
        if "view" in patterns or "hook" in patterns:
            options |= {"batch": random.choice([None, 3, 6]), "batch_wait": random.choice([0, 0.3])}
            options |= {"scope": min(patterns) if len(patterns) > 1 else None}
            options["batch_wait"] = options["batch"] and options["batch_wait"]
        limits = {"rate": random.choice([None] * 5 + ["10/s"]), "max_in_flight": random.choice([None] * 5 + [3])}
        self.rig.subscribe(*patterns, limits=limits, **options)

    def _change_options(self):
        self._subscribe(self.random.choice(DECLARED))

    def _publish(self):
        random, usual = self.random, self.random.choice(TYPES)
        events = []
        for _ in range(random.choice([1, 1, 3, 8, 25 if self._has_limits else 50])):
            event = {"type": usual if random.random() < 0.8 else random.choice(TYPES), "payload": ""}
            event |= {"key": random.choice(self._keys), "group": random.choice(self._groups)}
            event |= {"expires": random.uniform(0.05, 3)} if random.random() < 0.2 else {}
            event |= {"timer": random.choice("xy"), "delay": random.choice([0, 0.5])} if random.random() < 0.1 else {}
            events.append(event)
        self.rig.publish_each(events, None)

    def _cancel(self):
        name, key = self.random.choice("xy"), self.random.choice(self._keys)
        self.rig.intake.cancel(delays.timers_to_cancel(self.rig.ledger, name, key, lambda _: None), self.rig.now)

    def _wait(self):
        self.rig.wait(self.random.choice([0.01, 0.05, 0.11, 0.35, 1.3]))

    def _join(self):
        random, self._names = self.random, self._names + 1
        patterns = {pattern for each in random.sample(DECLARED, random.randint(1, 4)) for pattern in each}
        slots = random.choice([1, 2, 8])
        self._connect(f"node{self._names}", patterns, slots + random.choice([0, 0, 5]), slots, random.choice([0, 4, 9]))

    def _connect(self, name, patterns, credit, slots, batch, leases=None):
        leases = leases or {}
        patterns = patterns | (self.rig.client.timings.keys() if self.random.random() < 0.5 else set())
        node = self.nodes[name] = self.rig.connect(name, leases.values())
        node.leases, node.patterns, node.credit, node.slots, node.batch = leases, patterns, credit, slots, batch
        self.rig.declare(node, patterns, credit, slots, batch)

    def _leave(self):
        if self.nodes:
            node = self.nodes.pop(self.random.choice(list(self.nodes)))
            self.rig.delivery.disconnect(node.request, self.rig.now, goodbye=self.random.random() < 0.5)

    def _work(self, verdicts=("ack", "ack", "ack", "fail", "release", None)):
        for node in list(self.nodes.values()):
            calls = {}
            for seq, token in node.leases.items():
                lease = self.rig.client.backlog.leases[seq]
                calls.setdefault(lease.grant if lease.batch else token, []).append(seq)
            for seqs in calls.values():
                if verdict := self.random.choice(verdicts):
                    self._report(node, verdict, seqs)

    def _report(self, node, verdict, seqs):
        if verdict != "fail":
            getattr(node, verdict)(*seqs)
        elif self.random.random() < 0.7:
            node.split(*seqs)
        else:
            node.settle(nack=[Nack(node.leases.pop(seq), "later", 0.2) for seq in seqs])
        self._dispatch()

    def _operate(self):
        backlog = self.rig.client.backlog
        unleased = [seq for seq in self._pending() if seq not in backlog.leases]
        action = self.random.choice(["discard", "bury", "resend"])
        seqs = [seq for seq in backlog.dead() if backlog.type_of(seq) != TICKS] if action == "resend" else unleased
        self.rig.act(action, *self.random.sample(seqs, min(len(seqs), 5)))

    def _restart(self):
        before, nodes = _state(self.rig.ledger), list(self.nodes.values())
        for ledger in (self.rig.replayed(), self.rig.restored()):
            for then, now in zip_longest(before, _state(ledger)):
                assert then == now, f"a restart turns {then} into {now}"
        self.nodes.clear()
        self.rig.restart(down=self.random.choice([0, 0.1, 2]), checkpoint=self.random.random() < 0.5)
        for node in nodes:
            self._connect(node.name, node.patterns, node.credit, node.slots, node.batch, node.leases)
        self.happened["restart"] += 1

    def _finish(self):
        self._step(lambda: self._connect("last", {p for each in DECLARED for p in each} | {TICKS}, 8, 8, 9))
        for _ in range(3000):
            self._step(lambda: self._work(["ack"]))
            if all(event.type == TICKS for event in self.model.line) and not self.model.delayed:
                return
            self._step(lambda: self.rig.wait(0.25))
        raise AssertionError(f"never delivered: {self.model.line}")


def _state(ledger):
    """The rows of the ledger's checkpoint. Where a table is cut into records does not count."""
    rows = []
    for record in checkpoint_of(ledger):
        if "seqs" in record:
            rows += [(record["op"], *row) for row in zip(*list(record.values())[1:], strict=True)]
        elif record["op"] != "ledger":
            rows.append(record)
    unordered = [row for row in rows if any(op in row for op in ("live", "leases", "groups"))]
    return [row for row in rows if row not in unordered] + sorted(unordered)
