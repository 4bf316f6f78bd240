"""Advancing runs: each event of a run's key goes through the interpreter, and ends in one commit."""

import time
from collections.abc import Awaitable, Callable

from tardis_client import Client, Event, Reject, Retry
from tardis_client.flows._catalog.reader import Catalog
from tardis_client.flows._interpreter.advance import advance
from tardis_client.flows._interpreter.messages import (
    REQUESTS,
    Announce,
    Job,
    RunMessage,
    SendToRun,
    Transition,
    WithdrawTimer,
    checked_request,
)
from tardis_client.flows._interpreter.state import FieldsNeeded
from tardis_client.flows._names import AppNames, business_key, simple_name
from tardis_client.flows._values import decode, encode
from tardis_client.flows._worker.emitter import digest, identity
from tardis_client.flows._worker.jobs import JobExecutor
from tardis_client.flows._worker.loops import stop_loop
from tardis_client.flows.flow import Flow

_OWN = ("timer", "result", "sweep", "forget")


class RunDriver:
    """Handles the events of an app's runs: calls the interpreter, and commits the transition that it returns.

    The public event that says a task or map was entered is also what sets it going, so it costs nothing extra.
    """

    def __init__(
        self,
        names: AppNames,
        client: Client,
        catalog: Catalog,
        jobs: JobExecutor,
        for_new_run: Callable[[str, str | None], Awaitable[tuple[Flow | None, bool]]],
    ) -> None:
        self._names = names
        self._client = client
        self._catalog = catalog
        self._jobs = jobs
        self._for_new_run = for_new_run
        self._own_prefix, self._public_prefix = names.own("run", ""), names.public("")
        # A start may be published long before the app's first worker runs.
        client.on(names.own("run", "*"), since="earliest")(self._on_message)
        client.on(names.public("*", "task", "*"), names.public("*", "map", "*"))(self._on_message)

    async def park_damaged(self) -> None:
        """A run that only waits would otherwise not learn of damage, which may have taken its timer."""
        async for state in self._client.list_states(damaged=True):
            await self._client.publish(self._own_prefix + "check", "{}", key=state.key)

    async def _on_message(self, event: Event) -> None:
        name, message = self._read(event)
        if message.kind == "start":
            stop_loop(self._names, name, message.body.get("via", []), event)
        flow = await self._flow(name, event, message)
        job = self._stage(event, await self._advance(event, name, flow, message), may_inline=event.attempt == 1)
        if job:
            # The copy keeps the function from changing the flow's document.
            result = await self._jobs.perform(event, job.function, decode(encode(job.body)))
            message = RunMessage("result", message.key, result, max(message.at, time.time()))
            self._stage(event, await self._advance(event, name, flow, message), may_inline=False)

    def _read(self, event: Event) -> tuple[str, RunMessage]:
        kind = event.type.removeprefix(self._own_prefix) if event.type.startswith(self._own_prefix) else "entered"
        name, colon, key = (event.key or "").partition(":")
        try:
            if not colon:
                raise ValueError("its key must be FLOW:KEY")
            body = decode(event.payload or "{}")
            if kind in REQUESTS:
                simple_name(name), business_key(key)
                body = checked_request(kind, body)
            elif kind not in _OWN and event.type.startswith(self._own_prefix):
                raise ValueError(f"a run takes only {', '.join(REQUESTS)}")
            elif not (isinstance(body, dict) and "run" in body):
                raise ValueError("only a run itself may publish this type")
        except (ValueError, RecursionError) as error:
            raise Reject(f"this is no message for a run: {error}") from None
        if kind == "start":
            body["run"] = digest(self._names.app, event.key, identity(event))
        # The router's clock is ahead where a test has skipped time, and the event is old where it has waited.
        at = max(event.published_at.timestamp(), body.get("due", 0), time.time())
        return name, RunMessage(kind, key, body, at)

    async def _flow(self, name: str, event: Event, message: RunMessage) -> Flow | None:
        run = decode(event.state.head or "{}")
        if "status" in run:
            flow = await self._catalog.revision(run["revision"]) if run["revision"] else None
            if run["revision"] and flow is None:
                raise Retry(f"the catalog lacks revision {run['revision']} of {name!r}; start a worker that has it")
            return flow
        if message.kind not in ("start", "signal"):
            return None
        flow, is_stopped = await self._for_new_run(name, message.body.get("revision"))
        if is_stopped and event.publisher != self._names.intake(name):  # That passes on only what came before the stop.
            message.body["stopped"] = True
        if flow is None and "ask" not in message.body and message.kind == "start":
            raise Retry(f"no worker has brought the flow {name!r} yet")
        return flow if flow and flow.name == name and not flow.is_stream else None

    async def _advance(self, event: Event, name: str, flow: Flow | None, message: RunMessage) -> Transition:
        state = event.state
        fields: dict[str, str | None] = {}
        while True:
            try:
                return advance(
                    name, flow, state.head, fields, message._replace(damaged=True) if state.damaged else message
                )
            except FieldsNeeded as needed:
                fields |= dict.fromkeys(needed.names) | await state.get(*needed.names)

    def _stage(self, event: Event, transition: Transition, *, may_inline: bool) -> Job | None:
        """Put a transition in the event's commit. Returns a job, if this handler is to do one itself."""
        if transition.head is None:
            return None
        state, inline = event.state, None
        state.head = transition.head
        state.damaged = False  # The head says so from here on.
        for name, text in transition.fields.items():
            if text is None:
                state.delete(name)
            else:
                state.set(name, text)
        if transition.labels is not None:
            state.labels = transition.labels
        if transition.keep is not None:
            state.finish(keep=transition.keep)
        for command in transition.commands:
            match command:
                case Announce(topic, body):
                    event.emit(self._public_prefix + topic, encode(body), key=event.key)
                case Job() if may_inline and self._jobs.can_run_inline(command):
                    inline = command
                case Job(function, body):
                    repeat = {"repeat": True} if event.attempt > 1 else {}  # The lost try may have done it inline.
                    event.emit(self._names.own("job", function), encode(body | repeat))
                case SendToRun(kind, body, delay, field):
                    event.emit(self._own_prefix + kind, encode(body), key=event.key, delay=delay, seq_field=field)
                case WithdrawTimer(seq):
                    event.cancel(seq)
        return inline
