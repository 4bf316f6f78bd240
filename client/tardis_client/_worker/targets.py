"""What a worker can run, and finding it in the user's module."""

import asyncio
import inspect
from collections.abc import Sequence
from types import ModuleType
from typing import Protocol

import tardis_client  # Its clients are looked up late: the module may set things up before aiohttp is imported.
from tardis_client._program import user_module
from tardis_client._program.text import fail
from tardis_client._worker.deadline import grace_of


class Runnable(Protocol):
    """What a worker can run, such as a client or an app of flows."""

    async def run(self) -> object: ...

    async def close(self) -> object: ...


class Together:
    """Several targets as one, which ends when any of them does."""

    def __init__(self, apps: Sequence[Runnable]) -> None:
        self.grace = max(map(grace_of, apps))
        self._apps = apps

    async def run(self) -> None:
        tasks = [asyncio.create_task(app.run()) for app in self._apps]
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()

    async def close(self) -> None:
        await asyncio.gather(*(app.close() for app in self._apps))


def split_target(target: str) -> tuple[str, str]:
    """The names of the module and of the variable."""
    module_name, _, name = target.partition(":")
    if not all(part.isidentifier() for part in (*module_name.replace("-", "_").split("."), name)):
        fail(f"{target!r} is not MODULE:CLIENT; for `client` in app/jobs.py, use app.jobs:client")
    return module_name, name


def load_target(module_name: str, name: str) -> Runnable:
    user_module.make_main(module_name)
    module = user_module.import_module(module_name)
    found = getattr(module, name, None)
    if (app := _runnable(found)) is None:
        fail(_explain(module, module_name, name))
    return app


def _explain(module: ModuleType, module_name: str, name: str) -> str:
    found = getattr(module, name, None)
    problem = "does not exist"
    if hasattr(module, name):
        kind = "class" if isinstance(found, type) else type(found).__name__
        problem = f"is a {kind}, not a Client, a SyncClient or an object with async run() and close()"
    known = [f"{module_name}:{other}" for other, value in vars(module).items() if _runnable(value) is not None]
    way_out = f"try {' or '.join(known)}" if known else f"{module!r} has no tardis_client.Client"
    return f"{module_name}:{name} {problem}; {way_out}"


def _runnable(value: object) -> Runnable | None:
    """The value as a target, if it can be one."""
    if isinstance(value, tardis_client.SyncClient):
        return value.async_client
    # Looked up on the type: a class itself will not do, and a lazy proxy such as Flask's `request` stays asleep.
    fits = all(inspect.iscoroutinefunction(getattr(type(value), name, None)) for name in ("run", "close"))
    return value if fits else None  # type: ignore[return-value]
