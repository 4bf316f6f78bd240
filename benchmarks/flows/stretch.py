"""What both engines' worker processes do alike."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable

ADDED = 111
"""By the three steps together."""


async def timed(work: Callable[[float], Awaitable[int]], seconds: float) -> None:
    """`work` starts runs for so long, and counts them once all have ended.

    It stops for a line of input before and after, while the parent reads the server's CPU time.
    """
    await work(seconds / 4)
    await asyncio.to_thread(_hand_over, "warm")
    began, cpu = time.monotonic(), time.process_time()
    runs = await work(seconds)
    done = {"runs": runs, "seconds": time.monotonic() - began, "cpu": time.process_time() - cpu}
    await asyncio.to_thread(_hand_over, done)


def _hand_over(message: object) -> None:
    print(json.dumps(message), flush=True)
    input()


def check(right: int, started: int) -> None:
    if right != started:
        raise SystemExit(f"{started - right:,} of {started:,} runs are not stored as done with the right result")
