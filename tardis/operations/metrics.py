"""The router's state for Prometheus."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tardis.core.client import ClientId
from tardis.core.moment import unstamp
from tardis.operations.monitor import Monitor
from tardis.operations.status import disk_use
from tardis.router import Router

MAX_LABELS = 1000
"""The oldest client ids get a label each. The rest share one that no id can have."""
OTHERS = "/other"

Measure = Callable[[ClientId], float]


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    def __init__(self, router: Router, monitor: Monitor) -> None:
        self._router = router
        self._monitor = monitor
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    async def text(self) -> bytes:
        """The values are read here, at one moment. Writing them out takes longer, so a thread does that."""
        return await self._router.threads.history(generate_latest, _Collected(list(self._registry.collect())))

    def collect(self) -> Iterator[Metric]:
        router = self._router
        counters: dict[str, tuple[str, Measure]] = {
            "published": ("Events that the client id published.", lambda c: c.counts.published),
            "acked": ("Events that the client id acked.", lambda c: c.counts.acked),
            "failed_attempts": ("Attempts that ended without an ack.", lambda c: c.counts.failed),
        }
        gauges: dict[str, tuple[str, Measure]] = {
            "pending": ("Events stored for the client id and not yet acked.", lambda c: len(c.backlog.pending)),
            "in_flight": ("Pending events that a node holds.", lambda c: len(c.backlog.leases)),
            "delayed": ("Pending events scheduled for later.", lambda c: len(c.backlog.delayed.due)),
            "backing_off": ("Pending events that wait for a retry.", lambda c: len(c.backlog.backing_off.due)),
            "dead": ("Dead letters.", lambda c: len(c.backlog.dead)),
            "blocked_keys": ("Keys held up by a failing event.", lambda c: len(c.backlog.blocking)),
            "nodes": ("Live nodes.", lambda c: len(router.delivery.nodes(c))),
            "subscriptions": ("Lasting subscriptions.", lambda c: len(c.subscriptions)),
            "paused": ("Paused patterns.", lambda c: len(c.paused)),
        }
        for name, (text, measure) in counters.items():
            yield self._by_client(CounterMetricFamily(f"tardis_{name}", text, labels=["client"]), measure)
        for name, (text, measure) in gauges.items():
            yield self._by_client(GaugeMetricFamily(f"tardis_{name}", text, labels=["client"]), measure)
        text = "How long the oldest pending event has been due."
        yield self._by_client(
            GaugeMetricFamily("tardis_oldest_pending_seconds", text, labels=["client"]), self._age, max
        )

        disk, repairs = disk_use(router), router.ledger.repairs
        for name, text, value in (
            ("accepting_publishes", "1 unless publishes are refused.", router.publish_refusal() is None),
            ("journal_bytes", "Size of the journal.", disk["journal_bytes"]),
            ("event_files", "Event files kept.", disk["event_files"]),
            ("free_bytes", "Free space where the data is.", disk["free_bytes"]),
            ("remembered_ids", "Chosen ids within the dedup window.", router.ledger.dedup.remembered()),
            (
                "last_repair_timestamp_seconds",
                "When damage was last found.",
                unstamp(repairs[-1]["time"]) if repairs else 0,
            ),
        ):
            yield GaugeMetricFamily(f"tardis_{name}", text, value=value)

    def _by_client(
        self,
        family: CounterMetricFamily | GaugeMetricFamily,
        measure: Measure,
        combine: Callable[[Iterator[float]], float] = sum,
    ) -> Metric:
        clients = list(self._router.ledger.clients.values())
        for client in clients[:MAX_LABELS]:
            family.add_metric([client.name], measure(client))
        if others := clients[MAX_LABELS:]:
            family.add_metric([OTHERS], combine(map(measure, others)))
        return family

    def _age(self, client: ClientId) -> float:
        since = self._monitor.waiting_since(client)
        return max(0, self._router.clock.now().wall - unstamp(since)) if since else 0
