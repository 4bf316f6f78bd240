"""A worker process's end of the socket to its supervisor."""

import asyncio
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

LOADED = b"L"
FOR_GOOD = b"F"
DEFAULT_GRACE = 25.0
PAST_GRACE = 10.0


class Lifeline:
    """The supervisor asks for a stop by closing its end, as the kernel does for it if it is killed.

    A signal would not do: Ctrl-C and systemd signal the whole group, and a second signal means "stop at once".
    """

    def __init__(self, fd: int) -> None:
        self._socket = socket.socket(fileno=fd)
        self._socket.set_inheritable(False)
        self._stop: Callable[[], object] | None = None
        self._grace = DEFAULT_GRACE
        threading.Thread(target=self._watch, name="lifeline", daemon=True).start()

    def loaded(self, stop: Callable[[], object], grace: object) -> None:
        """From now on there is work to finish, so `stop` is called on the running loop first."""
        loop = asyncio.get_running_loop()
        self._grace = grace if isinstance(grace, int | float) else DEFAULT_GRACE
        self._stop = lambda: loop.call_soon_threadsafe(stop)
        self._tell(LOADED)

    def ended_for_good(self) -> None:
        """Another process would only end the same way."""
        self._tell(FOR_GOOD)

    def _tell(self, news: bytes) -> None:
        with suppress(OSError):  # The supervisor is gone, which the thread sees too.
            self._socket.send(news)

    def _watch(self) -> None:
        with suppress(OSError):
            self._socket.recv(1)
        if self._stop is None:
            os._exit(0)
        with suppress(RuntimeError):  # The loop is closed already.
            self._stop()
        time.sleep(self._grace + PAST_GRACE)
        os._exit(1)
