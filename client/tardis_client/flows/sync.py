"""Starting, steering and reading runs from code without asyncio, such as a web view."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Self

from tardis_client._process import background
from tardis_client.client import DEFAULT_TIMEOUT
from tardis_client.errors import Duration
from tardis_client.flows._clients import BackgroundFlowClient
from tardis_client.flows._control import Key, Kind, RunControl
from tardis_client.flows._interpreter.preview import Preview
from tardis_client.flows._values import Json, properties
from tardis_client.flows.runs import Run


class _BackgroundControl(RunControl):
    _new_client = BackgroundFlowClient

    async def close(self) -> None:
        await self._disconnect(DEFAULT_TIMEOUT)


class SyncApp:
    """The calls of `App` that concern runs, with blocking methods. It is no worker, and needs none of the app's code.

    Any thread may use it, and so may the child of a fork. It connects when first used.
    """

    def __init__(
        self,
        name: str,
        *,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        self._control = _BackgroundControl(name, url, token, ca_file)
        self.name = name

    def start(
        self,
        flow: str,
        props: object = None,
        *,
        key: Key | None = None,
        id: str | None = None,
        wait: bool = False,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> str:
        """Start a run, and return its key once the request is stored or, with `wait`, once the run has begun.

        Any request that is sent again with the same `id` counts once, and gets the first answer.
        """
        # The properties are read on the caller's thread, since a model's validators may use its database.
        return background.wait(self._control.start(flow, properties(props), key=key, id=id, wait=wait, timeout=timeout))

    def signal(
        self,
        flow: str,
        key: Key,
        name: str,
        props: object = None,
        *,
        at: str | None = None,
        id: str | None = None,
        wait: bool = True,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> str | None:
        """Send a run a signal. Returns "delivered", "kept" or "kept_for_start", or raises `RunRefused`.

        `at` names the wait that it answers, by its step or as `preview` gave it. No other wait then takes it.
        """
        sending = self._control.signal(flow, key, name, properties(props), at=at, id=id, wait=wait, timeout=timeout)
        return background.wait(sending)

    def cancel(
        self,
        flow: str,
        key: Key,
        reason: str | None = None,
        *,
        at: str | None = None,
        id: str | None = None,
        wait: bool = True,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> str | None:
        """Cancel a run. Returns once the run has taken the request; undoing comes after that."""
        return background.wait(self._control.cancel(flow, key, reason, at=at, id=id, wait=wait, timeout=timeout))

    def retry(
        self,
        flow: str,
        key: Key,
        *,
        skip: bool = False,
        at: str | None = None,
        id: str | None = None,
        wait: bool = True,
        timeout: Duration = DEFAULT_TIMEOUT,
    ) -> str | None:
        """Have a parked run try again. With `skip`, it goes on without what it is parked at."""
        return background.wait(self._control.retry(flow, key, skip=skip, at=at, id=id, wait=wait, timeout=timeout))

    def preview(self, flow: str, key: Key, kind: Kind, signal: str | None = None, *, at: str | None = None) -> Preview:
        """Say what a signal, cancel, retry or skip would do to the run now. It changes nothing, and needs no worker."""
        return background.wait(self._control.preview(flow, key, kind, signal, at=at))

    def get(self, flow: str, key: Key) -> Run | None:
        """The run, or None if the key has none."""
        return background.wait(self._control.get(flow, key))

    def result(self, flow: str, key: Key, *, timeout: Duration | None = None) -> Run:
        """The run, once it has ended or is parked."""
        return background.wait(self._control.result(flow, key, timeout=timeout))

    def list(self, flow: str | None = None, status: str | None = None) -> Iterator[Run]:
        """Iterate over runs in order of key, without their `props` and `history`."""
        found = self._control.list(flow, status)
        while run := background.wait(_next(found)):
            yield run

    def counts(self) -> dict[str, int]:
        """How many runs have each label."""
        return background.wait(self._control.counts())

    def flows(self) -> dict[str, Json]:
        """The app's flows, each with its current revision."""
        return background.wait(self._control.flows())

    def close(self) -> None:
        """Disconnect. A later call connects again."""
        background.wait(self._control.close())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


async def _next(runs: AsyncIterator[Run]) -> Run | None:
    return await anext(runs, None)
