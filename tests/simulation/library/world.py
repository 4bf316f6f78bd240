"""One seeded run of the library: programs come and go through a spell of faults, and then all must finish."""

import asyncio
import hashlib
import random as shared_random
import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from random import Random
from unittest.mock import patch

from tardis.config import Settings
from tests.simulation import journal
from tests.simulation.library.errors import check_errors
from tests.simulation.library.history import History
from tests.simulation.library.network import FAULTS, Network
from tests.simulation.library.processes import Scheduler
from tests.simulation.library.programs import KEYS, PATTERNS, Program
from tests.simulation.library.promises import Promises
from tests.simulation.library.server import Server

FINISH_WITHIN = 60
MOST_PROGRAMS = 6
SET_UPS = [[["a"]], [["a"]], [["a", "b"]], [["a"], ["b"]]]
"""The hosts of each router: one alone, one with a standby, or two shards."""
STRICT = {"node_timeout": 1.5, "reconnect_grace": 0.4, "ack_timeout": 0.9, "handler_limit": 3}
PATIENT = {"node_timeout": 12, "reconnect_grace": 12, "ack_timeout": 12}


class LibraryWorld:
    program = Program
    client_ids = tuple(PATTERNS)

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.mild = seed % 4 == 0
        """Whether faults are only those that nodes ride out: resets and restarts, with a router that waits for them."""
        self.history = History()
        self.happened = Counter()
        self.scheduler = Scheduler(random)
        self.director = self.scheduler.start()
        """The process that brings about the faults, and suffers none."""
        self.network = Network(random, self.happened, ["reset"] if self.mild else FAULTS)
        routers = random.choice(SET_UPS)
        self.url = [",".join(f"http://{host}" for host in hosts) for hosts in routers]
        self.servers = [Server(self, self._settings(n, len(routers)), hosts) for n, hosts in enumerate(routers)]
        self.healed = False
        self._programs = []

    def wall(self):
        return 1_800_000_000 + self.scheduler.now

    def run(self):
        """Returns a digest of the journals."""
        with self._surroundings():
            self.scheduler.run(self.director.spawn(self._play()))
        return hashlib.sha256(repr([journal.records(server.disk) for server in self.servers]).encode()).hexdigest()

    def _settings(self, shard, shards):
        delivery = {"heartbeat": 0.5, "retry_first": 0.2, "retry_max": 0.8} | (PATIENT if self.mild else STRICT)
        storage = {"event_files": self.random.random() < 0.2, "history": "9d", "min_free": 0}
        cluster = {"shard": shard, "shards": shards} if shards > 1 else {}
        return Settings.model_validate({"delivery": delivery, "storage": storage, "cluster": cluster})

    @contextmanager
    def _surroundings(self):
        """Replace all that the library takes from outside, and that would differ from one run to the next."""
        replacements = {
            "aiohttp.ClientSession": lambda **_: self.network,
            "secrets.token_hex": lambda size: self.random.randbytes(size).hex(),
            "socket.gethostname": lambda: "host",
            "os.getpid": lambda: 1,
            # A failure's text goes into the journal, and paths and line numbers would change every seed.
            "traceback.format_exception": lambda kind, error, _: traceback.format_exception_only(error),
        }
        with ExitStack() as stack:
            for name, replacement in replacements.items():
                stack.enter_context(patch(name, replacement))
            stack.callback(shared_random.setstate, shared_random.getstate())
            shared_random.seed(self.random.random())
            yield

    async def _play(self):
        random = self.random
        for server in self.servers:
            server.start()
        for client_id in random.sample(self.client_ids, 3):
            self._start_program(client_id)
        moves = [self._publish] * 12 + [self._change_programs] * 3 + [self._change_network] * 2 + [self._end_router]
        moves += [] if self.mild else [self._freeze, self._change_disk]
        self._change_network()
        for _ in range(random.randint(15, 60)):
            await asyncio.sleep(random.choice([0, 0.001, 0.01, 0.05, 0.2, 0.4]))
            random.choice(moves)()
        await self._finish()

    def _open_programs(self):
        return [program for program in self._programs if program.process.alive and not program.closing]

    def _start_program(self, client_id):
        program = self.program(self, client_id, f"{client_id}{len(self._programs)}")
        self._programs.append(program)
        silently = not self.mild and self.random.random() < 0.3
        program.process.at_exit.append(partial(self.network.disconnect, program.process, silently=silently))

    def _publish(self):
        self.random.choice(self._open_programs()).publish()

    def _change_programs(self):
        random, programs = self.random, self._open_programs()
        move = random.choice(["start", "start", "close", "close" if self.mild else "kill"])
        if len(programs) < 2 or (move == "start" and len(programs) < MOST_PROGRAMS):
            self._start_program(random.choice(self.client_ids))
        elif move == "kill":
            self.happened["node killed"] += 1
            random.choice(programs).process.crash()
        else:
            self.happened["node closed"] += 1
            random.choice(programs).close(25 if self.mild else random.choice([0, 0.3, 25]))

    def _change_network(self):
        self.network.fault_rate = self.random.choice([0, 0.01, 0.03] + [0.1] * (not self.mild))
        self.network.slowness = self.random.choice([0.002, 0.002, 0.02] + [0.4] * (not self.mild))

    def _end_router(self):
        server, how = self.random.choice(self.servers), self.random.choice(["stop", "kill", "crash", "tear"])
        if not server.process.alive:
            return
        server.loses_power = how != "stop" and self.random.random() < 0.7
        if how == "stop":
            self.happened["clean stop"] += 1
            server.stop()
        elif how == "kill":
            server.process.crash()
        elif how == "crash":
            server.disk.crash_in = self.random.randint(1, 20)
        else:
            self.random.choice(self._open_programs()).publish(batch=True)
            server.disk.crash_on = self.history.batches[-1][0]

    def _freeze(self):
        self.happened["freeze"] += 1
        process = self.random.choice(self.servers + self._open_programs()).process
        process.frozen_until = self.scheduler.now + self.random.choice([0.3, 1, 2.5])

    def _change_disk(self):
        server = self.random.choice(self.servers)
        server.process.slowness = self.random.choice([0.003, 0.003, 0.3])
        if fault := self.random.choice([None, None, "sync fails", "full"]):
            self.happened[fault] += 1
            server.fail_disk(fault, self.random.choice([0.1, 0.5, 2]))
            self.director.spawn(self._keep_publishing(self.random.choice(self._open_programs())))

    async def _keep_publishing(self, program):
        """Have one client's calls span the start and the end of the router's refusals."""
        for _ in range(8):
            if program in self._open_programs() and not self.healed:
                program.publish()
            await asyncio.sleep(0.15)

    async def _heal(self):
        for server in self.servers:
            server.heal()
        self.network.fault_rate, self.network.slowness = 0, 0.002
        self.healed = True
        for client_id in self.client_ids:
            if all(program.client_id != client_id for program in self._open_programs()):
                self._start_program(client_id)
        await self._until(lambda: self.scheduler.now < self.network.stalled_until, "the network is stalled")
        await self._calls_return()

    async def _finish(self):
        await self._heal()
        await self._until(lambda: self._promises().unfinished(), "never handled")

        # Each program that lived through the faults must still work.
        await self._until(lambda: not all(s.takes_publishes for s in self.servers), "a router refuses publishes")
        earlier = len(self.history.publishes)
        for program in self._open_programs():
            program.publish()
        await self._calls_return()
        failed = [publish for publish in self.history.publishes[earlier:] if publish.error]
        assert not failed, f"publishes failed with no fault left: {failed}"
        await self._until(lambda: self._promises().unfinished(), "never handled")

        states = {}
        for key in KEYS:
            self.random.choice(self._open_programs()).read_state(key, states)
        await self._calls_return()
        for program in self._open_programs():
            program.close(25)
        await self._calls_return()
        self._check(states)

    async def _calls_return(self):
        await self._until(lambda: [program.name for program in self._programs if program.is_waiting], "a call hangs")

    async def _until(self, what_is_left, complaint):
        deadline, wait = self.scheduler.now + FINISH_WITHIN, 0.2
        while left := what_is_left():
            assert self.scheduler.now < deadline, f"{complaint}: {left}"
            await asyncio.sleep(wait)
            wait = min(2, wait * 2)

    def _promises(self):
        return Promises(self.history, [server.disk for server in self.servers])

    def _check(self, states):
        for server in self.servers:
            journal.check_batches(server.disk, self.history.batches)
        check_errors(self.history, mild=self.mild, disk_has_failed=any(s.disk_has_failed for s in self.servers))
        promises = self._promises()
        promises.check_publishes()
        promises.check_deliveries()
        promises.check_key_order()
        promises.check_commits(states)
        if self.mild:
            promises.check_nothing_repeats()
        self._count_outcomes(promises)

    def _count_outcomes(self, promises):
        for events in promises.stored.values():
            self.happened["events"] += 1
            self.happened["stored at two routers"] += len(events) > 1
        for delivery in promises.deliveries.values():
            self.happened["handled again"] += sum(handling.returned for handling in delivery.handlings) > 1
        for publish in self.history.publishes:
            self.happened["resend recognised"] += bool(publish.receipt and publish.receipt.duplicate)
            self.happened["resend refused"] += getattr(publish.error, "code", None) == "stale_resend"
            self.happened["publish failed"] += bool(publish.error)
            self.happened["publish failed, yet stored"] += bool(publish.error and publish.payload in promises.stored)
