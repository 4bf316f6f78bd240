"""Stopping on SIGTERM or Ctrl-C."""

import asyncio
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress

from tardis_client._process import forks

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
LOOK_EVERY = 0.1
ECHO = 0.05
"""A signal this soon after the first is the same request: `timeout` signals the process and then its group."""


class _StopHandler:
    """A signal handler. The first signal calls `on_first`; a second calls `at_once` and ends the process."""

    def __init__(self, on_first: Callable[[int], object], at_once: Callable[[], object] | None) -> None:
        self._on_first = on_first
        self._at_once = at_once
        self._first: float | None = None

    def __call__(self, number: int, _: object = None) -> None:
        if self._first is None:
            self._first = time.monotonic()
            self._on_first(number)
        elif time.monotonic() - self._first > ECHO:
            try:
                if self._at_once:
                    self._at_once()
            finally:
                os._exit(128 + number)


def stop_on_signal(
    stop: Callable[[], object], *also: signal.Signals, at_once: Callable[[], None] | None = None
) -> None:
    """The first signal calls `stop` on the running loop. A second calls `at_once` and ends the process.

    These are not the loop's own signal handlers, which would never run while user code blocks the loop.
    """
    loop = asyncio.get_running_loop()

    def on_first(_: int) -> None:
        with suppress(RuntimeError):  # The loop is closed, so the program is ending anyway.
            loop.call_soon_threadsafe(stop)

    _install(_StopHandler(on_first, at_once), (*STOP_SIGNALS, *also))


def watch_signals(on_first: Callable[[int], object], at_once: Callable[[], object]) -> None:
    """Like `stop_on_signal`, for a main thread that may be stuck in a C function, where Python runs no handler.

    A thread hears of each signal too, so `on_first` can be called twice, and on either thread.
    """
    _install(_StopHandler(on_first, at_once), STOP_SIGNALS)
    heard, wakeup = socket.socketpair()
    wakeup.setblocking(False)
    if (taken := signal.set_wakeup_fd(wakeup.fileno(), warn_on_full_buffer=False)) != -1:
        signal.set_wakeup_fd(taken)  # The program's own `add_signal_handler` needs it.

    def listen() -> None:
        handler = _StopHandler(on_first, at_once)
        with heard, wakeup:
            while True:
                (number,) = heard.recv(1)
                if isinstance(signal.getsignal(number), _StopHandler):
                    handler(number)

    forks.keep_from_children(heard)
    forks.keep_from_children(wakeup)
    threading.Thread(target=listen, name="tardis-signals", daemon=True).start()


def _install(handler: _StopHandler, numbers: Sequence[signal.Signals]) -> None:
    """A forked child gets back the handlers that this one replaces."""
    replaced = {number: signal.signal(number, handler) for number in numbers}

    def restore() -> None:
        for number, previous in replaced.items():
            if signal.getsignal(number) is handler:
                signal.signal(number, signal.SIG_DFL if previous is None else previous)
        forks.drop_loop_signals()

    forks.in_each_child(restore)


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
