"""One seeded run: the real router through several lives of faults, then a healthy one in which all must finish."""

import asyncio
import hashlib
import math
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import groupby, zip_longest
from random import Random

import orjson

from tardis.config import Settings
from tardis.core import actions
from tardis.core.clock import stamp
from tardis.core.snapshot import Snapshot
from tardis.engine.runtime import Clock, Threads
from tardis.errors import CannotStart, Refusal
from tardis.operations import delayed, removal, replay, work
from tardis.operations.selection import Filter
from tardis.operations.trace import trace
from tardis.store.files.store import FileStore
from tests.open_engine import OpenEngine
from tests.simulation import journal
from tests.simulation.actors import PATTERNS, Node, Publisher
from tests.simulation.disk import LossyDisk
from tests.simulation.loop import VirtualLoop
from tests.simulation.model import Model
from tests.simulation.promises import VISITOR, Promises
from tests.simulation.sizes import small_sizes
from tests.simulation.tallies import Tallies

CLIENTS = ["billing", "mail", "audit"]
DISK_FAULTS = ["sync fails", "full", "no inodes"]
VERDICTS = [None, None, None, "ack", "ack", "ack", "ack", "nack", "nack", "release"]


class World:
    def __init__(self, seed, disk_type=LossyDisk):
        self.random = random = Random(seed)
        self.commits = seed % 5 == 0
        """Whether nodes finish events that have a key with a commit. That doubles the events, so few runs do."""
        self.loses_both_copies = seed % 10 == 5
        """Whether damage to the journal also takes `records/`, so that a commit or a cancel may be gone."""
        self.tears_batches = seed % 5 == 1
        """Whether the router dies while it writes an all-or-nothing publish. Chance alone seldom brings that about."""
        self.keeps_history = random.random() < 0.3
        self.clock_jumps = random.random() < 0.2
        self.settings = Settings.model_validate(
            {
                "storage": {
                    "event_files": random.random() < 0.75,
                    "keep_files": random.choice([8, 1000]),
                    "history": "9d" if self.keeps_history else random.choice([0, 1, 2]),
                    "min_free": random.choice([0, 16384]),
                },
                "delivery": {
                    "heartbeat": 0.5,
                    "node_timeout": 1.5,
                    "reconnect_grace": 0.4,
                    "ack_timeout": random.choice([0.8, 3]),
                    "retry_first": 0.2,
                    "retry_max": 0.8,
                    "catch_up": 1,
                },
            }
        )
        self.max_attempts = {client: random.choice([None, None, 2]) for client in [*CLIENTS, VISITOR]}
        self.disk = disk_type(random)
        self.promises = Promises(self.disk, self.settings)
        self.tallies = Tallies(self)
        self.publishers = [Publisher(self, f"publisher{n}") for n in range(2)]
        self.nodes = []
        self.batches = []
        """The payloads of each all-or-nothing publish since the last recovery."""
        self.happened = Counter()
        self.engine = None
        self._loop = VirtualLoop(random, 0.0)
        self._wall_offset = 1_800_000_000
        self._at_stop = None
        self._names = 0
        self._errors = []
        self._before_damage = []
        self._spawned = []

    @property
    def alive(self):
        return not self._loop.crashed.done()

    def now(self):
        return self._loop.now

    def wall(self):
        return self._loop.now + self._wall_offset

    def run(self):
        """Returns a digest of everything that was seen."""
        with small_sizes():
            return self._run()

    def _run(self):
        random = self.random
        for _ in range(random.randint(2, 5)):
            self.disk.crash_in = random.choice([None, random.randint(1, 40), random.randint(1, 900)])
            self._live(self._misbehave)
            if self._at_stop is None and (random.random() < 0.6 or self.tears_batches):
                self.happened["power cut"] += 1
                self.disk.power_cut(keep=0.9 if self.tears_batches else None)
                self.happened["batch torn"] += journal.has_part_of_a_batch(self.disk, self.batches)
        self.disk.crash_in = self.disk.crash_on = self.disk.fault = None
        if self.settings.storage.event_files and (random.random() < 0.5 or self.commits):
            self._live(self._pile_up)
            # A flipped version number is refused, not repaired: it cannot be told from a newer format.
            paths = sorted(self.disk.files.keys() - {"/data/format.json"})
            folder = random.choice(["/journal/", "/journal/", "/checkpoints/", "/events/", "/data/"])
            if self.commits and random.random() < 0.7:
                folder = max((path for path in paths if "/journal/" in path), default=folder)  # the newest commits
            path = random.choice([path for path in paths if folder in path] or paths)
            self._before_damage = journal.positioned(self.disk)
            self.disk.damage(path, random.choice(["flip", "cut", "empty", "delete"]))
            for copy in [path for path in self.disk.files if "/records/" in path] if self.loses_both_copies else ():
                self.disk.remove(copy)
            self.promises.damaged = True
            self.happened["damage"] += 1
        self._live(self._finish)
        self._compare_with_the_model()
        return hashlib.sha256(repr(self.promises.seen).encode()).hexdigest()

    def since(self, client):
        """Where a new subscription of this id starts. None reaches back a second, which a jumping clock would blur."""
        return (
            self.random.choice(["earliest", "now", *[None] * (not self.clock_jumps)])
            if client == VISITOR
            else "earliest"
        )

    def spawn(self, job):
        """Its failure ends the run at once, where a bare task would report it only when collected."""
        self._spawned.append(self._loop.create_task(job))  # A task that nothing refers to is collected.
        self._spawned[-1].add_done_callback(lambda task: task.cancelled() or task.result())

    def note_dead_letters(self):
        """They leave their key's line, and only the router knows when attempts have run out."""
        for name, client in self.engine.parts.ledger.clients.items():
            self.promises.were_dead.update((name, seq) for seq in client.backlog.dead())

    def _compare_with_the_model(self):
        model = Model(disk_failed=any(self.happened[fault] for fault in DISK_FAULTS))
        for position, record in self._before_damage:
            model.read(position, record)
        if self.promises.damaged and self.loses_both_copies:
            return
        model.damaged = self.promises.damaged
        read = max((position for position, _ in self._before_damage), default=-1)
        for position, record in journal.positioned(self.disk):
            if position > read:
                model.read(position, record)
        model.check_the_end()
        self.happened += model.happened

    def _live(self, script):
        loop = self._loop = VirtualLoop(self.random, self.now() + self.random.uniform(0, 2))
        loop.set_exception_handler(self._on_error)
        life = loop.create_task(self._serve(script))
        loop.run_until_complete(asyncio.wait([life, loop.crashed], return_when=asyncio.FIRST_COMPLETED))
        loop.crash()
        while tasks := asyncio.all_tasks(loop):
            for task in tasks:
                task.cancel()
            loop.run_until_complete(asyncio.wait(tasks))
        loop.close()
        for actor in self.publishers + self.nodes:
            actor.session = None
        if self._errors:
            raise self._errors[0]
        if not life.cancelled():
            life.result()

    def _on_error(self, loop, context):
        if not isinstance(context["exception"], Refusal):
            self._errors.append(context["exception"])
            loop.crash()

    async def _serve(self, script):
        storage, before, self._at_stop = self.settings.storage, self._at_stop, None
        store = FileStore(
            self.disk, "/data", event_files=storage.event_files, segment_size=3000, min_free=storage.min_free
        )
        engine = self.engine = OpenEngine(
            self.settings,
            store,
            Clock(self.now, self.wall),
            Random(self.random.random()),
            Threads(lambda name: partial(self._loop.run_on, name), patience=0),
        )
        try:
            await engine.recover()
        except CannotStart:
            assert self.disk.fault, "only a disk that fails may keep the router from starting"
            return
        for then, now in zip_longest(before, _state(engine)) if before else ():
            assert then == now, f"recovery did not lead to the state at the stop: {then} became {now}"
        assert self.promises.damaged or not store.findings, f"damage where none was done: {store.findings}"
        if not self.promises.damaged:
            journal.check_batches(self.disk, self.batches)
        self.batches = []  # What is absent now is sent again as single events.
        for node in self.nodes:
            node.safe_until = min(node.safe_until, self.now() + self.settings.delivery.reconnect_grace)
        routing, playing = asyncio.ensure_future(engine.run()), asyncio.ensure_future(script())
        done, _ = await asyncio.wait([routing, playing], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def _misbehave(self):
        random = self.random
        moves = [self._publish] * 6 + [self._work] * 14 + [self._change_nodes] * 3 + [self._operate] * 2 + [self._fault]
        moves += [self._change_visitor] * 2
        for _ in range(random.randint(10, 150)):
            await asyncio.sleep(random.choice([0, 0.001, 0.01, 0.03, 0.2]))
            if self.alive:
                random.choice(moves)()
            if self.tears_batches and self.batches and len(self.batches[-1]) > 2:
                self.disk.crash_on = self.batches[-1][0]
        if not self.disk.fault and random.random() < 0.4:
            self.engine.begin_stop()
            with suppress(Refusal):
                while self.engine.parts.writer.synced < self.engine.parts.writer.position:
                    await self.engine.flush()
                self._at_stop = _state(self.engine)
                self.happened["clean stop"] += 1

    def _publish(self):
        self.random.choice(self.publishers).publish()

    def _work(self):
        if self.nodes:
            self.random.choice(self.nodes).work(VERDICTS + ["reject"] * (self.random.random() < 0.1))

    def _change_nodes(self):
        random = self.random
        move = random.choice(["join", "join", "join", "die", "goodbye", "cut", "freeze", "reconnect"])
        if move == "join" or not self.nodes:
            self._join(random.choice(CLIENTS), random.sample(PATTERNS, random.randint(1, 2)))
            return
        node = random.choice(self.nodes)
        if move in ("die", "goodbye"):
            node.cut() if move == "die" else node.goodbye()
            self.nodes.remove(node)
        elif move == "freeze":
            node.frozen = not node.frozen
        else:
            node.cut() if move == "cut" else random.choice(self.publishers).connect()

    def _change_visitor(self):
        """One id keeps changing what it subscribes to, and is removed and made anew."""
        random, engine = self.random, self.engine
        move = random.choice(["join", "join", "join", "unsubscribe", "remove"])
        if move == "join" or VISITOR not in engine.parts.ledger.clients:
            self._join(VISITOR, random.sample(PATTERNS, 1))
            return
        for node in [node for node in self.nodes if node.client == VISITOR]:
            node.goodbye() if random.random() < 0.7 else node.cut()
            self.nodes.remove(node)
        client = engine.parts.ledger.clients[VISITOR]
        if move == "remove":
            self.spawn(_drain(removal.remove(engine.operator, client, discard=True)))
        elif client.subscriptions:
            self.spawn(
                _unless_refused(
                    engine.router.unsubscribe(VISITOR, [random.choice([*client.subscriptions])], discard=True)
                )
            )

    def _join(self, client, patterns):
        self._names += 1
        self.nodes.append(Node(self, client, f"node{self._names}", patterns))
        self.nodes[-1].connect()

    def _fault(self):
        random = self.random
        self.disk.fault = random.choice([None] * 8 + DISK_FAULTS)
        self._loop.slowness = random.choice([0.003, 0.003, 0.003, 0.3])
        self.happened[self.disk.fault] += 1
        if self.clock_jumps and random.random() < 0.5:
            jump = random.choice([-3600, 3600])
            self._wall_offset += jump
            for sent in self.promises.events.values():
                # It may have come due before the jump, or its delay may yet be counted from the new time.
                if sent.not_before and (sent.seq is None or sent.not_before < self.wall() + max(0, -jump)):
                    sent.not_before = -math.inf

    def _operate(self):
        random, engine, promises = self.random, self.engine, self.promises
        client = engine.parts.ledger.clients.get(random.choice([*CLIENTS, VISITOR]))
        known = [sent for sent in promises.events.values() if sent.seq]
        if client is None or not known:
            return
        move = random.choice(["pause", "resume", "resume", "hurry", "bury", "discard", "resend", "resend", "replay"])
        is_delayed = [sent for sent in known if sent.seq in engine.parts.ledger.delayed]
        if is_delayed and random.random() < 0.4:
            known, move = is_delayed, random.choice(["cancel", "hurry", "bury", "discard"])
        self.happened[move] += 1
        if move in ("pause", "resume"):
            patterns = [random.choice(PATTERNS) if move == "pause" else "*"]
            getattr(actions, move)(engine.parts.ledger, client, patterns, engine.parts.clock.now())
        elif move == "replay":
            if random.random() < 0.3 or client.name == VISITOR:
                promises.replayed_to.add(client.name)
                since = "" if self.clock_jumps else random.choice(["", stamp(self.wall() - 1)])
                types = [random.choice(PATTERNS)]
                self.spawn(_drain(replay.replay(engine.operator, client, types, since, "9999", dry_run=False)))
        elif move == "cancel":
            sent = random.choice(known)
            promises.cancelled.add(sent.payload)
            self.spawn(
                _drain(
                    delayed.cancel(engine.operator, Filter(seqs=frozenset([sent.seq])), lambda _: None, dry_run=False)
                )
            )
        else:
            chosen = random.sample(known, min(len(known), 4))
            for sent in chosen:
                promises.out_of_line.add((client.name, sent.payload))
                if move == "discard":
                    promises.handled.add((client.name, sent.payload))
            wanted = Filter() if move == "resend" else Filter(seqs=frozenset(sent.seq for sent in chosen))
            self.note_dead_letters()
            self.spawn(_drain(work.act(engine.operator, client, move, wanted, dead=move == "resend", dry_run=False)))

    async def _pile_up(self):
        """Leave work pending, and give the router time to rebuild what the last power cut took."""
        for _ in range(10):
            self._publish()
            self._work()
            await asyncio.sleep(0.2)

    async def _finish(self):
        engine, promises = self.engine, self.promises
        self.tallies.note_who_has_state()
        if self.clock_jumps:
            self._wall_offset += 100 * 3600
        for node in self.nodes:
            node.frozen = False
        for client in [*CLIENTS, VISITOR]:
            self._join(client, PATTERNS)
        for publisher in self.publishers:
            publisher.connect()
        for _ in range(600):
            await asyncio.sleep(0.05)
            for node in self.nodes:
                node.work(["ack"])
            for client in list(engine.parts.ledger.clients.values()):
                if client.paused:
                    actions.resume(engine.parts.ledger, client, ["*"], engine.parts.clock.now())
                self.note_dead_letters()
                actions.act_on(engine.parts.ledger, "resend", client, client.backlog.dead(), engine.parts.clock.now())
            backlogs = [client.backlog for client in engine.parts.ledger.clients.values()]
            busy = (
                engine.parts.ledger.catching_up
                or len(engine.parts.ledger.delayed)
                or any(p.unanswered for p in self.publishers)
            )
            if not busy and not any(backlog.pending() or backlog.leases for backlog in backlogs):
                break
        assert not promises.undelivered(), f"never delivered: {sorted(promises.undelivered())}"
        await self._check_the_end()
        await engine.flush()

    async def _check_the_end(self):
        ledger, promises = self.engine.parts.ledger, self.promises
        assert not ledger.events.count_live(), "events are held for nobody"
        for client in ledger.clients.values():
            left = [*client.backlog.dump().records(), *client.backlog.leased_to]
            assert not left, f"{client.name} has leftovers: {left}"
        lost = [repair["message"] for repair in ledger.repairs if repair["lost"]]
        # State has no second copy, so damage may take some. Nothing else may be lost.
        assert not [text for text in lost if not (promises.damaged and re.match("the state of|whole commits", text))], (
            lost
        )
        await self.tallies.check_the_end()
        for publisher in self.publishers:
            seqs = [seq for _, seq in sorted(publisher.in_order)]
            assert promises.damaged or seqs == sorted(seqs), "a publisher's events were stored out of order"
        self.happened["history dropped"] += bool(ledger.horizon)
        self.happened["events"] += len(promises.events)
        if self.keeps_history and not ledger.gaps:
            await self._check_history()

    async def _check_history(self):
        """Every subscription reached back to the start, so each id has had everything, and the trace says so."""
        self.happened["whole history"] += 1
        receipts = [seen for seen in self.promises.seen if isinstance(seen, dict)]
        for sent in self.promises.events.values():
            for client in CLIENTS if sent.acked and sent.payload not in self.promises.cancelled else ():
                assert (client, sent.payload) in self.promises.handled, f"{client} never caught up on {sent}"
        for receipt in receipts[:: len(receipts) // 5 + 1]:
            found = await trace(self.engine.operator, receipt["id"])
            deliveries = [delivery for delivery in found["deliveries"] if delivery["client"] != VISITOR]
            assert found["cancelled_at"] or [delivery["client"] for delivery in deliveries] == sorted(CLIENTS)
            ends = {"acked", "discarded", *["cancelled"] * bool(found["cancelled_at"])}
            assert {delivery["state"] for delivery in deliveries} <= ends, found


async def _drain(job):
    with suppress(Refusal):
        async for _ in job:
            pass


async def _unless_refused(job):
    with suppress(Refusal):
        await job


def _state(engine):
    """The ledger, but for what recovery itself adds and the order of two tables, which means nothing."""
    records = [record for record in Snapshot(engine.parts.ledger).records() if record["op"] != "ledger"]
    state = []
    for op, some in groupby(records, lambda record: record["op"]):
        if op in ("leases", "live", "pending"):  # Where a table is cut into records does not count.
            rows = [row for record in some for row in zip(*list(record.values())[1:], strict=True)]
            state.append(rows if op == "pending" else sorted(rows))
        else:
            state += map(orjson.dumps, some)
    return state
