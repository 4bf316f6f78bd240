"""Keeping a worker's processes running."""

import asyncio
import logging
import os
import signal
import socket
import sys
from contextlib import suppress

from tardis.cli.lifeline import FOR_GOOD, LOADED
from tardis.cli.signals import stop_on_signal

log = logging.getLogger("tardis.worker")

FIRST_WAIT = 0.5
LONGEST_WAIT = 30.0


class _Crew:
    """The processes that run one version of the code. When `run` returns, none is left."""

    def __init__(self, target: str, size: int) -> None:
        self.stop = asyncio.Event()
        self.pids: set[int] = set()
        self._target = target
        self._size = size
        self._loaded = asyncio.Event()
        self._failed = False

    async def run(self) -> int:
        """The others wait until the first has imported the module, so that an error in it is shown once."""
        first = asyncio.create_task(self._keep_one())
        await _either(first, self._loaded)
        await asyncio.gather(first, *(self._keep_one() for _ in range(self._size - 1)))
        return int(self._failed)

    async def _keep_one(self) -> None:
        clock, wait = asyncio.get_running_loop().time, FIRST_WAIT
        while not self.stop.is_set():
            began = clock()
            pid, status, news = await self._run_one()
            if self.stop.is_set():
                self._failed |= status != 0 and LOADED in news
            elif FOR_GOOD in news and status == 0:
                return
            elif FOR_GOOD in news or not self._loaded.is_set():
                self._failed = True
                self.stop.set()
            else:
                wait = FIRST_WAIT if clock() - began > LONGEST_WAIT else wait
                how = f"was killed ({signal.strsignal(-status)})" if status < 0 else f"ended with status {status}"
                log.warning("process %d %s; starting another in %g s", pid, how, wait)
                with suppress(TimeoutError):
                    await asyncio.wait_for(self.stop.wait(), wait)
                wait = min(2 * wait, LONGEST_WAIT)

    async def _run_one(self) -> tuple[int, int, bytes]:
        """Its pid, its exit status, and all that it said on its lifeline."""
        loop, news = asyncio.get_running_loop(), bytearray()
        ours, theirs = socket.socketpair()
        ours.setblocking(False)

        def listen() -> None:
            with suppress(BlockingIOError):
                news.extend(heard := ours.recv(16))
                if not heard:
                    loop.remove_reader(ours)
            if LOADED in news:
                self._loaded.set()

        with ours:
            with theirs:
                # -P: a click.py in the working directory must not stand in for ours.
                command = ["-P", "-m", "tardis", "worker", "--lifeline", str(theirs.fileno()), "--", self._target]
                child = await asyncio.create_subprocess_exec(sys.executable, *command, pass_fds=[theirs.fileno()])
            self.pids.add(child.pid)
            loop.add_reader(ours, listen)
            ended = asyncio.create_task(child.wait())
            await _either(ended, self.stop)
            with suppress(OSError):  # macOS refuses this once the other end is gone.
                ours.shutdown(socket.SHUT_WR)
            status = await ended
            self.pids.remove(child.pid)
            listen()
            loop.remove_reader(ours)
        return child.pid, status, bytes(news)


class Supervisor:
    def __init__(self, target: str, size: int, *, reload: bool) -> None:
        self._target = target
        self._size = size
        self._reload = reload
        self._crew = _Crew(target, size)
        self._stopped = asyncio.Event()

    async def run(self) -> int:
        """Returns the exit status."""
        stop_on_signal(self._stop, at_once=self._kill)
        return await (self._run_each_version() if self._reload else self._crew.run())

    async def _run_each_version(self) -> int:
        from watchfiles import PythonFilter, awatch  # Here, so that no child pays for the import.

        logging.getLogger("watchfiles").setLevel(logging.WARNING)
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
                self._crew.stop.set()
                await running
                self._crew, running = _Crew(self._target, self._size), None
            if running is None and not self._stopped.is_set():
                running = asyncio.create_task(self._run_version())
        return (running and await running) or 0

    async def _run_version(self) -> int | None:
        """The exit status, if a signal is what ended it."""
        status = await self._crew.run()
        if self._stopped.is_set():
            return status
        if status or not self._crew.stop.is_set():
            log.info("waiting for a file to change")
        return None

    def _stop(self) -> None:
        self._stopped.set()
        self._crew.stop.set()

    def _kill(self) -> None:
        for pid in self._crew.pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


async def _either(task: asyncio.Task[object], event: asyncio.Event) -> None:
    waiting = asyncio.create_task(event.wait())
    await asyncio.wait([task, waiting], return_when=asyncio.FIRST_COMPLETED)
    waiting.cancel()
