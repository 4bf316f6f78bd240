"""A router's machine: its disk, and one process after another that serves the real WebSocket sessions."""

import asyncio
from contextlib import suppress
from functools import partial
from random import Random

from starlette.datastructures import Headers
from starlette.websockets import WebSocket

from tardis.engine.engine import Engine
from tardis.engine.parts import Parts
from tardis.engine.runtime import Clock, Threads
from tardis.errors import CannotStart, Refusal
from tardis.store.files.store import FileStore
from tardis.web.access import Access
from tardis.web.routes.websocket import serve_socket
from tests.simulation import journal
from tests.simulation.disk import LossyDisk


class Server:
    """Whenever its process ends, it starts another soon after, which takes connections once it has recovered."""

    def __init__(self, world, settings, hosts):
        """With several hosts, each process listens at any one of them, as when a standby takes over."""
        self.world, self.settings, self.hosts = world, settings, hosts
        self.disk = LossyDisk(world.random)
        self.process = self.engine = None
        self.loses_power = False
        """Whether the machine goes down when the process next does."""
        self.disk_has_failed = False
        self._access = Access(settings.auth)

    @property
    def takes_publishes(self):
        return self.engine is not None and self.engine.inspector.publish_refusal() is None

    def start(self):
        self.process, self.loses_power = self.world.scheduler.start(), False
        self.process.at_exit.append(self._ended)
        self.process.spawn(self._run())

    def stop(self):
        self.process.spawn(self._stop())

    def fail_disk(self, fault, duration):
        self.disk.fault, self.disk_has_failed = fault, True
        self.world.director.call_later(duration, setattr, self.disk, "fault", None)

    def heal(self):
        self.disk.crash_in = self.disk.crash_on = self.disk.fault = None
        self.process.slowness = 0.003

    async def _run(self):
        world, process, storage = self.world, self.process, self.settings.storage
        engine = Engine(
            Parts(
                self.settings,
                FileStore(self.disk, "/data", event_files=storage.event_files, segment_size=20_000, min_free=0),
                Clock(process.time, world.wall),
                Random(world.random.random()),
                Threads(lambda name: partial(process.run_on, name), patience=0),
            )
        )
        try:
            await engine.recover()
        except CannotStart:
            assert self.disk_has_failed, "only a disk that fails may keep the router from starting"
            process.crash()
            return
        journal.check_batches(self.disk, world.history.batches)
        engine.take_number()
        self.engine = engine
        world.network.listen(world.random.choice(self.hosts), process, self._serve)
        await engine.run()

    async def _serve(self, receive, send):
        scope = {"type": "websocket", "rights": self._access.identify(Headers())}
        await serve_socket(self.engine.router, self.engine.inspector, self._access, WebSocket(scope, receive, send))

    async def _stop(self):
        if self.engine:
            self.engine.begin_stop()
            await asyncio.sleep(0.02)
            with suppress(Refusal, TimeoutError):
                await asyncio.wait_for(self.engine.flush(), 1)
        self.process.crash()

    def _ended(self):
        world = self.world
        self.engine = self.disk.crash_in = self.disk.crash_on = None
        if self.loses_power:
            self.disk.power_cut()
            world.happened["power cut"] += 1
            world.happened["batch torn"] += journal.has_part_of_a_batch(self.disk, world.history.batches)
        world.network.disconnect(self.process, silently=self.loses_power and not world.mild)
        world.director.call_later(world.random.choice([0.01, 0.1, 0.3, 1.5]), self.start)
