"""Worker processes that print a line of JSON whenever a handler starts."""

import json
import sys
from textwrap import dedent, indent

from tests.harness import wait_for

_PROGRAM = """
import asyncio, json, os, signal, time
from tardis_client import Client

def started(event, **more):
    line = json.dumps({{"time": time.time(), "id": event.id, "payload": event.payload, **more}})
    os.write(1, line.encode() + b"\\n")  # In one write, since handlers on threads call this side by side.

async def main():
{body}
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: asyncio.ensure_future(client.close()))
    await client.run()

asyncio.run(main())
"""


class Nodes(list):
    """Processes that all run `body`, which makes a `client` and registers its handlers."""

    def __init__(self, spawn, url, body):
        self._spawn = lambda: spawn([sys.executable, "-c", program], {"TARDIS_URL": url})
        program = _PROGRAM.format(body=indent(dedent(body), "    "))

    def add(self, count=1):
        self.extend(self._spawn() for _ in range(count))
        return self

    def starts(self):
        """What all have printed, in the order of time."""
        lines = [line for node in self for line in node.stdout.splitlines(keepends=True) if line.endswith("\n")]
        return sorted(map(json.loads, lines), key=lambda start: start["time"])

    def wait_for_more(self, count):
        wanted = len(self.starts()) + count
        wait_for(lambda: len(self.starts()) >= wanted)
