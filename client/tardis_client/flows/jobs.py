"""Doing a run's jobs. Each function's version is an event type, so a job goes only to a worker that has it."""

import asyncio
import logging
import traceback
from typing import Any

from tardis_client import Client, Event, Reject, Retry
from tardis_client.flows.context import Context, Outcome, Sleep
from tardis_client.flows.functions import Functions
from tardis_client.flows.messages import Job
from tardis_client.flows.names import Names, run_key, simple_name
from tardis_client.flows.post import Post
from tardis_client.flows.values import MAX_ITEM_RESULT, MAX_PROPS, Json, brief, decode, duration, encode, plain
from tardis_client.handlers import PROGRAM_ENDS

log = logging.getLogger("tardis_client.flows")

MOST_LOSSES = 10
PASS_ON_AFTER = 5


class Jobs:
    """A function's failure is a result like any other: the run, not the router, decides about the next try."""

    def __init__(self, names: Names, client: Client, functions: Functions, post: Post) -> None:
        self._names = names
        self._client = client
        self._functions = functions
        self._post = post
        self._slots = asyncio.Semaphore(client.concurrency)
        client.on(*(names.own("job", name) for name in functions.registered))(self._on_job)

    def suits_the_run(self, job: Job) -> bool:
        """Whether to do it in the run's own commit, which saves two events but holds up signals meanwhile."""
        if not job.alone or self._slots.locked():
            return False
        return self._functions.can_call(job.function, job.body.get("uses", ())) and self._functions.is_quick(
            job.function
        )

    async def perform(self, event: Event, function: str, job: Json) -> Json:
        """Returns the result message. What the function publishes joins the commit of `event`."""
        async with self._slots:
            try:
                context = await self._context(job)
            except KeyError as field:
                return _address(job) | {"error": f"the field {field} of the run's state is gone", "lost": True}
            try:
                value = await self._functions.call(function, context, job.get("uses", ()), job["timeout"])
            except PROGRAM_ENDS:
                raise
            except BaseException as error:
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
                return _address(job) | _failure(function, context, error)
        await self._post.send(self._client, event, context.published, job["effect"])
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
        props, own = job.get("base", {}) | props, job.get("own", {})
        context = Context(job["flow"], job["key"], job["step"], props, own, job["effect"], job["try"])
        context.item, context.index = job.get("item"), job.get("index")
        context.result, context.undoes = job.get("result"), job.get("undoes")
        if "results" in job:
            prefix, count = job["results"]
            context.results = await self._read(job, [f"{prefix}.{index}" for index in range(count)])
        return context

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


def _failure(function: str, context: Context, error: BaseException) -> Json:
    chosen = isinstance(error, Reject | Retry)
    text = str(error) if chosen and str(error) else "".join(traceback.format_exception_only(error)).strip()
    where = (function, context.flow, context.key, context.attempt, text)
    log.log(logging.INFO if chosen else logging.ERROR, "%s failed in %s:%s, on try %d: %r", *where, exc_info=not chosen)
    failure: Json = {"error": brief(text)}
    if isinstance(error, Reject):
        failure["final"] = True
    if isinstance(error, Retry) and error.after is not None:
        failure["after"] = error.after
    return failure
