"""One router as a source of leased events: what the node has to tell it about them."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from tardis_client.channel import Request
from tardis_client.committer import Committer
from tardis_client.protocol import Frame
from tardis_client.states import Reader

TURN_LASTS = 1.0
NACKS_AT_ONCE = 200
"""Errors can be long, and a frame has a limit."""


class Holder(Protocol):
    """The consumer, which holds the events of all sources."""

    @property
    def has_waiting(self) -> bool: ...

    def room_for(self, source: "Source") -> int: ...

    def running_from(self, source: "Source") -> list[str]: ...

    def drop_waiting(self, source: "Source") -> None: ...


class Source:
    """A report is kept until the router has stored it."""

    def __init__(self, holder: Holder, on_welcome: Callable[[], None], client_id: str, reader: Reader) -> None:
        self.acks: list[str] = []
        self.nacks: list[Frame] = []
        self.releases: list[str] = []
        self.commits = Committer(client_id, reader, lambda nack: self.nacks.append(nack))
        self.stage = self.commits.stage  # Bound once, not for each event.
        self.renew_due = False
        self.held = 0
        """How many of its events are waiting or running."""
        self.up = False
        self.owed = False
        """Its events went back for want of a slot, so the next free ones are offered here first."""
        self.welcome: Frame | None = None
        self._holder = holder
        self._on_welcome = on_welcome
        self._unconfirmed: dict[int, Frame] = {}
        self._credit = 0
        self._repaying = False

    @property
    def has_unreported(self) -> bool:
        return bool(self.acks or self.nacks or self._unconfirmed or self.commits.queue or self.commits.unanswered)

    def holding(self) -> list[str]:
        """What a new connection claims. The router takes the rest back as never started."""
        reported = self.acks + [nack["lease"] for nack in self.nacks] + self.commits.holding()
        return self._holder.running_from(self) + reported

    def connected(self, welcome: Frame) -> None:
        self.welcome = welcome
        self.commits.connected(welcome)
        self._on_welcome()

    def disconnected(self) -> None:
        for frame in self._unconfirmed.values():
            self.acks += frame["ack"]
            self.nacks += frame["nack"]
        self._unconfirmed.clear()
        self.commits.disconnected()
        self._holder.drop_waiting(self)
        self.releases.clear()
        self._credit = 0
        self.owed = self._repaying = False

    def next_request(self) -> Request | None:
        room = self._holder.room_for(self)
        credit, repays = max(0, self.held + room), self.owed and room > 0 and not self._repaying
        if (commits := self.commits).queue and not self.renew_due:
            if self._holder.has_waiting and commits.unanswered and len(commits.queue) < credit // 4 and not repays:
                return None  # As with acks: a node with work in hand sends few frames.
            if request := commits.next_request():
                request[0]["credit"] = self._credit = credit
                return request
        if not (self.nacks or self.releases or self.renew_due or repays or self._has_news(credit, room)):
            return None
        nacks, self.nacks = self.nacks[:NACKS_AT_ONCE], self.nacks[NACKS_AT_ONCE:]
        frame: Frame = {"op": "settle", "credit": credit, "ack": self.acks, "nack": nacks, "release": self.releases}
        if self.renew_due:
            frame["extend"] = self._holder.running_from(self)
        if self.acks or nacks:
            self._unconfirmed[id(frame)] = frame
        self.acks, self.releases, self.renew_due, self._credit = [], [], False, credit
        self._repaying |= repays
        turn = asyncio.get_running_loop().call_later(TURN_LASTS, self._repaid) if repays else None

        def answered(reply: Frame) -> None:
            if turn:
                turn.cancel()
                self._repaid()
            if "error" not in reply:  # An error here means that the router is stopping.
                self._unconfirmed.pop(id(frame), None)

        return frame, answered

    def _repaid(self) -> None:
        self.owed = self._repaying = False

    def _has_news(self, credit: int, room: int) -> bool:
        """A frame costs both sides as much as dozens of events, so a node with work in hand sends few.

        Nor does it tell a router of every small change of credit that the other routers' events cause.
        """
        if self._holder.has_waiting and self._unconfirmed and len(self.acks) < credit // 4:
            return False
        return bool(self.acks) or abs(credit - self._credit) > max(0, room // 2)
