"""One worker process that starts runs, does their steps, and hears of each one's end."""

import asyncio
import sys
import time
from itertools import count

from benchmarks.flows.app import app, three
from benchmarks.flows.stretch import ADDED, check, timed
from tardis_client import Client, Event

ENDS_WITHIN = 60
FILLS_KEEP_FILES = 2000
"""Runs, of five events each. From then on every event also costs the deletion of a file, as it does in service."""


async def main(seconds: float, at_once: int) -> None:
    numbers, started, ending = count(), [], {}
    watcher = Client("watcher")

    @watcher.on("flow.bench.three.done")
    async def ended(event: Event) -> None:
        if future := ending.pop(event.json()["key"], None):
            future.set_result(None)

    async def lane(until: float) -> None:
        while time.monotonic() < until:
            started.append(number := next(numbers))
            ending[str(number)] = end = asyncio.get_running_loop().create_future()
            await app.start(three, {"total": number}, key=number)
            await end

    async def work(seconds: float) -> int:
        before, until = len(started), time.monotonic() + seconds
        async with asyncio.timeout(seconds + ENDS_WITHIN):
            await asyncio.gather(*(lane(until) for _ in range(at_once)))
        return len(started) - before

    async def stored(share: list[int]) -> int:
        runs = [await app.get(three, number) for number in share]
        return sum(run.status == "done" and run.props["total"] == int(run.key) + ADDED for run in runs if run)

    async with app, watcher:
        await app.ready()
        await watcher.ready()
        for _ in range(8):
            if len(started) < FILLS_KEEP_FILES:
                await work(seconds / 4)
        await timed(work, seconds)
        check(sum(await asyncio.gather(*(stored(started[n::32]) for n in range(32)))), len(started))


if __name__ == "__main__":
    asyncio.run(main(float(sys.argv[1]), int(sys.argv[2])))
