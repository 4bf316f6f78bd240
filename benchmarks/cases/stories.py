"""Searching a full history for a text, reading a story from it, and what recording causes costs."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from itertools import count
from statistics import median

import aiohttp

from benchmarks.cases.rig import Options, Row, Target, new_rig, take_turns
from benchmarks.server import Server, new_server
from benchmarks.systems import tardis
from tardis.cli.api import remote
from tardis.cli.api.remote import RemoteRouter
from tardis.cli.commands.bench.driver import GRACE, Publish, TardisDriver
from tardis.cli.commands.bench.workloads import Everyday
from tardis_client import Client, Event, NewEvent

HISTORY_FOR_EACH_PENDING = 1000
"""Bytes, so that the default --pending makes a gigabyte."""
AT_ONCE = 2000
TEXTS = {
    "a text that many events have": "customer-4711",
    "a text that only the oldest event has": "Zebra Crossing",
    "a number that no event has": "98765432101",
    "an accented word that no event has": "Müller",
}
WITHIN_A_TWENTIETH = Target("costs under 5%", lambda figure, baseline: figure > 0.95 * baseline)


class Caused(TardisDriver):
    """The standard work, in which every event names a cause."""

    @asynccontextmanager
    async def publisher(self) -> AsyncIterator[Publish]:
        async with Client(self.publisher_id, url=self.url, grace=GRACE) as client:
            await client.ready()
            types = self.event_types
            yield lambda each: client.publish(
                types[each.type], each.payload, id=each.id, key=each.key, headers=each.headers, cause=self.cause
            )

    @property
    def cause(self) -> str | None:
        return "order.placed:1234567"


class Uncaused(Caused):
    @property
    def cause(self) -> str | None:
        return None


async def causes(options: Options) -> AsyncIterator[Row]:
    new = partial(new_rig, options, workload=Everyday())
    async with new(Uncaused) as plain, new(Caused) as caused:
        baseline, changed = (each.events_per_second for each in await take_turns(options, plain, caused))
    yield Row("everyday events, each with a cause", "events/s", changed, "with none", baseline, WITHIN_A_TWENTIETH)


async def search(options: Options) -> AsyncIterator[Row]:
    with new_server() as server:
        url = (await tardis.start(server)).url
        megabytes = await _fill(server, url, options.pending * HISTORY_FOR_EACH_PENDING) / 1e6
        await server.quiet()
        async with remote.connect(url) as router, aiohttp.ClientSession(url, raise_for_status=True) as http:
            probes, publishes = list[float](), list[float]()
            event = {"type": "bystander", "payload": ""}
            asks = [(probes, lambda: http.get("/livez")), (publishes, lambda: http.post("/v1/events", json=event))]
            bystanders = [asyncio.create_task(_keep_timing(*each)) for each in asks]
            for what, text in TEXTS.items():
                first, whole = await _search(router, text)
                yield Row(f"{what}, in {megabytes:,.0f} MB", "s", whole, "its first results", first, _under(10))
            for what, event_id in (("oldest", "first"), ("newest", "last")):
                began = time.monotonic()
                await router.get("stories", event_id, query=[("whole", "true")])
                yield Row(f"the story of the {what} event", "s", time.monotonic() - began, "", 0, "reported")
            for task in bystanders:
                task.cancel()
        yield Row("the slowest probe meanwhile", "ms", max(probes), "the median", median(probes), _under(100))
        yield Row(
            "the slowest publish, with its sync", "ms", max(publishes), "the median", median(publishes), "reported"
        )


async def _keep_timing(waits: list[float], ask: Callable[[], Awaitable[aiohttp.ClientResponse]]) -> None:
    while True:
        began = time.monotonic()
        await (await ask()).read()
        waits.append((time.monotonic() - began) * 1000)
        await asyncio.sleep(0.005)


def _under(bound: int) -> Target:
    return Target(f"under {bound}", lambda figure, _: figure < bound)


async def _fill(server: Server, url: str, size: int) -> int:
    """Publish and ack everyday events, most of them with a cause, until the journal has this size."""
    numbers, everyday, handled = count(), Everyday(), asyncio.Queue[None]()

    def journal() -> int:
        return sum(path.stat().st_size for path in server.folder.glob("data/journal/*"))

    def next_event() -> NewEvent:
        event_type, payload, key, _, headers = everyday.message(number := next(numbers))
        return NewEvent(event_type, payload, key=key, headers=headers, cause=cause if number % 7 else None)

    async def take(_: Event) -> None:
        handled.put_nowait(None)

    client = Client("shop", url=url)
    client.on("*")(take)
    async with client:
        await client.publish("placed", {"street": "1 Zebra Crossing"}, id="first")
        cause = "first"
        while journal() < size:
            cause = (await client.publish("placed", {})).id
            await client.publish_many([next_event() for _ in range(AT_ONCE)], timeout=120)
            for _ in range(AT_ONCE + 1):
                await handled.get()
        await client.publish("placed", {}, id="last")
    return journal()


async def _search(router: RemoteRouter, text: str) -> tuple[float, float]:
    """The seconds to the first results, or 0 if there are none, and to the end of history."""
    began, first, paging = time.monotonic(), 0.0, list[tuple[str, str]]()
    while True:
        page = await router.get("events", query=[("text", text), ("limit", "50"), *paging])
        first = first or (time.monotonic() - began if page["events"] else 0)
        if page["next"] is None:
            return first, time.monotonic() - began
        paging = [("cursor", str(page["next"]))]
