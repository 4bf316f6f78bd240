"""The outbox on PostgreSQL: the time from a commit to its handler, and how fast a relay empties a full table."""

import asyncio
import random
import statistics
import time
from collections.abc import AsyncIterator

from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from benchmarks.cases.rig import Options, Row, Target
from benchmarks.flows import postgres
from benchmarks.server import new_server
from benchmarks.systems import tardis
from tardis.cli.output.text import say
from tardis_client import Client, Event
from tardis_client.sqlalchemy import Relay, metadata, publish

COMMITS = 300
ROWS = 20_000
PROMPT = Target("under 100", lambda figure, _: figure < 100)


async def outbox(options: Options) -> AsyncIterator[Row]:
    if postgres.programs() is None:
        say("outbox: PostgreSQL is not installed")
        return
    with new_server() as database, new_server() as router:
        engine = create_engine((await postgres.start(database)).replace("postgresql:", "postgresql+psycopg:"))
        metadata.create_all(engine)
        url, started = (await tardis.start(router, tardis.SERVE)).url, asyncio.Queue[float]()
        consumer = Client("consumer", url=url)

        @consumer.on("timed")
        async def note(_: Event) -> None:
            started.put_nowait(time.monotonic())

        def commit(event_type: str, keys: list[str]) -> float:
            """Returns when the commit was asked for."""
            with Session(engine) as session, session.begin():
                for key in keys:
                    publish(session, event_type, {"text": "x" * 240}, key=key)
                session.flush()
                return time.monotonic()

        async with consumer, Relay(engine, "shop", url=url):
            await consumer.ready()
            waits, pauses = [], random.Random(0)
            for _ in range(COMMITS + 1):
                await asyncio.sleep(pauses.uniform(0, 0.05))
                began = await asyncio.to_thread(commit, "timed", ["k"])
                waits.append((await started.get() - began) * 1000)
        yield Row(
            f"slowest of {COMMITS} from commit to handler",
            "ms",
            max(waits[1:]),
            "the median",
            statistics.median(waits),
            PROMPT,
        )

        rates = []
        for keys in (ROWS, 1):
            await asyncio.to_thread(commit, "bulk", [str(number % keys) for number in range(ROWS)])
            began = time.monotonic()
            await Relay(engine, "shop", url=url).drain()
            rates.append(ROWS / (time.monotonic() - began))
        yield Row(
            f"relaying {ROWS:,} rows, each with its own key",
            "rows/s",
            rates[0],
            "all with one key",
            rates[1],
            "reported",
        )
        engine.dispose()
