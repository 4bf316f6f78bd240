"""Doing a run's jobs. Each function's version is an event type, so a job goes only to a worker that has it."""

import asyncio
import logging
from typing import Any

from tardis_client import Client, Event
from tardis_client._consume.exits import ends_program
from tardis_client._consume.failures import Failure, free_frames, is_cancelling
from tardis_client.flows._interpreter.messages import Job
from tardis_client.flows._names import AppNames, run_key, simple_name
from tardis_client.flows._values import (
    MAX_ERROR,
    MAX_ITEM_RESULT,
    MAX_PROPS,
    Json,
    brief,
    decode,
    duration,
    encode,
    plain,
)
from tardis_client.flows._worker.emitter import Emitter
from tardis_client.flows._worker.functions import WorkerFunctions
from tardis_client.flows._worker.loops import with_via
from tardis_client.flows.context import Context, Outcome, Sleep

log = logging.getLogger("tardis_client.flows")

MOST_LOSSES = 10
PASS_ON_AFTER = 5


class JobExecutor:
    """Calls the function that a job names, and turns its return or failure into a result message.

    A function's failure is a result like any other: the run, not the router, decides about the next try.
    """

    def __init__(self, names: AppNames, client: Client, functions: WorkerFunctions, emitter: Emitter) -> None:
        self._names = names
        self._client = client
        self._functions = functions
        self._emitter = emitter
        self._slots = asyncio.Semaphore(client.concurrency)
        client.on(*(names.own("job", name) for name in functions.registered))(self._on_job)

    def can_run_inline(self, job: Job) -> bool:
        """Whether to do it in the run's own commit, which saves two events but holds up signals meanwhile."""
        if not job.alone or self._slots.locked():
            return False
        return self._functions.can_call(job.function, job.body.get("uses", ())) and self._functions.is_quick(
            job.function
        )

    async def perform(self, event: Event, function: str, job: Json) -> Json:
        """Do a job and return the result message. What the function publishes joins the commit of `event`."""
        async with self._slots:
            try:
                context = await self._context(job)
                context.is_repeat = job.get("repeat", False) or event.attempt > 1
            except KeyError as field:
                return _address(job) | {"error": f"the field {field} of the run's state is gone", "lost": True}
            try:
                value = await self._functions.call(function, context, job.get("uses", ()), job["timeout"])
            except BaseException as error:
                if ends_program(error) or is_cancelling():
                    raise
                result = _address(job) | _failure(function, context, Failure(error))
                free_frames(error)
                return result
        via = [*job["via"], self._names.public(job["flow"], "task", job["step"])] if "via" in job else []
        await self._emitter.send(self._client, event, with_via(context.published, via), job["effect"])
        if context.undoes:
            return _address(job)
        undo = self._functions.registered[function].undo
        return _address(job) | _success(value, "index" in job) | ({"undo": undo} if undo else {})

    async def _on_job(self, event: Event) -> None:
        function, job = event.type.removeprefix(self._names.own("job", "")), decode(event.payload)
        if not self._functions.can_call(function, job.get("uses", ())):
            log.warning("step %r uses %r, which this worker lacks; it waits for another", job["step"], job["uses"])
            event.emit(event.type, event.payload, delay=PASS_ON_AFTER)
            return
        if event.attempt > MOST_LOSSES:
            cause = f"{function} was handed out {MOST_LOSSES} times and never came back"
            result = _address(job) | {"error": f"{cause}; it may crash workers, or outlast handler_limit", "lost": True}
        else:
            result = await self.perform(event, function, job)
        event.emit(self._names.own("run", "result"), encode(result), key=run_key(job["flow"], job["key"]))

    async def _context(self, job: Json) -> Context:
        props = job["props"] if "props" in job else (await self._read(job, [job["props_field"]]))[0]
        results = None
        if "results" in job:
            prefix, count = job["results"]
            results = await self._read(job, [f"{prefix}.{index}" for index in range(count)])
        return Context(
            flow=job["flow"],
            key=job["key"],
            step=job["step"],
            run_props=job.get("base", {}) | props,
            settings=job.get("own", {}),
            effect_id=job["effect"],
            attempt=job["try"],
            item=job.get("item"),
            index=job.get("index"),
            results=results,
            result=job.get("result"),
            undoes=job.get("undoes"),
        )

    async def _read(self, job: Json, names: list[str]) -> list[Any]:
        key = run_key(job["flow"], job["key"])
        state = await self._client.get_state(key, of=self._names.own("runs"), fields=names)
        fields = state.fields if state else {}
        return [decode(fields[name]) for name in names]


def _address(job: Json) -> Json:
    return {name: job[name] for name in ("run", "node", "step", "try")}


def _success(value: object, is_item: bool) -> Json:
    try:
        if isinstance(value, Sleep | Outcome) and is_item:
            raise ValueError(f"a map's item cannot return {type(value).__name__}")
        if isinstance(value, Sleep):
            return {"sleep": duration(value.seconds), "until": plain("until", float(value.until))}
        if isinstance(value, Outcome):
            return {"outcome": simple_name(value.name), "value": plain("the result", value.props)}
        return {"value": plain("the result", value, MAX_ITEM_RESULT if is_item else MAX_PROPS)}
    except (TypeError, ValueError) as error:
        return {"fault": brief(str(error))}
    except Exception as error:  # From the value's own code, such as a model's serializer.
        return {"fault": brief(f"the result cannot be read: {Failure(error).summary()}")}


def _failure(function: str, context: Context, failure: Failure) -> Json:
    """Log the failure, and give the members of the result message that tell of it."""
    what, where = "%s failed in %s:%s, on try %d", (function, context.flow, context.key, context.attempt)
    if chosen := failure.is_reject or failure.is_retry:
        log.info(f"{what}: %s", *where, failure.summary())
    else:
        failure.log(log, what, *where)
    result: Json = {"error": brief((chosen and failure.message.strip()) or failure.summary(MAX_ERROR))}
    if context.in_doubt:
        result["doubt"] = True
    if failure.is_reject:
        result["final"] = True
    if failure.delay is not None:
        result["after"] = failure.delay
    return result
