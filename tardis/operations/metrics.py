"""The router's state for Prometheus."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from prometheus_client import ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from tardis.core.client import ClientId
from tardis.core.clock import unstamp
from tardis.engine.inspector import Inspector
from tardis.operations.limits import count_limited
from tardis.operations.monitor import Monitor
from tardis.operations.schedules import every_schedule

MAX_LABELS = 1000
"""The oldest client ids get a label each. The rest share one that no id can have."""
OTHERS = "/other"
OLDEST = "oldest_pending_seconds"
ACCEPTING = "1 unless publishes are refused."

Measure = Callable[[ClientId], float]


@dataclass
class _Collected:
    """A collector of values that have been read already."""

    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


def _role(*, serving: bool, standby: bool) -> list[Metric]:
    return [
        GaugeMetricFamily("tardis_serving", "1 if this router serves its journal.", value=serving),
        GaugeMetricFamily("tardis_standby", "1 if it stands by while another router leads.", value=standby),
    ]


def text_while_not_serving(*, standby: bool) -> bytes:
    """The metrics of a router that is not serving. Unless it is a standby, they say that publishes are refused."""
    families = [*_role(serving=False, standby=standby), *ProcessCollector(registry=None).collect()]
    if not standby:
        families.append(GaugeMetricFamily("tardis_accepting_publishes", ACCEPTING, value=0))
    return generate_latest(_Collected(families))


class Metrics:
    """Reads the router at each scrape."""

    def __init__(self, inspector: Inspector, monitor: Monitor) -> None:
        self._inspector = inspector
        self._monitor = monitor
        self._process = ProcessCollector(registry=None)

    async def text(self) -> bytes:
        """The values are read here. Writing them out takes longer, so a thread does that."""
        if self._inspector.started is None or self._inspector.stopping:
            return text_while_not_serving(standby=False)
        families = [*_role(serving=True, standby=False), *await self._by_client(), *self._of_router()]
        families += await self._by_schedule()
        return await self._inspector.in_thread(
            partial(generate_latest, _Collected([*families, *self._process.collect()]))
        )

    async def _by_client(self) -> list[Metric]:
        inspector = self._inspector
        counters: dict[str, tuple[str, Measure]] = {
            "published": ("Events that the client id published.", lambda c: c.counts.published),
            "acked": ("Events that the client id acked.", lambda c: c.counts.acked),
            "failed_attempts": ("Attempts that ended without an ack.", lambda c: c.counts.failed),
            "expired": ("Events that expired before the client id handled them.", lambda c: c.counts.expired),
        }
        gauges: dict[str, tuple[str, Measure]] = {
            "pending": ("Events stored for the client id and not yet acked.", lambda c: c.backlog.sizes().pending),
            "in_flight": ("Pending events that a node holds.", lambda c: c.backlog.sizes().in_flight),
            "delayed": ("Pending events scheduled for later.", lambda c: c.backlog.sizes().delayed),
            "backing_off": ("Pending events that wait for a retry.", lambda c: c.backlog.sizes().backing_off),
            "limited": (
                "Pending events that wait for a limit or a batch.",
                lambda c: count_limited(c, inspector.now()),
            ),
            "dead": ("Dead letters.", lambda c: c.backlog.sizes().dead),
            "blocked_keys": ("Keys held up by a failing event.", lambda c: c.backlog.sizes().blocked_keys),
            "nodes": ("Live nodes.", lambda c: len(inspector.nodes(c))),
            "subscriptions": ("Lasting subscriptions.", lambda c: len(c.subscriptions)),
            "paused": ("Paused patterns.", lambda c: len(c.paused)),
        }
        gauges[OLDEST] = "How long the oldest pending event has been due.", self._age
        measures = {name: measure for name, (_, measure) in (counters | gauges).items()}
        rows = [
            (client.name, {name: measure(client) for name, measure in measures.items()})
            async for client in inspector.each_client()
        ]
        if others := rows[MAX_LABELS:]:
            combined = {name: (max if name == OLDEST else sum)([row[name] for _, row in others]) for name in measures}
            rows[MAX_LABELS:] = [(OTHERS, combined)]
        families: list[Metric] = []
        for name, (text, _) in (counters | gauges).items():
            family = (CounterMetricFamily if name in counters else GaugeMetricFamily)(
                f"tardis_{name}", text, labels=["client"]
            )
            for label, row in rows:
                family.add_metric([label], row[name])
            families.append(family)
        return families

    async def _by_schedule(self) -> list[Metric]:
        schedules, families = (await every_schedule(self._inspector))[:MAX_LABELS], list[Metric]()
        for name, field, text in (
            (
                "next",
                "next_at",
                "When the schedule is next due. It stays in the past while the last tick is unfinished.",
            ),
            ("last_acked", "last_acked_at", "When a tick of the schedule was last acked, or 0."),
        ):
            family = GaugeMetricFamily(f"tardis_schedule_{name}_timestamp_seconds", text, labels=["client", "name"])
            for each in schedules:
                family.add_metric([each["client"], each["name"]], unstamp(each[field]) if each[field] else 0)
            families.append(family)
        return families

    def _of_router(self) -> Iterator[Metric]:
        inspector = self._inspector
        disk, repairs = inspector.disk_use(), inspector.repairs()
        for name, text, value in (
            ("accepting_publishes", ACCEPTING, inspector.publish_refusal() is None),
            ("delayed_events", "Events that are not due yet.", len(inspector.delayed())),
            (
                "delayed_events_without_subscriber",
                "Those of them whose type nobody subscribes to.",
                inspector.delayed().count_unsubscribed(),
            ),
            ("timers", "Those of them that have a name.", inspector.delayed().count_timers()),
            ("journal_bytes", "Size of the journal.", disk["journal_bytes"]),
            ("event_files", "Event files kept.", disk["event_files"]),
            ("free_bytes", "Free space where the data is.", disk["free_bytes"]),
            ("remembered_ids", "Chosen ids within the dedup window.", inspector.count_remembered_ids()),
            (
                "last_repair_timestamp_seconds",
                "When damage was last found.",
                unstamp(repairs[-1]["time"]) if repairs else 0,
            ),
        ):
            yield GaugeMetricFamily(f"tardis_{name}", text, value=value)

    def _age(self, client: ClientId) -> float:
        since = self._monitor.waiting_since(client)
        return max(0, self._inspector.now().wall - unstamp(since)) if since else 0
