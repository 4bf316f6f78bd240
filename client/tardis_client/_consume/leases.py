"""Telling one router how its leased events ended, and how many more the node wants."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from tardis_client._connection.channel import Request
from tardis_client._connection.clock import RouterClock
from tardis_client._consume.batches import BatchLeases
from tardis_client._consume.committer import Committer
from tardis_client._consume.lateness import Lateness
from tardis_client._state.staging import StagedCommit
from tardis_client._state.states import StateReader
from tardis_client.protocol import Frame

TURN_LASTS = 1.0
NACKS_AT_ONCE = 200
"""Errors can be long, and a frame has a limit."""


class Holder(Protocol):
    """What `RouterLeases` needs of the `HandlerPool`, which holds the events of all routers."""

    @property
    def has_waiting(self) -> bool: ...

    def held_from(self, leases: "RouterLeases") -> int: ...

    def take_settings(self, leases: "RouterLeases", welcome: Frame) -> None: ...

    def room_for(self, leases: "RouterLeases") -> int: ...

    def running_from(self, leases: "RouterLeases") -> list[str]: ...

    def drop_waiting(self, leases: "RouterLeases") -> None: ...


class RouterLeases:
    """Gathers the acks, nacks, commits and releases for one router, and sends them with the node's credit.

    A report is kept until the router has stored it, and is sent again after a reconnect.
    """

    def __init__(self, holder: Holder, client_id: str, reader: StateReader, clock: RouterClock) -> None:
        self.lateness = Lateness(clock)
        self.batches = BatchLeases()
        self.up = False
        """Whether the router is connected and answers."""
        self.owed = False
        """Its events went back for want of a slot, so the next free ones are offered here first."""
        self._holder = holder
        self._acks: list[str] = []
        self._nacks: list[Frame] = []
        self._releases: list[str] = []
        self._splits: list[Frame] = []
        self._commits = Committer(client_id, reader, self.nack)
        self._renew_due = False
        self._unconfirmed: dict[int, Frame] = {}
        self._credit = 0
        self._repaying = False
        # Bound once, which saves a call for each event. So `_acks` must always be the same list.
        self.ack: Callable[[str], None] = self._acks.append
        self.stage = self._commits.stage

    @property
    def has_unreported(self) -> bool:
        return bool(
            self._acks
            or self._nacks
            or self._splits
            or self._unconfirmed
            or self._commits.queued
            or self._commits.awaits_answer
        )

    def holding(self) -> list[str]:
        """What a new connection claims. The router takes the rest back as never started."""
        failed = [nack["lease"] for nack in self._nacks] + [each for split in self._splits for each in split["leases"]]
        return self.batches.all_of(self._holder.running_from(self) + self._acks) + failed + self._commits.holding()

    def nack(self, report: Frame) -> None:
        """Report a failure. A batch is halved, unless it asked for a retry, which is what a `delay` stands for."""
        leases = self.batches.end([report["lease"]])
        if len(leases) > 1 and "delay" not in report:
            self._splits.append({"leases": leases, "error": report["error"]})
        else:
            self._nacks += [report | {"lease": lease} for lease in leases]

    def commit(self, staged: StagedCommit, lease: str) -> None:
        """Ack an event together with whatever its handler staged."""
        if not self._commits.submit(staged, lease):
            self.ack(lease)

    def release(self, lease: str) -> None:
        """Give back an event that was never started."""
        self._releases += self.batches.end([lease])
        self.owed = True

    def renew(self) -> None:
        """Extend the leases of the running events with the next frame."""
        self._renew_due = True

    def set_answering(self, answering: bool) -> None:
        self.up = answering

    def connected(self, welcome: Frame) -> None:
        self._commits.connected(welcome)
        self._holder.take_settings(self, welcome)

    def disconnected(self) -> None:
        for frame in self._unconfirmed.values():
            self._acks += frame["ack"]
            self._nacks += frame["nack"]
            self._splits += frame.get("split", ())
        self._unconfirmed.clear()
        self._commits.disconnected()
        self._holder.drop_waiting(self)
        self.batches.keep_only(self._holder.running_from(self) + self._acks)
        self._releases.clear()
        self._credit = 0
        self.owed = self._repaying = False

    def next_request(self) -> Request | None:
        room = self._holder.room_for(self)
        credit = max(0, self._holder.held_from(self) + room)
        repays = self.owed and room > 0 and not self._repaying
        if (commits := self._commits).queued and not self._renew_due:
            if self._holder.has_waiting and commits.awaits_answer and commits.queued < credit // 4 and not repays:
                return None  # As with acks: a node with work in hand sends few frames.
            if request := commits.next_request():
                request[0]["credit"] = self._credit = credit
                return request
        is_urgent = self._nacks or self._splits or self._releases or self._renew_due or repays
        if not (is_urgent or self._has_news(credit, room)):
            return None
        nacks, self._nacks = self._nacks[:NACKS_AT_ONCE], self._nacks[NACKS_AT_ONCE:]
        acks = self.batches.end(self._acks.copy())
        frame: Frame = {"op": "settle", "credit": credit, "ack": acks, "nack": nacks, "release": self._releases}
        if self._renew_due:
            frame["extend"] = self.batches.all_of(self._holder.running_from(self))
        if self._splits:
            frame["split"], self._splits = self._splits[:NACKS_AT_ONCE], self._splits[NACKS_AT_ONCE:]
        if acks or nacks or "split" in frame:
            self._unconfirmed[id(frame)] = frame
        self._acks.clear()
        self._releases, self._renew_due, self._credit = [], False, credit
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
        """Whether the acks or a change of credit are worth a frame.

        A frame costs both sides as much as dozens of events, so a node with work in hand sends few.

        Nor does it tell a router of every small change of credit that the other routers' events cause.
        """
        if self._holder.has_waiting and self._unconfirmed and len(self._acks) < credit // 4:
            return False
        return bool(self._acks) or abs(credit - self._credit) > max(0, room // 2)
