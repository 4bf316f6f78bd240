"""Stopping on SIGTERM or Ctrl-C."""

import asyncio
import os
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress

LOOK_EVERY = 0.1
ECHO = 0.05
"""A signal this soon after the first is the same request: `timeout` signals the process and then its group."""


def stop_on_signal(
    stop: Callable[[], object], *also: signal.Signals, at_once: Callable[[], None] | None = None
) -> None:
    """The first signal calls `stop` on the running loop. A second calls `at_once` and ends the process.

    These are not the loop's own signal handlers, which would never run while user code blocks the loop.
    """
    loop = asyncio.get_running_loop()
    first: float | None = None

    def on_signal(number: int, _: object) -> None:
        nonlocal first
        if first is None:
            first = time.monotonic()
            with suppress(RuntimeError):  # The loop is closed, so the program is ending anyway.
                loop.call_soon_threadsafe(stop)
        elif time.monotonic() - first > ECHO:
            if at_once:
                at_once()
            os._exit(128 + number)

    for number in (signal.SIGTERM, signal.SIGINT, *also):
        signal.signal(number, on_signal)


async def until_stopped(work: Coroutine[None, None, None], unwanted: Callable[[], bool]) -> None:
    """Run work that has nothing to finish. A signal, or its becoming unwanted, is a normal end."""
    task = asyncio.create_task(work)
    stop_on_signal(task.cancel)
    while not task.done():
        if unwanted():
            task.cancel()
        await asyncio.wait([task], timeout=LOOK_EVERY)
    with suppress(asyncio.CancelledError, BrokenPipeError):
        await task
