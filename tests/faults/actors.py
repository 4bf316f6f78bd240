"""The soak's processes: `publish NAME RATE` and `work CLIENT_ID`. Each prints a line for what it saw succeed."""

import asyncio
import itertools
import os
import sys
from contextlib import suppress

from tardis_client import Client, TardisError
from tests.faults.payloads import payload_for

MOST_UNANSWERED = 500
EVERY = 0.05


def note(seq, payload):
    os.write(1, f"{seq} {payload}\n".encode())


async def publish(name, rate):
    client, numbers, unanswered = Client("shop"), itertools.count(), set()

    async def send(number):
        payload = payload_for(f"{name}-{number}")
        with suppress(TardisError):
            receipt = await client.publish("order.placed", payload, key=f"k{number % 50}" if number % 4 == 0 else None)
            note(receipt.seq, payload)

    while True:
        for _ in range(min(max(1, round(float(rate) * EVERY)), MOST_UNANSWERED - len(unanswered))):
            task = asyncio.create_task(send(next(numbers)))
            unanswered.add(task)
            task.add_done_callback(unanswered.discard)
        await asyncio.sleep(EVERY)


async def work(client_id):
    client = Client(client_id)

    @client.on("order.*")
    async def handle(event):
        await asyncio.sleep(0.002)
        note(event.seq, event.payload)

    await client.run()


if __name__ == "__main__":
    asyncio.run({"publish": publish, "work": work}[sys.argv[1]](*sys.argv[2:]))
