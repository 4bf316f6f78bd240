"""Reading the state that the router keeps for each key."""

import asyncio
import heapq
from collections import Counter, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Literal

from tardis_client.errors import Refused, TardisError, TimedOut
from tardis_client.protocol import MAX_BATCH, Frame, check_client_id, check_name, commits

if TYPE_CHECKING:  # It would bring aiohttp into the router.
    from tardis_client._connection.channel import Request

Ask = Callable[[Frame], Awaitable[Frame]]
Fields = Iterable[str] | Literal["all"]

READ_WITHIN = 15.0


@dataclass(frozen=True, slots=True)
class KeyState:
    """The state that the router keeps for one key of a client id, as it was when read.

    `head` is the small text that comes with each delivery, and `labels` are what `list_states` selects by. `damaged` is
    True if damage to the journal may have taken part of the state.
    """

    key: str
    head: str | None
    labels: list[str]
    updated_at: datetime
    expires_at: datetime | None
    damaged: bool
    fields: dict[str, str]
    """Those that were asked for, and exist."""


@asynccontextmanager
async def reading(trouble: Callable[[], str | None]) -> AsyncIterator[None]:
    """Raise `TimedOut` if the read in the block takes too long."""
    try:
        async with asyncio.timeout(READ_WITHIN):
            yield
    except TimeoutError:
        cause = trouble() or "the router did not answer"
        raise TimedOut(f"gave up reading after {READ_WITHIN:g} s: {cause}", "timeout") from None


class StateReader:
    """Sends reads of state to one router. A read changes nothing, so one that lost its reply is sent again."""

    def __init__(self, work: asyncio.Event, trouble: Callable[[], str | None]) -> None:
        self.loop = asyncio.get_running_loop()
        self._work = work
        self._trouble = trouble
        self._open: dict[asyncio.Future[Frame], Frame] = {}
        self._queue: deque[asyncio.Future[Frame]] = deque()
        self._failure: TardisError | None = None

    async def ask(self, request: Frame) -> Frame:
        if self._failure:
            raise type(self._failure)(str(self._failure), self._failure.code)
        answer: asyncio.Future[Frame] = self.loop.create_future()
        self._open[answer] = request
        self._queue.append(answer)
        self._work.set()
        try:
            async with reading(self._trouble):
                reply = await answer
        finally:
            del self._open[answer]
        if error := reply.get("error"):
            raise Refused(error["message"], error["code"])
        return reply

    async def fields(self, event: Frame, names: list[str]) -> Frame:
        """Read fields of a leased event's state, for its handler."""
        return await _read(self.ask, {"op": "state", "key": event["key"], "lease": event["lease"]}, names) or {}

    def fail_all(self, error: TardisError) -> None:
        self._failure = error
        for answer in self._open:
            if not answer.done():
                answer.set_exception(type(error)(str(error), error.code))

    def connected(self, welcome: Frame) -> None:
        pass

    def disconnected(self) -> None:
        self._queue = deque(self._open)

    def next_request(self) -> "Request | None":
        while self._queue and self._queue[0].done():
            self._queue.popleft()
        if not self._queue:
            return None
        answer = self._queue.popleft()

        def answered(reply: Frame) -> None:
            # A router that is stopping leaves it to the next connection.
            if not answer.done() and reply.get("error", {}).get("code") != "unavailable":
                answer.set_result(reply)

        return dict(self._open[answer]), answered


async def get_state(ask: Ask, key: str, of: str, fields: Fields) -> KeyState | None:
    if isinstance(fields, str) and fields != "all":
        raise ValueError(f'fields must be a list of names or "all", not {fields!r}')
    names = None if fields == "all" else [check_name("field name", name) for name in fields]
    found = await _read(ask, {"op": "state", "of": check_client_id(of), "key": check_name("key", key)}, names)
    return None if found is None else _state(found)


async def list_states(routers: Sequence[Ask], of: str, labels: Iterable[str], damaged: bool) -> AsyncIterator[KeyState]:
    """Merge the routers' listings, each of which is in the order of its keys."""
    request: Frame = {"op": "states", "of": check_client_id(of), "damaged": damaged}
    request["label"] = labels if isinstance(labels, str) else list(labels)
    commits.check_labels(request["label"])
    listings = [_listing(ask, dict(request)) for ask in routers]
    heads: list[tuple[str, int, KeyState]] = []

    async def advance(position: int) -> None:
        if state := await anext(listings[position], None):
            heapq.heappush(heads, (state.key, position, state))

    for position in range(len(listings)):
        await advance(position)
    while heads:
        _, position, state = heapq.heappop(heads)
        yield state
        await advance(position)


async def count_states(routers: Sequence[Ask], of: str) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for ask in routers:
        counts.update((await ask({"op": "labels", "of": check_client_id(of)}))["labels"])
    return dict(counts)


async def _listing(ask: Ask, request: Frame) -> AsyncIterator[KeyState]:
    while True:
        page = await ask(request)
        for found in page["states"]:
            yield _state(found)
        if page["next"] is None:
            return
        request["cursor"] = page["next"]


async def _read(ask: Ask, request: Frame, names: list[str] | None) -> Frame | None:
    """The state as its last page shows it, with the fields of all pages."""
    fields: dict[str, str] = {}
    found: Frame = {}
    for start in range(0, len(names or ()) or 1, MAX_BATCH):
        page = request | ({"all": True} if names is None else {"field": names[start : start + MAX_BATCH]})
        while True:
            if (found := (await ask(page))["state"]) is None:
                return None
            fields |= found["fields"]
            if found["next"] is None:
                break
            page["cursor"] = found["next"]
    return found | {"fields": fields}


def _state(found: Frame) -> KeyState:
    return KeyState(
        found["key"],
        found["head"],
        found["labels"],
        datetime.fromisoformat(found["updated_at"]),
        found["expires_at"] and datetime.fromisoformat(found["expires_at"]),
        found["damaged"],
        found.get("fields", {}),
    )
