"""Putting a story together from the routers that each have a part of it."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any

from tardis.cli.api.remote import Query
from tardis.cli.api.routers import RouterList
from tardis.core.columns import cut
from tardis.operations.story import MAX_EVENTS
from tardis_client import TardisError

IDS_AT_ONCE = 30
"""So many ids always fit in a request's line."""
CLOCKS_DIFFER = timedelta(minutes=5)

Event = dict[str, Any]


class StoryParts:
    """The events of one story that have been fetched so far. Routers never talk to each other, so each is asked."""

    def __init__(self, routers: RouterList, event_id: str) -> None:
        self.is_cut = False
        self._routers = routers
        self._event_id = event_id
        self._events: dict[tuple[str, int], Event] = {}

    async def fetch(self, seq: int | None) -> list[Event]:
        """The whole story, oldest first."""
        await self._ask(self._event_id, [("whole", "true"), *([("seq", str(seq))] if seq else [])])
        if self._routers.is_list:
            await self._add_causes()
            await self._add_effects()
        return sorted(self._events.values(), key=lambda event: (event["published_at"], event["seq"]))

    async def _add_causes(self) -> None:
        asked = {self._event_id}
        while self._has_room():
            known = asked | {event["id"] for event in self._events.values()}
            if not (missing := {event["cause"] for event in self._events.values()} - known - {None}):
                return
            asked.add(cause := missing.pop())
            try:
                await self._ask(cause, [("whole", "true")])
            except TardisError as error:
                if error.code != "not_found":
                    raise

    async def _add_effects(self) -> None:
        first = min(event["published_at"] for event in self._events.values())
        since, followed = (datetime.fromisoformat(first) - CLOCKS_DIFFER).isoformat(), set[tuple[str, int]]()
        while (new := self._events.keys() - followed) and self._has_room():
            followed |= new
            for url in self._routers.urls:
                ids = sorted({self._events[at, seq]["id"] for at, seq in new if at != url})
                for some in cut(ids, IDS_AT_ONCE) if ids and url not in self._routers.failures else ():
                    with suppress(TardisError):  # The list of routers has noted it, and names it at the end.
                        await self._ask(self._event_id, [("since", since), *(("id", each) for each in some)], [url])

    def _has_room(self) -> bool:
        self.is_cut |= len(self._events) >= MAX_EVENTS
        return len(self._events) < MAX_EVENTS

    async def _ask(self, event_id: str, query: Query, among: list[str] | None = None) -> None:
        answers = await self._routers.each(lambda router: router.get("stories", event_id, query=query), among)
        for url, answer in answers.items():
            self.is_cut |= answer["cut"]
            for event in answer["events"]:
                self._events.setdefault((url, event["seq"]), event | self._routers.label(url))
