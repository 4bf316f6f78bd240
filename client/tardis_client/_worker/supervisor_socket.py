"""The socket between a worker's process and its supervisor, and what the process reports on it."""

import os
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from tardis_client._process import forks

LOADED = b"L"
"""It is followed by the grace in seconds, and a newline."""
FOR_GOOD = b"F"
RETIRING = b"T"
READY = b"R"
NOT_READY = b"N"


def grace_in(reports: bytes) -> float | None:
    """The grace that a process has told its supervisor, if it has."""
    said, newline, _ = reports.partition(b"\n")
    return float(said.removeprefix(LOADED)) if newline else None


class SupervisorSocket:
    """A worker process's end of the socket, on which it reports its state and learns when to stop.

    The supervisor asks for a stop by closing its end, as the kernel does for it if it is killed.

    A signal would not do: Ctrl-C and systemd signal the whole group, and a second signal means "stop at once".
    """

    def __init__(self, fd: int) -> None:
        self._socket = forks.keep_from_children(socket.socket(fileno=fd))
        self._socket.set_inheritable(False)
        self._stop: Callable[[], object] | None = None
        threading.Thread(target=self._watch, name="tardis-supervisor", daemon=True).start()

    def loaded(self, stop: Callable[[], object], grace: float) -> None:
        """Report that the module is imported. From now on a stop calls `stop`, on another thread."""
        self._stop = stop
        self._tell(b"%b%f\n" % (LOADED, grace))

    def alive(self, *, is_ready: bool) -> None:
        self._tell(READY if is_ready else NOT_READY)

    def retiring(self) -> None:
        """Report that the process takes no more events, and is to be replaced."""
        self._tell(RETIRING)

    def ended_for_good(self) -> None:
        """Tell the supervisor not to replace this process, since another would only end the same way."""
        self._tell(FOR_GOOD)

    def _tell(self, reports: bytes) -> None:
        with suppress(OSError):  # The supervisor is gone, which the thread sees too.
            self._socket.send(reports)

    def _watch(self) -> None:
        with suppress(OSError):
            self._socket.recv(1)
        if self._stop is None:
            os._exit(0)
        self._stop()
