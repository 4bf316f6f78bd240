"""Storing batches of lines in order, each once, whatever breaks in between."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from tardis.cli.api.remote import RemoteRouter
from tardis.cli.commands.publish.bookmark import Bookmark, UnansweredBatch
from tardis.cli.commands.publish.documents import BadLine
from tardis.cli.commands.publish.event_lines import EventLine
from tardis.cli.output.text import say
from tardis.words import some
from tardis_client import Refused, TardisError
from tardis_client.protocol import Shard, shard_of

PAUSE = 1.0
"""Before the router is asked about an unanswered batch, which may still be on its way."""
_UNANSWERED = ("unreachable", "unavailable", "outcome_unknown", "internal")


async def with_retries(attempt: Callable[[], Awaitable[Any]], timeout: float, *also: str) -> Any:
    """Repeat a request for up to `timeout` seconds while it goes unanswered, or fails with a code in `also`."""
    deadline = None
    while True:
        try:
            return await attempt()
        except TardisError as error:
            if error.code not in (*_UNANSWERED, *also) or (deadline and time.monotonic() > deadline):
                raise
            if deadline is None:
                deadline = time.monotonic() + timeout
                say(f"Trying again for {timeout:g} s (--timeout): {error}")
        await asyncio.sleep(PAUSE)


class BatchPublisher:
    """Publishes batches to one router, one at a time, and writes the bookmark before and after each.

    Of a batch's lines without an id, only the first is given one. That is enough to find the batch again, for as long
    as history lasts. An id for each would use up `limits.remembered_ids`, which all publishers share.
    """

    def __init__(
        self, router: RemoteRouter, shard: Shard | None, bookmark: Bookmark, publisher: str | None, timeout: float
    ) -> None:
        self.published = self.duplicates = self.without_subscriber = 0
        self._router = router
        self._shard = shard or Shard(0, 1)
        self._bookmark = bookmark
        self._publisher = publisher
        self._timeout = timeout
        self._last_seq = 0

    async def resume(self) -> None:
        """Find out what became of the batch that the last run left unanswered."""
        if unanswered := self._bookmark.unanswered:
            unsure = unanswered.end.events - self._bookmark.done.events
            await asyncio.sleep(PAUSE)
            if not await with_retries(self._resolve_unanswered, self._timeout):
                say(f"The last run ended while sending {some(unsure, 'event')}. They are sent again.")

    async def store(self, lines: list[EventLine]) -> None:
        """Publish a batch. If it is refused, halve it until the bad line stands alone, so all before it are stored."""
        try:
            await with_retries(
                lambda: self._send(lines), self._timeout, *(["limit_reached"] if len(lines) == 1 else [])
            )
        except Refused as refusal:
            if self._bookmark.unanswered:
                raise
            if len(lines) == 1:
                raise BadLine(lines[0].number, str(refusal)) from None
            await self.store(lines[: len(lines) // 2])
            await self.store(lines[len(lines) // 2 :])

    async def _send(self, lines: list[EventLine]) -> None:
        bookmark = self._bookmark
        if bookmark.unanswered and await self._resolve_unanswered():
            self.published += len(lines)
            return
        events = [line.event | {"publisher": self._publisher or line.event.get("publisher", "cli")} for line in lines]
        bare = next((index for index, event in enumerate(events) if "id" not in event), None)
        if bare is not None:
            events[bare]["id"] = self._own_id(
                f"{bookmark.id_prefix}-{lines[bare].position.events}-{lines[-1].position.digest[:8]}"
            )
        identifying = [bare] if bare is not None else [0, -1] if self._last_seq else []
        bookmark.save(
            bookmark.done,
            UnansweredBatch(lines[-1].position, [events[index]["id"] for index in identifying], self._last_seq),
        )
        try:
            answer = await self._router.post("events", body=events if len(events) > 1 else events[0])
        except Refused as refusal:
            if refusal.code not in _UNANSWERED:
                bookmark.save(bookmark.done)
            raise
        bookmark.save(lines[-1].position)
        receipts = answer if len(events) > 1 else [answer]
        if bare is not None and receipts[bare]["duplicate"] and len(lines) > 1:
            say(f"Lines {lines[0].number:,} to {lines[-1].number:,} had arrived after all: those without an id repeat.")
        for receipt in receipts:
            self.duplicates += receipt["duplicate"]
            self.published += not receipt["duplicate"]
            self._last_seq = self._last_seq if receipt["duplicate"] else receipt["seq"]
            self.without_subscriber += not (receipt["duplicate"] or receipt["subscribers"])

    def _own_id(self, stem: str) -> str:
        """An id that this shard takes."""
        ids = (f"{stem}-{number}" if number else stem for number in count())
        return next(made for made in ids if shard_of(made, self._shard.shards) == self._shard.shard)

    async def _resolve_unanswered(self) -> bool:
        """Ask the router whether it stored the unanswered batch, and put the answer in the bookmark too."""
        unanswered = self._bookmark.unanswered
        assert unanswered
        try:
            found = [await self._router.get("events", name, query=[("preview", "0")]) for name in unanswered.ids]
        except Refused as refusal:
            if refusal.code != "not_found":
                raise
            found = []
        # Events of one request have the very same time.
        stored = len({event["published_at"] for event in found}) == 1 and found[0]["seq"] > unanswered.after
        self._bookmark.save(unanswered.end if stored else self._bookmark.done)
        return stored
