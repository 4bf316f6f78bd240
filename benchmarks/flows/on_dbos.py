"""One DBOS process that calls workflows directly, on threads.

A direct call is as durable as one from a queue or `start_workflow`, and spares DBOS their hand-over and polling.
"""

import asyncio
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from dbos import DBOS

from benchmarks.flows.stretch import ADDED, check, timed


@DBOS.step()
def add(total: int, more: int) -> int:
    return total + more


@DBOS.workflow()
def three(total: int) -> int:
    return add(add(add(total, 1), 10), 100)


def main(seconds: float, at_once: int) -> None:
    url = os.environ["DATABASE_URL"]
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "WARNING"})
    DBOS.launch()
    numbers, started = count(), []

    def lane(until: float) -> None:
        while time.monotonic() < until:
            started.append(number := next(numbers))
            three(number)

    async def work(seconds: float) -> int:
        before = len(started)
        list(threads.map(lane, [time.monotonic() + seconds] * at_once))
        return len(started) - before

    try:
        with ThreadPoolExecutor(at_once) as threads:
            asyncio.run(timed(work, seconds))
        stored = {run.output for run in DBOS.list_workflows(status="SUCCESS", load_input=False)}
        check(sum(number + ADDED in stored for number in started), len(started))
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
