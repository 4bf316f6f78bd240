"""The options of a worker, for each command that runs one."""

import argparse
import sys
from collections.abc import Callable
from typing import NoReturn

from tardis_client._program.text import error_line
from tardis_client.protocol import DEFAULT_URL
from tardis_client.protocol.sizes import MIB, parse_size

MAX_PROCESSES = 256
SUPERVISOR_OPTION = "--supervisor-socket"


class Parser(argparse.ArgumentParser):
    """A parser that reports a mistake in one line."""

    def error(self, message: str) -> NoReturn:
        print(error_line(f"{message} (see `{self.prog} --help`)"), file=sys.stderr)
        raise SystemExit(2)


class Options(argparse.Namespace):
    """The values of the options. Those that a command does not take stay as they are here."""

    url: str | None = None
    health_port: int | None = None
    health_host: str = ""
    processes: int | None = None
    reload: bool = False
    max_events: int | None = None
    max_memory: float | None = None
    supervisor_socket: int | None = None

    @property
    def needs_supervisor(self) -> bool:
        wanted = self.processes or self.reload or self.max_events or self.max_memory
        return bool(wanted) and self.supervisor_socket is None


def add_service_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that suit any process which runs until it is stopped."""
    add = parser.add_argument
    add("--url", help=f"The router, or several with spaces between. [default: TARDIS_URL, or {DEFAULT_URL}]")
    add("--health-port", metavar="N", type=_number(0, 65535), help="Answer /livez and /readyz on this port.")
    add("--health-host", metavar="HOST", default="", help="The address for that. [default: all]")


def add_worker_options(parser: argparse.ArgumentParser) -> None:
    add, processes = parser.add_argument, _number(1, MAX_PROCESSES)
    add("--processes", metavar="N", type=processes, help="Run this many processes, and replace any that crashes.")
    add("--reload", action="store_true", help="Start afresh when a Python file under the working directory changes.")
    add("--max-events", metavar="N", type=_number(1, 10**12), help="Replace a process after this many events.")
    add("--max-memory", metavar="SIZE", type=_memory, help="Replace a process that has grown past this, like 500MiB.")
    add(SUPERVISOR_OPTION, type=int, help=argparse.SUPPRESS)
    add_service_options(parser)


def _number(least: int, most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.isdecimal() and len(text) < 20 and least <= int(text) <= most):
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least} to {most:,}")
        return int(text)

    return parse


def _memory(text: str) -> float:
    try:
        size = parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if size < MIB:
        raise argparse.ArgumentTypeError(f"{text!r} is less than any process takes; give a size like 500MiB")
    return size
