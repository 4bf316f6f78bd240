"""Keeping a worker's processes running."""

import asyncio
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from tardis_client._program.signals import stop_on_signal
from tardis_client._worker.deadline import DEFAULT_GRACE, PAST_GRACE
from tardis_client._worker.health import Health
from tardis_client._worker.options import SUPERVISOR_OPTION
from tardis_client._worker.supervisor_socket import FOR_GOOD, LOADED, NOT_READY, READY, RETIRING, grace_in

log = logging.getLogger("tardis.worker")

FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0
OVERLAP_AFTER = 2.0
"""A process that retires has this long to end before the next starts beside it."""

Command = Callable[[list[str]], list[str]]
"""Gives the command for a child process, with these further options."""


class _Processes:
    """The processes that run one version of the code. When `run` returns, none is left."""

    def __init__(self, command: Command, size: int) -> None:
        self._stopping = asyncio.Event()
        self._healths: dict[int, Health] = {}  # by process id
        self._command = command
        self._size = size
        self._loaded = asyncio.Event()
        self._failed = False

    async def run(self) -> int:
        """Keep the processes running until they are stopped, and return the exit status.

        The others wait until the first has imported the module, so that an error in it is shown once.
        """
        first = asyncio.create_task(self._keep_one())
        await _either(first, self._loaded)
        await asyncio.gather(first, *(self._keep_one() for _ in range(self._size - 1)))
        return int(self._failed)

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def healths(self) -> list[Health]:
        return list(self._healths.values())

    def stop(self) -> None:
        """Ask each process to finish its work and end, and start no more."""
        self._stopping.set()

    def kill(self) -> None:
        if sys.platform == "win32":
            raise OSError("Windows has no supervisor")
        for pid in self._healths:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)

    async def _keep_one(self) -> None:
        """Keep one process at work. Beside it there is at most one that is finishing its last events."""
        clock, wait = asyncio.get_running_loop().time, FIRST_WAIT
        retired: list[asyncio.Task[tuple[int, int, bytes]]] = []
        while not self._stopping.is_set():
            began, retiring = clock(), asyncio.Event()
            running = asyncio.create_task(self._run_one(retiring))
            await _either(running, retiring)
            if retiring.is_set():
                await asyncio.gather(*retired, asyncio.wait([running], timeout=OVERLAP_AFTER))
                retired, wait = [running], FIRST_WAIT
                continue
            pid, status, reports = running.result()
            if self._stopping.is_set():
                self._failed |= status != 0 and LOADED in reports
            elif FOR_GOOD in reports and status == 0:
                break
            elif FOR_GOOD in reports or not self._loaded.is_set():
                self._failed = True
                self._stopping.set()
            else:
                wait = FIRST_WAIT if clock() - began > LONGEST_WAIT else wait
                how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
                log.warning("process %d %s; starting another in %g s", pid, how, wait)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stopping.wait(), wait)
                wait = min(2 * wait, LONGEST_WAIT)
        await asyncio.gather(*retired)

    async def _run_one(self, retiring: asyncio.Event) -> tuple[int, int, bytes]:
        """Run one process to its end. Returns its pid, its exit status, and all that it reported on its socket."""
        loop, reports, health = asyncio.get_running_loop(), bytearray(), Health()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)

        def listen() -> None:
            with suppress(BlockingIOError):
                heard = ours.recv(65536)
                reports.extend(heard.translate(None, READY + NOT_READY))
                if READY in heard or NOT_READY in heard:
                    health.note(is_ready=heard.rfind(READY) > heard.rfind(NOT_READY))
                if not heard:
                    loop.remove_reader(ours)
            if RETIRING in reports:
                retiring.set()
            if LOADED in reports:
                self._loaded.set()

        with ours:
            with theirs:
                command = self._command([SUPERVISOR_OPTION, str(theirs.fileno())])
                child = await asyncio.create_subprocess_exec(*command, pass_fds=[theirs.fileno()])
            self._healths[child.pid] = health
            loop.add_reader(ours, listen)
            ended = asyncio.create_task(child.wait())
            await _either(ended, self._stopping)
            with suppress(OSError):  # macOS refuses this once the other end is gone.
                ours.shutdown(socket.SHUT_WR)
            grace = grace_in(bytes(reports))
            await asyncio.wait([ended], timeout=(DEFAULT_GRACE if grace is None else grace) + PAST_GRACE)
            if not ended.done():  # It is frozen, or a C function keeps all of its Python code from running.
                log.error("process %d did not end after its grace, and is killed", child.pid)
                with suppress(ProcessLookupError):
                    child.kill()
            status = await ended
            del self._healths[child.pid]
            listen()
            loop.remove_reader(ours)
        return child.pid, status, bytes(reports)


class Supervisor:
    """Runs a worker as child processes, replaces any that crashes, and with `reload` all when a file changes."""

    def __init__(self, command: Command, size: int, *, reload: bool) -> None:
        self._command = command
        self._size = size
        self._reload = reload
        self._processes = _Processes(command, size)
        self._stopped = asyncio.Event()

    async def run(self) -> int:
        """Returns the exit status."""
        stop_on_signal(self._stop, at_once=self._kill)
        return await (self._run_each_version() if self._reload else self._processes.run())

    def healths(self) -> list[Health]:
        """Those of the processes that are running. Any thread may ask."""
        return self._processes.healths()

    async def _run_each_version(self) -> int:
        from watchfiles import PythonFilter, awatch  # Here, so that no child pays for the import.

        # Cached bytecode would pass for a file that is saved again within the second, at the same size.
        os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
        running: asyncio.Task[int | None] | None = None
        changes = awatch(
            os.getcwd(),
            watch_filter=PythonFilter(),
            stop_event=self._stopped,
            ignore_permission_denied=True,
            rust_timeout=200,
            yield_on_timeout=True,  # The first import comes after the watch has begun, so no change is missed.
        )
        async for changed in changes:
            if changed and running:
                log.info("%s changed; reloading", os.path.relpath(min(path for _, path in changed)))
                self._processes.stop()
                await running
                self._processes, running = _Processes(self._command, self._size), None
            if running is None and not self._stopped.is_set():
                running = asyncio.create_task(self._run_version())
        return (running and await running) or 0

    async def _run_version(self) -> int | None:
        """The exit status, if a signal is what ended it."""
        status = await self._processes.run()
        if self._stopped.is_set():
            return status
        if status or not self._processes.is_stopping:
            log.info("waiting for a file to change")
        return None

    def _stop(self) -> None:
        self._stopped.set()
        self._processes.stop()

    def _kill(self) -> None:
        self._processes.kill()


async def _either(task: asyncio.Task[object], event: asyncio.Event) -> None:
    waiting = asyncio.create_task(event.wait())
    await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
