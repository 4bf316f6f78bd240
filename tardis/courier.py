"""From a lease to the bytes that its node receives."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection

from tardis.archive import Archive
from tardis.core.leases import Leases, Outcome
from tardis.core.ledger import Ledger
from tardis.log import Log, Until
from tardis.outbox import Outbox, Parcel
from tardis.place import Place, size_of
from tardis.runtime import Clock
from tardis.store import lines

log = logging.getLogger("tardis.delivery")

FRAME_SIZE = 1024 * 1024
RECHECK = 0.2


class Courier:
    """An event leaves only when its lease is synced (so the event is too) and its file is written."""

    def __init__(self, clock: Clock, journal: Log, ledger: Ledger, leases: Leases, archive: Archive) -> None:
        self._clock = clock
        self._log = journal
        self._ledger = ledger
        self._leases = leases
        self._archive = archive

    def is_filed(self, parcel: Parcel) -> bool:
        return not self._log.copies_fault or not any(map(self._log.is_unfiled, parcel.attempts))

    def take_back(self, parcel: Parcel) -> None:
        self._leases.release(parcel.client, _still_leased(parcel), self._clock.now())

    async def open(self, parcel: Parcel) -> AsyncIterator[list[bytes]]:
        """The parcel's events as JSON objects, about a frame's worth at a time."""
        places: dict[int, Place] = {}
        size = 0
        for seq in _still_leased(parcel):
            place = self._ledger.events.place(seq)
            if place is None or seq not in parcel.client.backlog.pending:
                self._leases.release(parcel.client, _still_leased(parcel, [seq]), self._clock.now())
                continue
            if places and size + size_of(place) > FRAME_SIZE:
                yield await self._load(parcel, places)
                places, size = {}, 0
            places[seq] = place
            size += size_of(place)
        if places:
            yield await self._load(parcel, places)

    async def _load(self, parcel: Parcel, places: dict[int, Place]) -> list[bytes]:
        try:
            found = await self._archive.events(places)
        except OSError as error:
            log.error("cannot read events for %r: %s", parcel.client.name, error)
            self._fail(parcel, list(places), "unread", f"the router could not read it: {error.strerror}")
            return []
        if len(found) < len(places):
            lost = self._fail(parcel, [seq for seq in places if seq not in found], "damaged", "damaged on disk")
            if lost:
                self._archive.report(
                    f"events for {parcel.client.name!r} are damaged beyond repair and were set aside as dead "
                    f"letters: seq {', '.join(map(str, lost[:20]))}{', ...' if len(lost) > 20 else ''}",
                    lost=True,
                )
        grant, attempts, public_part = parcel.grant.encode(), parcel.attempts, lines.public_part
        return [
            b'{"lease":"%b-%d","attempt":%d,%b' % (grant, seq, attempts[seq], public_part(found[seq]))
            for seq in _still_leased(parcel, places)
        ]

    def _fail(self, parcel: Parcel, seqs: list[int], outcome: Outcome, error: str) -> list[int]:
        seqs, wait = _still_leased(parcel, seqs), self._ledger.policy.retry_first
        for seq in seqs:
            self._leases.fail(parcel.client, seq, outcome, error, self._clock.now(), wait)
        return seqs

    def post(self, outbox: Outbox, parcel: Parcel) -> None:
        def when_synced(_: object) -> None:
            if not outbox.closed and not self.is_filed(parcel):
                asyncio.get_running_loop().call_later(RECHECK, self.post, outbox, parcel)
            else:
                outbox.put(parcel)

        self._log.after(Until.SYNCED_AT_LAST, None).add_done_callback(when_synced)


def _still_leased(parcel: Parcel, seqs: Collection[int] | None = None) -> list[int]:
    leases, grant = parcel.client.backlog.leases, parcel.grant
    return [seq for seq in (parcel.attempts if seqs is None else seqs) if seq in leases and leases[seq].grant == grant]
