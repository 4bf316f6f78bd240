"""From a lease to the bytes that its node receives."""

import asyncio
import logging
from collections.abc import AsyncIterator, Collection

from tardis.archive import Archive
from tardis.core.leases import Leases
from tardis.core.ledger import Ledger
from tardis.log import Log, Until
from tardis.outbox import Outbox, Parcel
from tardis.place import Place, in_slices
from tardis.runtime import Clock
from tardis.state_reader import StateReader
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
        self._states = StateReader(journal, ledger, archive)

    def is_filed(self, parcel: Parcel) -> bool:
        return not self._log.copies_fault or not any(map(self._log.is_unfiled, parcel.attempts))

    def take_back(self, parcel: Parcel, seqs: Collection[int] | None = None) -> None:
        self._leases.release(parcel.client, _still_leased(parcel, seqs), self._clock.now())

    async def open(self, parcel: Parcel) -> AsyncIterator[list[bytes]]:
        """The parcel's events as JSON objects, about a frame's worth at a time."""
        seqs = list(filter(parcel.client.backlog.pending.__contains__, parcel.attempts))
        if len(seqs) < len(parcel.attempts):
            self.take_back(parcel, [seq for seq in parcel.attempts if seq not in parcel.client.backlog.pending])
        for places in in_slices(self._ledger.events.places(seqs), FRAME_SIZE):
            yield await self._load(parcel, places)

    async def _load(self, parcel: Parcel, places: dict[int, Place]) -> list[bytes]:
        states: dict[int, bytes] = {}
        try:
            found = await self._archive.events(places)
            if parcel.client.name in self._ledger.states.tables:
                states = await self._states.with_delivery(parcel.client, places)
        except OSError as error:
            log.error("cannot read events for %r: %s", parcel.client.name, error)
            cause, wait = f"the router could not read it: {error.strerror}", self._ledger.policy.retry_first
            for seq in _still_leased(parcel, places):
                self._leases.fail(parcel.client, seq, "unread", cause, self._clock.now(), wait)
            return []
        if len(found) < len(places):  # Finished meanwhile, or set aside as beyond repair.
            self.take_back(parcel, [seq for seq in places if seq not in found])
        form, attempts, public_part = (
            b'{"lease":"%b-%%d","attempt":%%d,%%b' % parcel.grant.encode(),
            parcel.attempts,
            lines.public_part,
        )
        if states:
            return [
                form % (seq, attempts[seq], states.get(seq, b"") + public_part(found[seq]))
                for seq in _still_leased(parcel, places)
            ]
        return [form % (seq, attempts[seq], public_part(found[seq])) for seq in _still_leased(parcel, places)]

    def post(self, outbox: Outbox, parcel: Parcel) -> None:
        def when_synced(_: object) -> None:
            if not outbox.closed and not self.is_filed(parcel):
                asyncio.get_running_loop().call_later(RECHECK, self.post, outbox, parcel)
            else:
                outbox.put(parcel)

        self._log.after(Until.SYNCED_AT_LAST, None).add_done_callback(when_synced)


def _still_leased(parcel: Parcel, seqs: Collection[int] | None = None) -> list[int]:
    leases, grant = parcel.client.backlog.leases, parcel.grant
    wanted = parcel.attempts if seqs is None else seqs
    return [seq for seq in wanted if (lease := leases.get(seq)) and lease.grant == grant]
