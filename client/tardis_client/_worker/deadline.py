"""Ending a worker's process on time, whatever its program still runs."""

import atexit
import faulthandler
import logging
import multiprocessing
import os
import sys
import threading
import time
from contextlib import suppress
from datetime import timedelta

from tardis_client.errors import seconds

log = logging.getLogger("tardis.worker")

DEFAULT_GRACE = 25.0
LONGEST_GRACE = 1e8
"""Timers refuse an infinite wait."""
CLOSE_WITHIN = 3.5
"""After the grace: for cancelled handlers to unwind, and for the last acks."""
EXIT_WITHIN = 0.5
"""After the close, even if the grace is used up: for Python to exit by itself."""
PAST_GRACE = 5.0
"""After the grace: when the process is gone, exit hooks or not."""
TERMINATE_WITHIN = 0.25
_STDERR = 2


def grace_of(app: object) -> float:
    grace = getattr(app, "grace", None)
    return max(0, min(seconds(grace), LONGEST_GRACE)) if isinstance(grace, int | float | timedelta) else DEFAULT_GRACE


class Deadline:
    """A timer that ends the process once the grace is over.

    Python by itself waits without limit for threads, executors, tasks and `multiprocessing` children. Here they have
    the rest of the grace. Then the children are ended, the exit hooks run, and the threads and tasks are left behind.
    """

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._status = 1
        self._begin_once = threading.Lock()
        self._hooks_once = threading.Lock()
        self._begun = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._enforce, name="tardis-deadline", daemon=True)
        self._thread.start()

    def begin(self) -> None:
        """Start the grace, unless it has started. Any thread may call this, and so may a signal handler."""
        if self._begin_once.acquire(blocking=False):
            # This timer needs no interpreter lock, so it ends a process in which no Python code can run any more.
            faulthandler.dump_traceback_later(self._grace + PAST_GRACE, exit=True, file=_STDERR)
            self._begun.set()

    def closed(self, status: int) -> None:
        """The worker's own work is done, and the process is to exit with this status."""
        self._status = status
        atexit.register(self._before_hooks)  # The last to be registered runs first.
        self._closed.set()

    def _before_hooks(self) -> None:
        if threading.current_thread() is not self._thread and not self._hooks_once.acquire(blocking=False):
            self._thread.join()  # It is running the hooks, and then ends the process.

    def _enforce(self) -> None:
        self._begun.wait()
        time.sleep(self._grace)
        if self._closed.wait(CLOSE_WITHIN):
            time.sleep(EXIT_WITHIN)
        else:
            log.error("the worker could not close within its grace; a blocking call may be holding up the event loop")
        if not self._hooks_once.acquire(blocking=False):
            end_children()  # Python is running the hooks, and that of `multiprocessing` waits for each child.
            return
        try:
            log.warning("the grace of %g s is over; exiting without waiting for %s", self._grace, _still_running())
            end_children(daemons=False)  # Those are for the hooks: a `Pool` would replace them.
            _flush()  # Also before the hooks, one of which may never return.
            atexit._run_exitfuncs()
            _flush()
        finally:
            os._exit(self._status)


def end_children(*, daemons: bool = True) -> None:
    """End the processes that `multiprocessing` started. Those of a pool would wait for more work for ever."""
    children = [child for child in multiprocessing.active_children() if daemons or not child.daemon]
    for child in children:
        child.terminate()
    until = time.monotonic() + TERMINATE_WITHIN
    for child in children:
        child.join(max(0, until - time.monotonic()))
        child.kill()


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()


def _still_running() -> str:
    threads = [
        thread for thread in threading.enumerate() if not thread.daemon and thread is not threading.main_thread()
    ]
    names = [f"thread {thread.name!r}" for thread in threads]
    names += [f"process {child.pid}" for child in multiprocessing.active_children()]
    return ", ".join(names) or "the event loop's tasks"
