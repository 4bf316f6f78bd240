"""What each delivery option costs, what a large limited backlog costs others, and how promptly limits act."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import count, islice
from typing import Any

from benchmarks.cases.rig import NO_CLIFF, UNDER_A_TENTH, Options, Row, Target, beside_plain, new_rig, take_turns
from benchmarks.server import new_server
from benchmarks.systems import tardis
from tardis.cli.api import remote
from tardis.cli.commands.bench.driver import GRACE, Finished, Handle, Publish, TardisDriver
from tardis_client import Client, Event, NewEvent

GROUPS = 100_000
SCHEDULES = 100
SAMPLES = 20


@dataclass(frozen=True)
class WithOptions(TardisDriver):
    """The standard work, with options on its handler and fields on its events."""

    handler: dict[str, Any] = field(default_factory=dict)
    fields: dict[str, Any] = field(default_factory=dict)
    groups: int = 0
    timers: bool = False
    concurrency: int = 16

    @asynccontextmanager
    async def publisher(self) -> AsyncIterator[Publish]:
        numbers, event_type = count(), self.event_types["placed"]

        def publish(message: Any) -> Any:
            number = next(numbers)
            group = f"tenant-{number % self.groups}" if self.groups else None
            timer = f"timer-{number}" if self.timers else None
            return client.publish(event_type, message.payload, group=group, timer=timer, **self.fields)

        async with Client(self.publisher_id, url=self.url, grace=GRACE) as client:
            await client.ready()
            yield publish

    @asynccontextmanager
    async def consumer(self, handle: Handle) -> AsyncIterator[Finished]:
        async def take(event: Event) -> None:
            handle(event.payload)

        async def take_all(events: list[Event]) -> None:
            for event in events:
                handle(event.payload)

        async def finished() -> bool:
            async with remote.connect(self.url) as router:
                return not (await router.get("clients", self.consumer_id))["pending"]

        client = Client(self.consumer_id, url=self.url, grace=GRACE, concurrency=self.concurrency)
        client.on(self.pattern, since="now", **self.handler)(take_all if "batch" in self.handler else take)
        async with client:
            await client.ready()
            yield finished


EACH = {
    "priority": {"handler": {"priority": 1}},
    "100 groups": {"groups": 100},
    "expires": {"fields": {"expires": "1h"}},
    "a timer of 1 ms for each event": {"timers": True, "fields": {"delay": 0.001}},
    "rate, set too high to bind": {"handler": {"rate": "100000/s"}},
    "max_in_flight=1000": {"handler": {"max_in_flight": 1000}},
    "max_in_flight=1000, concurrency=256": {"handler": {"max_in_flight": 1000}, "concurrency": 256},
    "max_per_group=3, in 100 groups": {"handler": {"max_per_group": 3}, "groups": 100},
    "batch=500": {"handler": {"batch": 500, "batch_wait": "20ms"}},
}


async def each_option(options: Options) -> AsyncIterator[Row]:
    async with new_rig(options) as plain:
        for what, settings in EACH.items():
            async with new_rig(options, partial(WithOptions, **settings)) as rig:
                baseline, changed = await take_turns(options, plain, rig)
            yield Row(
                what, "events/s", changed.events_per_second, "standard work", baseline.events_per_second, NO_CLIFF
            )
    async with new_rig(options) as rig:
        reports = Client("reports", url=rig.driver.url)
        for number in range(SCHEDULES):
            reports.every("1s", name=str(number))(_nothing)
        async with reports:
            yield await beside_plain(options, f"beside {SCHEDULES} schedules of 1 s", rig, UNDER_A_TENTH)


async def limited_backlog(options: Options) -> AsyncIterator[Row]:
    """The backlog has a live node, so the router keeps offering from it. Its baseline is one that nobody asks for."""
    kinds = {
        'under rate="5/s"': ({"rate": "5/s"}, 0, _nothing),
        f"hanging in {GROUPS:,} groups": ({"max_per_group": 3}, GROUPS, _hang),
    }
    async with new_rig(options) as absent:
        await absent.subscribe("mail", "news")
        await _fill(absent.driver.url, _newsletters(options.pending))
        for what, (limits, groups, handler) in kinds.items():
            async with new_rig(options) as rig, _nodes(rig.driver.url, 1, "news", handler, **limits):
                await _fill(rig.driver.url, _newsletters(options.pending, groups))
                await rig.server.quiet()
                baseline, changed = (each.events_per_second for each in await take_turns(options, absent, rig))
                yield Row(
                    f"beside {options.pending:,} {what}",
                    "events/s",
                    changed,
                    "as many for an absent id",
                    baseline,
                    UNDER_A_TENTH,
                )
                memory, usual = (each.server.resident() / 1e6 for each in (rig, absent))
                yield Row(
                    f"memory with {options.pending:,} {what}",
                    "MB",
                    memory,
                    "as many for an absent id",
                    usual,
                    "reported",
                )


async def promptness(options: Options) -> AsyncIterator[Row]:
    starts: list[float] = []
    arrived: asyncio.Queue[float] = asyncio.Queue()

    async def note(event: Event) -> None:
        starts.append(time.monotonic())
        if event.payload == "urgent":
            arrived.put_nowait(starts[-1])
        elif event.group == "hanging":
            await _hang(event)

    async def slowest(web: Client, event_type: str, field_of: Callable[[int], dict[str, str]]) -> float:
        waits = []
        for number in range(samples):
            await asyncio.sleep(0.21 + 0.037 * (number % 6))  # A newsletter gets the start between two resets.
            began = time.monotonic()
            await web.publish(event_type, "urgent", **field_of(number))
            waits.append(await arrived.get() - began)
        return 1000 * max(waits)

    newsletters, samples = options.pending // 10, max(1, round(SAMPLES * min(1, options.seconds)))
    with new_server() as server:
        url = (await tardis.start(server)).url
        async with Client("web", url=url) as web:
            async with _nodes(url, 3, "news", note, rate="5/s", urgent="reset"):
                await _fill(url, (NewEvent("news", "", key=f"reader-{n}") for n in range(newsletters)))
                what, soon = f"slowest of {samples} resets behind {newsletters:,} at 5/s", _at_most(500)
                yield Row(what, "ms", await slowest(web, "reset", lambda _: {}), "one start", 200, soon)
                own = await slowest(web, "reset", lambda number: {"key": f"reader-{newsletters - 1 - number}"})
                yield Row("the same, each behind a newsletter of its key", "ms", own, "two starts", 400, soon)
            average, most = (
                (len(starts) - 1) / (starts[-1] - starts[0]),
                max(sum(t <= s <= t + 1 for s in starts) for t in starts),
            )
            yield Row(
                "starts of three nodes at 5/s",
                "a second",
                average,
                "the rate",
                5,
                Target("at least 4.5", lambda x, _: x >= 4.5),
            )
            yield Row("the most starts in any second", "starts", most, "the rate", 5, _at_most(6))
            async with _nodes(url, 1, "hook", note, max_per_group=3):
                idle = await slowest(web, "hook", lambda _: {"group": "other"})
                await _fill(url, [NewEvent("hook", "", group="hanging")] * (options.pending // 100))
                what = f"slowest of {samples} beside {options.pending // 100:,} hanging in a group"
                yield Row(
                    what,
                    "ms",
                    await slowest(web, "hook", lambda _: {"group": "other"}),
                    "none hanging",
                    idle,
                    _at_most(100),
                )


def _at_most(bound: float) -> Target:
    return Target(f"at most {bound}", lambda figure, _: figure <= bound)


def _newsletters(total: int, groups: int = 0) -> Iterable[NewEvent]:
    return (NewEvent("news", "x" * 256, group=f"tenant-{n % groups}" if groups else None) for n in range(total))


async def _fill(url: str | None, events: Iterable[NewEvent]) -> None:
    each = iter(events)
    async with Client("filler", url=url) as client:
        while some := list(islice(each, 5000)):
            await client.publish_many(some, timeout=120)


@asynccontextmanager
async def _nodes(
    url: str | None,
    number: int,
    event_type: str,
    handler: Any,
    *,
    rate: str | None = None,
    urgent: str = "",
    **limits: Any,
) -> AsyncIterator[None]:
    logging.getLogger("tardis_client").setLevel(logging.ERROR)  # Each hanging handler is warned of at the end.
    async with AsyncExitStack() as stack:
        for _ in range(number):
            node = Client(f"takes-{event_type}", url=url, rate=rate, grace=0)
            node.on(event_type, since="now", **limits)(handler)
            if urgent:
                node.on(urgent, since="now", priority=10)(handler)
            await (await stack.enter_async_context(node)).ready()
        yield


async def _nothing(_: Event) -> None:
    pass


async def _hang(_: Event) -> None:
    await asyncio.Event().wait()
