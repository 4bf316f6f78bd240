"""A worker's answers to the probes of an orchestrator, such as Kubernetes."""

import logging
import socket
import threading
import time
from collections.abc import Callable, Collection

from tardis_client._process import forks
from tardis_client._program.text import fail

log = logging.getLogger("tardis.worker")

STUCK_AFTER = 30.0
"""An event loop that has stood still for this long has lost its leases, under the router's default settings."""
ANSWER_WITHIN = 2.0


class Health:
    """What one process last said about itself. Any thread may read it."""

    def __init__(self) -> None:
        self._heard: float | None = None
        self._is_ready = False

    @property
    def is_alive(self) -> bool:
        """Whether its event loop is running, or has yet to start."""
        return self._heard is None or time.monotonic() - self._heard < STUCK_AFTER

    @property
    def is_ready(self) -> bool:
        return self._is_ready and self.is_alive

    def note(self, *, is_ready: bool) -> None:
        self._heard, self._is_ready = time.monotonic(), is_ready


def serve_probes(host: str, port: int, processes: Callable[[], Collection[Health]]) -> None:
    """Answer `/livez` and `/readyz` from now on, on threads that no handler can hold up."""
    from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer  # Late, since it imports `ssl`.

    class Probe(BaseHTTPRequestHandler):
        timeout = ANSWER_WITHIN

        def do_GET(self) -> None:
            status, words = _answer(self.path.partition("?")[0], processes())
            self.send_response(status)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{words}\n".encode() if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_: object) -> None:
            """Probes come every few seconds, and are not worth a line."""

    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    server = ThreadingHTTPServer((host, port), Probe, bind_and_activate=False)
    server.socket.close()
    try:
        server.socket = forks.keep_from_children(socket.create_server((host, port), family=family, dualstack_ipv6=both))
    except OSError as error:
        fail(f"cannot answer probes on port {port}: {error.strerror}")
    log.info("answering /livez and /readyz on port %d", server.socket.getsockname()[1])
    threading.Thread(target=server.serve_forever, name="tardis-probes", daemon=True).start()


def _answer(path: str, processes: Collection[Health]) -> tuple[int, str]:
    if path == "/livez":
        return (200, "alive") if all(each.is_alive for each in processes) else (503, "an event loop is stuck")
    if path == "/readyz":
        return (200, "ready") if any(each.is_ready for each in processes) else (503, "not taking events")
    return 404, "ask for /livez or /readyz"
