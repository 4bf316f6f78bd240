"""The app: where a program registers its functions, resources and flows, and runs them."""

import asyncio
import contextvars
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self, TypeVar

from tardis_client import ClientClosed, TimedOut
from tardis_client._consume.handlers import IN_HANDLER
from tardis_client._consume.parameters import check_takes
from tardis_client.client import DEFAULT_TIMEOUT
from tardis_client.errors import Duration, seconds
from tardis_client.flows import _builtin
from tardis_client.flows._catalog.parts import lacking
from tardis_client.flows._catalog.reader import MAX_FLOWS
from tardis_client.flows._clients import FlowClient
from tardis_client.flows._control import RunControl
from tardis_client.flows._names import function_name, simple_name
from tardis_client.flows._worker.emitter import Emitter
from tardis_client.flows._worker.functions import Function, WorkerFunctions
from tardis_client.flows._worker.resources import Opener, Resources
from tardis_client.flows._worker.worker import AppWorker
from tardis_client.flows.errors import FlowError
from tardis_client.flows.flow import Flow
from tardis_client.protocol import MAX_CREDIT

Decorated = TypeVar("Decorated", bound=Callable[..., Any])


class App(RunControl):
    """A named set of flows, with the functions and resources that their steps use.

    Every process that runs an app of one name is a worker of it, and any of them takes any step that it has.
    """

    def __init__(
        self,
        name: str,
        *,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
        concurrency: int = 64,
        grace: Duration = 25.0,
    ) -> None:
        super().__init__(name, url, token, ca_file)
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CREDIT:
            raise ValueError(f"concurrency must be a whole number from 1 to {MAX_CREDIT}, not {concurrency!r}")
        self.concurrency = concurrency
        self.grace = seconds(grace)
        self._functions = {name: Function(call) for name, call in _builtin.FUNCTIONS.items()}
        self._resources: dict[str, Opener] = {}
        self._worker: AppWorker | None = None
        self._closing: asyncio.Task[None] | None = None

    def step(self, name: str, *, undo: str | None = None, uses: Sequence[str] = ()) -> Callable[[Decorated], Decorated]:
        """Register a function of one argument, a `Context`. A plain `def` runs on a thread."""
        if callable(name):
            raise TypeError('name the function and its version, as in @app.step("charge@1")')
        function_name(name)
        undo = None if undo is None else function_name(undo)
        used = tuple(map(simple_name, [uses] if isinstance(uses, str) else uses))

        def register(call: Decorated) -> Decorated:
            check_takes(call, f"the function {name!r}", "its context")
            self._register(self._functions, "function", name, Function(call, undo, used))
            return call

        return register

    def resource(self, name: str) -> Callable[[Decorated], Decorated]:
        """Register a function that returns a resource, or a generator or context manager that opens and closes it."""
        simple_name(name)

        def register(opener: Decorated) -> Decorated:
            check_takes(opener, f"the function of the resource {name!r}")
            self._register(self._resources, "resource", name, opener)
            return opener

        return register

    def add(self, flow: Flow | str | os.PathLike[str]) -> Flow:
        """Register a flow, given as a `Flow` or as the path of its TOML or JSON file."""
        flow = flow if isinstance(flow, Flow) else Flow.load(flow)
        if len(self._flows) == MAX_FLOWS:
            raise FlowError(flow.source, [f"an app can have {MAX_FLOWS} flows; put this one in another"])
        self._register(self._flows, "flow", flow.document["name"], flow)
        return flow

    def check(self) -> None:
        """Raise `FlowError` if a function or a resource is named but not registered. `run` does this first."""
        if problems := list(self._problems()):
            raise FlowError("", problems)

    async def run(self) -> None:
        """Work until cancelled or closed. Either way, running functions get their `grace`."""
        worker = self._open()
        try:
            await asyncio.shield(worker.task)
        except asyncio.CancelledError:
            await self.close()
            raise

    async def ready(self, timeout: Duration = DEFAULT_TIMEOUT) -> None:
        """Wait until this worker's flows and subscriptions are stored in the router."""
        await asyncio.sleep(0)  # A task that was just made to call `run` gets to do so first.
        if (worker := self._worker) is None:
            raise ClientClosed("the app is not running; use `async with` or `run`", "closed")
        stored = asyncio.ensure_future(worker.stored.wait())
        try:
            either: list[asyncio.Future[Any]] = [stored, worker.task]
            await asyncio.wait(either, timeout=seconds(timeout), return_when=asyncio.FIRST_COMPLETED)
        finally:
            stored.cancel()
        if worker.task.done():
            raise worker.task.exception() or ClientClosed("the app was closed first", "closed")
        if not worker.stored.is_set():
            raise TimedOut(f"the router has not taken the app's flows in {seconds(timeout):g} s", "timeout")

    async def close(self, grace: Duration | None = None) -> None:
        """Finish running functions, leave the rest to other workers, and close the resources."""
        await asyncio.sleep(0)
        allowed = self.grace if grace is None else seconds(grace)
        if (worker := self._worker) and not worker.task.done():
            if IN_HANDLER.get():  # A step that waited for its own app here would be waiting for itself.
                self._closing = asyncio.create_task(self.close(grace), context=contextvars.Context())
                return
            await worker.close(allowed)
            await asyncio.wait([worker.task])
        await self._disconnect(allowed)

    async def __aenter__(self) -> Self:
        self._open()
        await asyncio.sleep(0)  # The worker's task starts its clients.
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _open(self) -> AppWorker:
        if (worker := self._running()) is None:
            self.check()
            functions = WorkerFunctions(self._functions, Resources(self._resources))
            worker = self._worker = AppWorker(
                self._names, self._connect, self._flows, functions, Emitter(self._address["url"])
            )
        return worker

    def _running(self) -> AppWorker | None:
        worker = self._worker
        return None if worker is None or worker.task.done() or worker.task.get_loop().is_closed() else worker

    def _connect(self, client_id: str) -> FlowClient:
        return FlowClient(client_id, is_worker=True, **self._address, concurrency=self.concurrency, grace=self.grace)

    def _pinned(self, flow: Flow) -> str | None:
        worker = self._running()
        return flow.revision if worker and worker.stored.is_set() and self._flows.get(flow.name) is flow else None

    def _register(self, table: dict[str, Any], kind: str, name: str, value: object) -> None:
        if name in table:
            raise ValueError(f"the app {self.name!r} has a {kind} {name!r} already")
        if self._running():
            raise RuntimeError(f"the app {self.name!r} is running; register the {kind} {name!r} before that")
        table[name] = value

    def _problems(self) -> Iterator[str]:
        wants = [(f"function {name!r}", {"undo": one.undo, "uses": one.uses}) for name, one in self._functions.items()]
        for flow in self._flows.values():
            wants += [(f"{flow.source}: step {name!r}", step) for name, step in flow.steps.items()]
        for where, step in wants:
            yield from (f"{where}: the app has no {each}" for each in lacking(step, self._functions, self._resources))
