"""Starting, steering and reading an app's runs. None of this needs the app's code."""

import asyncio
import hashlib
import os
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal, get_args

from tardis_client import Refused, TardisError, TimedOut
from tardis_client.client import DEFAULT_TIMEOUT
from tardis_client.errors import Duration, seconds
from tardis_client.flows import runs
from tardis_client.flows._catalog.reader import pauses
from tardis_client.flows._clients import FlowClient
from tardis_client.flows._interpreter.messages import checked_request
from tardis_client.flows._interpreter.preview import Preview
from tardis_client.flows._names import AppNames, business_key, nearest, run_key, simple_name
from tardis_client.flows._reader import RunReader
from tardis_client.flows._values import Json, decode, encode, properties
from tardis_client.flows.errors import RunRefused
from tardis_client.flows.flow import Flow
from tardis_client.flows.runs import Run
from tardis_client.protocol import check_name

Key = str | int
Kind = Literal["signal", "cancel", "retry", "skip"]
Seconds = Duration

START_WITHIN = 4.0
"""More than `delivery.reconnect_grace`, for which a dead worker keeps the event that would start a run."""


class RunControl:
    """The half of `App` that starts, steers and reads runs through the router, and so needs no worker."""

    _new_client = FlowClient

    def __init__(
        self, name: str, url: str | Sequence[str] | None, token: str | None, ca_file: str | os.PathLike[str] | None
    ) -> None:
        self.name = simple_name(name)
        self._names = AppNames(name)
        self._address: dict[str, Any] = {"url": url, "token": token, "ca_file": ca_file}
        self._flows: dict[str, Flow] = {}
        self._connect_anew()

    async def start(
        self,
        flow: str | Flow,
        props: object = None,
        *,
        key: Key | None = None,
        id: str | None = None,
        wait: bool = False,
        timeout: Seconds = DEFAULT_TIMEOUT,
    ) -> str:
        """Start a run, and return its key once the request is stored or, with `wait`, once the run has begun.

        Any request that is sent again with the same `id` counts once, and gets the first answer.
        """
        known, checked = await self._known(flow), properties(props)
        name = _new_id() if id is None else check_name("id", id)
        key = known.key_for(checked, key, _digest(name))
        body = {"props": checked, "revision": self._pinned(known)}
        await self._request("start", known, key, body, name, wait, timeout, needs_ask=wait or id is not None)
        return key

    async def signal(
        self,
        flow: str | Flow,
        key: Key,
        name: str,
        props: object = None,
        *,
        at: str | None = None,
        id: str | None = None,
        wait: bool = True,
        timeout: Seconds = DEFAULT_TIMEOUT,
    ) -> str | None:
        """Send a run a signal. Returns "delivered", "kept" or "kept_for_start", or raises `RunRefused`.

        `at` names the wait that it answers, by its step or as `preview` gave it. No other wait then takes it.
        """
        return await self._request("signal", flow, key, {"name": name, "props": props, "at": at}, id, wait, timeout)

    async def cancel(
        self,
        flow: str | Flow,
        key: Key,
        reason: str | None = None,
        *,
        at: str | None = None,
        id: str | None = None,
        wait: bool = True,
        timeout: Seconds = DEFAULT_TIMEOUT,
    ) -> str | None:
        """Cancel a run. Returns once the run has taken the request; undoing comes after that."""
        return await self._request("cancel", flow, key, {"reason": reason, "at": at}, id, wait, timeout)

    async def retry(
        self,
        flow: str | Flow,
        key: Key,
        *,
        skip: bool = False,
        at: str | None = None,
        id: str | None = None,
        wait: bool = True,
        timeout: Seconds = DEFAULT_TIMEOUT,
    ) -> str | None:
        """Have a parked run try again. With `skip`, it goes on without what it is parked at."""
        return await self._request("retry", flow, key, {"skip": skip, "at": at}, id, wait, timeout)

    async def preview(
        self, flow: str | Flow, key: Key, kind: Kind, signal: str | None = None, *, at: str | None = None
    ) -> Preview:
        """Say what a signal, cancel, retry or skip would do to the run now. It changes nothing, and needs no worker."""
        if kind not in get_args(Kind):
            raise ValueError(f"a request is one of {', '.join(get_args(Kind))}, not {kind!r}")
        return await self._reader.preview(_name(flow), business_key(key), kind, {"name": signal, "at": at})

    async def get(self, flow: str | Flow, key: Key) -> Run | None:
        return (await self._reader.read(_name(flow), key))[0]

    async def result(self, flow: str | Flow, key: Key, *, timeout: Seconds | None = None) -> Run:
        """The run, once it has ended or is parked. This polls; to follow many runs, subscribe to `flow.*`."""
        async for _ in _polls(timeout):
            state = await self._client.get_state(_key(flow, key), of=self._names.own("runs"))
            run = runs.from_state(state, whole=False)
            if run and run.status not in ("running", "waiting"):
                return await self.get(flow, key) or run
            if run is None and timeout is None:
                await self._await_start(flow, key)
        raise TimedOut(f"{_key(flow, key)} {f'is still {run.status}' if run else 'has not started'}", "timeout")

    async def list(self, flow: str | Flow | None = None, status: str | None = None) -> AsyncIterator[Run]:
        """List runs in order of key, without their `props` and `history`."""
        if status is not None and status not in runs.STATUSES:
            raise ValueError(f"a run's status is one of {', '.join(runs.STATUSES)}, not {status!r}")
        labels = [[f"flow={_name(flow)}" if status is None else f"status={_name(flow)}/{status}"]] if flow else [[]]
        if status and not flow:
            in_use = sorted(await self.counts())
            labels = [[label] for label in in_use if label.startswith("status=") and label.endswith(f"/{status}")]
        for wanted in labels:
            async for state in self._client.list_states(of=self._names.own("runs"), labels=wanted):
                if run := runs.from_state(state, whole=False):
                    yield run

    async def export(self, flow: str | Flow | None = None, status: str | None = None) -> AsyncIterator[Json]:
        async for listed in self.list(flow, status):
            if run := await self.get(listed.flow, listed.key):
                yield run.as_dict()

    async def counts(self) -> dict[str, int]:
        return await self._client.count_states(of=self._names.own("runs"))

    async def flows(self) -> dict[str, Json]:
        return await self._reader.catalog.flows()

    async def revision(self, revision: str) -> Flow | None:
        return await self._reader.catalog.revision(revision)

    async def _disconnect(self, grace: float) -> None:
        client = self._client
        self._connect_anew()
        await client.close(grace)

    def _connect_anew(self) -> None:
        self._client = self._new_client(self._names.own(), is_worker=False, **self._address)
        self._reader = RunReader(self._names, self._client)

    def _pinned(self, flow: Flow) -> str | None:
        """The revision that a new run must have. With None, the worker that takes the start chooses."""
        return None

    async def _await_start(self, flow: str | Flow, key: Key) -> None:
        """Wait for a run to begin, or raise `RunRefused` if no start is on its way.

        A check takes the same path as an `on` event and then a start, so it is answered after any that came before.
        That holds only roughly where several workers take them, which is why there are two, with a pause.
        """
        state_key = _key(flow, key)
        for _ in range(2):
            if await self._begins(state_key, START_WITHIN, []):
                return
            await self._known(flow)
            ask = secrets.token_hex(8)
            try:
                await self._client.publish(self._names.own("check"), {"ask": ask}, key=state_key)
            except Refused as refusal:
                if refusal.code != "forbidden":  # A token that may only read has just the pauses to go by.
                    raise
            else:
                if await self._begins(state_key, None, [f"answer.{ask}"]):
                    return
        way_out = "to wait for one that starts later, give a timeout"
        raise RunRefused(f"{state_key} has not started, or is no longer kept; {way_out}", "no_run")

    async def _begins(self, state_key: str, timeout: float | None, answers: Sequence[str]) -> bool:
        """Whether the run is there before the timeout, and no later than any of these fields."""
        async for _ in _polls(timeout):
            state = await self._client.get_state(state_key, of=self._names.own("runs"), fields=answers)
            if runs.from_state(state, whole=False):
                return True
            if state and state.fields:
                break
        return False

    async def _known(self, flow: str | Flow) -> Flow:
        return flow if isinstance(flow, Flow) else self._flows.get(flow) or await self._current(flow)

    async def _current(self, name: str) -> Flow:
        flows = await self.flows()
        if name in flows and (flow := await self.revision(flows[name]["revision"])):
            return flow
        hint = nearest(name, [*flows, *self._flows]) or "; start a worker that has it"
        raise RunRefused(f"the app {self.name!r} has no flow {name!r}{hint}", "unknown_flow")

    async def _request(
        self,
        kind: str,
        flow: str | Flow,
        key: Key,
        body: Json,
        request_id: str | None,
        wait: bool,
        timeout: Seconds,
        *,
        needs_ask: bool = True,
    ) -> str | None:
        """An error that leaves the outcome unknown has the request's id, with which it can safely be sent again."""
        request_id = _new_id() if request_id is None else check_name("id", request_id)
        ask, state_key = _digest(kind, body.get("name"), body.get("skip"), request_id), _key(flow, key)
        payload, began = encode(checked_request(kind, body | {"ask": ask if needs_ask else None})), time.monotonic()
        try:
            await self._client.publish(self._names.own("run", kind), payload, key=state_key, timeout=timeout)
        except TardisError as error:
            raise type(error)(str(error), error.code, request_id, error.maybe_stored) from None
        if not wait:
            return None
        async for _ in _polls(seconds(timeout) - (time.monotonic() - began)):
            try:
                state = await self._client.get_state(state_key, of=self._names.own("runs"), fields=[f"answer.{ask}"])
            except TardisError as error:
                unread = f"the {kind} is stored, but its answer cannot be read: {error}"
                raise type(error)(unread, error.code, request_id, maybe_stored=True) from None
            if state and state.fields:
                answer = decode(state.fields[f"answer.{ask}"])
                if not answer["ok"]:
                    raise RunRefused(answer["message"], answer["code"])
                return str(answer["code"])
        late = f"no worker of {self.name!r} answered in {seconds(timeout):g} s; the {kind} is stored, and waits for one"
        raise TimedOut(late, "timeout", request_id, maybe_stored=True)


def _new_id() -> str:
    return secrets.token_hex(8)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()


def _name(flow: str | Flow) -> str:
    return simple_name(flow.name if isinstance(flow, Flow) else flow)


def _key(flow: str | Flow, key: Key) -> str:
    return run_key(_name(flow), key)


async def _polls(timeout: Seconds | None) -> AsyncIterator[None]:
    """Yield at growing intervals, until the timeout."""
    deadline = float("inf") if timeout is None else time.monotonic() + seconds(timeout)
    for pause in pauses():
        yield
        if time.monotonic() >= deadline:
            return
        await asyncio.sleep(pause)
