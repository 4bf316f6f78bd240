"""The engine's parts, built and wired to each other.

Only the engine imports this module. A test or a benchmark that must see inside builds `Parts` itself, keeps them,
and gives them to `Engine`. There is no other way to reach them.
"""

from random import Random

from tardis.config import Settings
from tardis.core.clock import ClockReading
from tardis.core.delivery import Delivery
from tardis.core.intake import Intake
from tardis.core.ledger import Ledger
from tardis.core.other_routers import OtherRouters
from tardis.core.quota import DiskQuota
from tardis.core.state.commits import Commits
from tardis.engine.broadcast import Broadcast
from tardis.engine.catch_up import CatchUps
from tardis.engine.delay_timer import DelayTimer
from tardis.engine.journal_reader import JournalReader
from tardis.engine.journal_writer import JournalWriter
from tardis.engine.maintenance.cleanup import Cleanup
from tardis.engine.maintenance.upkeep import Upkeep
from tardis.engine.runtime import Clock, Threads
from tardis.engine.sender import Sender, SendQueue
from tardis.engine.state_reader import StateReader
from tardis.engine.turns import Turns
from tardis.errors import Refusal
from tardis.store.interface import Store

STUCK_AFTER = 5.0
"""A write that has taken this long makes the router unhealthy."""


class Health:
    """Whether the router is starting, serving or stopping, and whether its journal can be written."""

    def __init__(self, clock: Clock, writer: JournalWriter) -> None:
        self.started: ClockReading | None = None
        self.stopping = False
        self._clock = clock
        self._writer = writer

    def start(self, now: ClockReading) -> None:
        self.started = now

    def stop(self) -> None:
        self.stopping = True

    def request_time(self) -> ClockReading:
        """The time of a request, which is refused unless the router is serving."""
        self.require_serving()
        return self._clock.now()

    def require_serving(self) -> None:
        if self.started is None or self.stopping:
            raise Refusal("unavailable", f"the router is {'stopping' if self.stopping else 'starting'}")

    def require_healthy(self) -> None:
        """Raises unless pulls and acks work."""
        self.require_serving()
        if self._writer.journal_fault:
            raise Refusal("unavailable", f"the journal cannot be written: {self._writer.journal_fault.strerror}")
        since = self._writer.writing_since
        if since is not None and (taken := self._clock.now().steady - since) > STUCK_AFTER:
            raise Refusal("unavailable", f"the disk has been busy with one write for {taken:.0f} s")


class Parts:
    """Everything that one router is made of, shared by the engine and its faces."""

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
        self.writer = JournalWriter(store, threads, clock, event_files=settings.storage.has_event_files)
        self.ledger = ledger = Ledger(settings.policy(), self.writer)
        self.quota = quota = DiskQuota(refusal=self.writer.refusal)
        self.delivery = Delivery(ledger, random, quota)
        self.reader = reader = JournalReader(store, threads, clock, self.writer, ledger)
        self.sender = Sender(clock, self.writer, ledger, self.delivery.settler, reader)
        self.broadcast = Broadcast()
        self.turns = Turns(self.writer)
        self.catch_ups = CatchUps(store, clock, self.writer, ledger, reader, quota)
        self.delay_timer = DelayTimer(clock, self.writer, ledger, reader, quota, self.broadcast, self.turns)
        self.cleanup = Cleanup(settings.storage, store, threads, clock, self.writer, ledger, reader, self.catch_ups)
        self.health = Health(clock, self.writer)
        margin = settings.storage.min_free // 2
        self.upkeep = Upkeep(store, threads, self.writer, ledger, reader, self.cleanup, quota, margin)
        self.other_routers = OtherRouters()
        self.life = f"{random.getrandbits(48):012x}"
        """New at each start, and no other router's."""
        self.intake = Intake(ledger, quota, self.life)
        self.commits = Commits(ledger, self.intake, self.delivery.settler, quota, settings.storage.min_free // 4)
        self.states = StateReader(self.writer, ledger, reader)
        self.send_queues: dict[SendQueue, None] = {}
        """One for each open connection and each pull under way."""
