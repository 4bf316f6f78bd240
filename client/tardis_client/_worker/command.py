"""Starting a worker: in this process, or in processes that this one looks after."""

import asyncio
import logging
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import NoReturn

from tardis_client._program import user_module
from tardis_client._program.logs import start_fallback_logging
from tardis_client._program.text import fail
from tardis_client._worker.health import Health, serve_probes
from tardis_client._worker.options import Options, Parser, add_worker_options
from tardis_client._worker.process import WorkerProcess
from tardis_client._worker.supervisor import Command, Supervisor
from tardis_client._worker.supervisor_socket import SupervisorSocket
from tardis_client._worker.targets import Runnable, load_target, split_target

DESCRIPTION = """Run the handlers of a Client or SyncClient until SIGTERM or Ctrl-C.

On a signal, running handlers finish and the other events go to the other nodes. A second signal stops at once.
"""


def main(program: str, arguments: Sequence[str]) -> NoReturn:
    """The command `worker MODULE:CLIENT`, which its help calls `program`."""
    parser = Parser(prog=program, description=DESCRIPTION, allow_abbrev=False)
    about = "`billing:client` is the variable `client` in billing.py, in the working directory."
    parser.add_argument("target", metavar="MODULE:CLIENT", help=about)
    add_worker_options(parser)
    options = parser.parse_args(arguments, Options())
    module_name, name = split_target(options.target)
    # -P: an orjson.py in the working directory must not stand in for the real one.
    again = [*_python(), "-P", "-m", "tardis_client", "worker"]
    run(options, options.target, lambda: load_target(module_name, name), lambda more: [*again, *more, *arguments])


def run(
    options: Options, name: str, load: Callable[[], Runnable], child: Command = list, id_option: str | None = None
) -> NoReturn:
    """Run what `load` gives, and exit.

    `child` gives this same command for a child process. `id_option` is the command's option for its client id.
    """
    if options.url:
        os.environ["TARDIS_URL"] = options.url  # The client is the program's own, and reads this when it connects.
    if options.needs_supervisor:
        _supervise(options, child)
    supervisor = None if options.supervisor_socket is None else SupervisorSocket(options.supervisor_socket)
    app, health = load(), Health()
    start_fallback_logging()
    if options.health_port is not None and not supervisor:
        serve_probes(options.health_host, options.health_port, lambda: [health])
    with asyncio.Runner(loop_factory=user_module.event_loop) as runner:
        # Not `runner.run`, whose own SIGINT handler would pass for the module's.
        process = WorkerProcess(app, options, health, supervisor)
        status = runner.get_loop().run_until_complete(process.run(name, id_option))
    raise SystemExit(status)


def _supervise(options: Options, child: Command) -> NoReturn:
    if sys.platform == "win32":
        fail("on Windows a worker is one process, with no --processes, --reload, --max-events or --max-memory")
    if options.reload and not find_spec("watchfiles"):
        fail("--reload needs the package watchfiles; install it")
    start_fallback_logging()
    logging.getLogger("watchfiles").setLevel(logging.WARNING)
    supervisor = Supervisor(child, options.processes or 1, reload=options.reload)
    if options.health_port is not None:
        serve_probes(options.health_host, options.health_port, supervisor.healths)
    raise SystemExit(asyncio.run(supervisor.run()))


def _python() -> list[str]:
    """The interpreter, with the options that this process was given, such as -O, -W, -X and -u."""
    options: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [sys.executable, *options, *(["-u"] if getattr(sys.stdout, "write_through", False) else [])]
