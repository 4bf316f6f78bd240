"""One process of a worker, from when its target is loaded until it ends."""

import asyncio
import atexit
import inspect
import logging
import signal
import sys
import traceback
from contextlib import suppress
from typing import TYPE_CHECKING

import tardis_client
from tardis_client._consume.quota import QUOTA
from tardis_client._program.signals import ECHO, STOP_SIGNALS, watch_signals
from tardis_client._program.text import error_line, with_id_option
from tardis_client._worker.deadline import Deadline, end_children, grace_of
from tardis_client._worker.health import Health
from tardis_client._worker.options import Options
from tardis_client._worker.supervisor_socket import SupervisorSocket
from tardis_client._worker.targets import Runnable
from tardis_client.errors import CannotConnect, TardisError, WrongProgram

if TYPE_CHECKING:
    from tardis_client._node.node import LocalNode

log = logging.getLogger("tardis.worker")

LOOK_EVERY = 0.1


class WorkerProcess:
    """Runs a target until it ends, a signal stops it, or the process has used up its quota."""

    def __init__(self, app: Runnable, options: Options, health: Health, supervisor: SupervisorSocket | None) -> None:
        self._app = app
        self._options = options
        self._health = health
        self._supervisor = supervisor
        self._grace = grace_of(app)
        self._deadline = Deadline(self._grace)
        self._signals = asyncio.Queue[int]()
        self._takes_events = True
        self._retiring: asyncio.Task[None] | None = None

    async def run(self, name: str, id_option: str | None) -> int:
        """Returns the exit status. The arguments are for its messages."""
        loop, app, deadline = asyncio.get_running_loop(), self._app, self._deadline
        own_handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS}

        def stop(number: int = signal.SIGTERM) -> None:
            deadline.begin()
            with suppress(RuntimeError):  # The loop is closed, so the program is ending anyway.
                loop.call_soon_threadsafe(self._signals.put_nowait, number)

        watch_signals(stop, at_once=end_children)
        QUOTA.set_limits(self._options.max_events, self._options.max_memory)
        if self._supervisor:
            self._supervisor.loaded(stop, self._grace)
        if isinstance(app, tardis_client.Client):
            log.info("running a node of %r, with up to %d handlers at once", app.id, app.concurrency)
        else:
            log.info("running %s", name)
        running, stopping = asyncio.create_task(app.run()), asyncio.create_task(self._signals.get())
        watching = asyncio.create_task(self._watch())
        try:
            await asyncio.wait([running, stopping], return_when=asyncio.FIRST_COMPLETED)
        finally:
            deadline.begin()
        self._takes_events = False
        if stopping.done():
            if not QUOTA.used_up():
                words = "stopping: work has %g s to finish; a second signal stops at once"
                loop.call_later(ECHO, log.info, words, self._grace)
            number = signal.Signals(stopping.result())
            _call_own_handler(own_handlers[number], number)
        await app.close()
        running.cancel()
        await asyncio.wait([running])
        watching.cancel()
        return self._report(
            None if running.cancelled() else running.exception(), id_option, was_stopped=stopping.done()
        )

    async def _watch(self) -> None:
        """Keep the process's health up to date, and retire it once its quota is used up."""
        while self._options.health_port is not None or QUOTA.is_set:
            await asyncio.sleep(LOOK_EVERY)
            if self._takes_events and (option := QUOTA.used_up()):
                log.info("this process has reached %s; it finishes what it runs, and is replaced", option)
                self._takes_events, self._retiring = False, asyncio.create_task(self._retire())
            nodes = _nodes()
            is_ready = self._takes_events and bool(nodes) and all(node.is_ready for node in nodes)
            is_ready = is_ready and bool(getattr(self._app, "is_ready", True))
            self._health.note(is_ready=is_ready)
            if self._supervisor and self._options.health_port is not None:
                self._supervisor.alive(is_ready=is_ready)

    async def _retire(self) -> None:
        """Stop once no handler is running. Unlike a signal, this cancels none, however long it takes."""
        if self._supervisor:
            self._supervisor.retiring()
        for node in _nodes():
            node.loop.call_soon_threadsafe(node.pause)
        while any(node.is_busy for node in _nodes()):
            await asyncio.sleep(LOOK_EVERY / 10)
        self._signals.put_nowait(signal.SIGTERM)

    def _report(self, failure: BaseException | None, id_option: str | None, *, was_stopped: bool) -> int:
        if (
            self._supervisor
            and not was_stopped
            and (failure is None or isinstance(failure, CannotConnect | WrongProgram))
        ):
            self._supervisor.ended_for_good()
        # It is shown here, as the deadline may come before the loop has closed.
        if isinstance(failure, WrongProgram):
            print(*map(error_line, str(failure).split("\n")), sep="\n", file=sys.stderr)
        elif isinstance(failure, TardisError):
            print(error_line(with_id_option(str(failure), id_option)), file=sys.stderr)
        elif failure:
            traceback.print_exception(failure)
        else:
            atexit.register(log.info, "stopped")  # Not before the program's threads have ended or are given up.
        self._deadline.closed(status := 1 if failure else 0)
        return status


def _nodes() -> list["LocalNode"]:
    """The nodes of all the process's clients. Their module is imported late, as it imports aiohttp."""
    from tardis_client._node.lifecycle import every_lifecycle

    return [node for client in every_lifecycle() if (node := client.live_node())]


def _call_own_handler(handler: object, number: int) -> None:
    """Call the signal handler that the module had installed, which may be what tells its threads to finish."""
    if callable(handler) and handler is not signal.default_int_handler:
        try:
            handler(number, inspect.currentframe())
        except (SystemExit, KeyboardInterrupt):
            pass  # It asks for the stop that is under way.
        except Exception:
            log.exception("the module's own signal handler failed")
