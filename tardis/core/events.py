"""Which events are still needed, and where each one's newest record is."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence

from tardis.place import SIZE_MASK, Place

_HOLDER_BITS = 16
MAX_HOLDERS = (1 << _HOLDER_BITS) - 1


def places_in(entries: Iterable[int]) -> list[Place]:
    return [entry >> _HOLDER_BITS for entry in entries]


class EventTable:
    """An event is `live` while it is pending or dead for any client id, which is then one of its holders.

    After that it is `kept` until `keep` newer ones have finished, and then `expired`: its file may go.
    """

    def __init__(self, keep: int) -> None:
        self.live: dict[int, int] = {}  # seq -> its place and the number of its holders, packed
        self.kept: OrderedDict[int, Place] = OrderedDict()
        self.expired: list[int] = []
        self._keep = keep

    def add(self, seqs: list[int], places: Sequence[Place], holders: int) -> None:
        """Events that are new."""
        if holders:
            live = self.live
            for index, seq in enumerate(seqs):
                live[seq] = places[index] << _HOLDER_BITS | holders
        else:
            self._finish(dict(zip(seqs, places, strict=True)))

    def store(self, seq: int, place: Place, new_holders: int) -> None:
        if seq in self.live:
            new_holders += self.live[seq] & MAX_HOLDERS
        elif seq in self.kept:
            del self.kept[seq]
        if new_holders:
            self.live[seq] = place << _HOLDER_BITS | new_holders
        else:
            self._finish({seq: place})

    def release(self, seqs: list[int]) -> None:
        live, finished = self.live, {}
        for seq in seqs:
            entry = live[seq]
            if entry & MAX_HOLDERS > 1:
                live[seq] = entry - 1
            else:
                del live[seq]
                finished[seq] = entry >> _HOLDER_BITS
        self._finish(finished)

    def place(self, seq: int) -> Place | None:
        entry = self.live.get(seq)
        return self.kept.get(seq) if entry is None else entry >> _HOLDER_BITS

    def places(self, seqs: Iterable[int]) -> dict[int, Place]:
        """Of those that are live."""
        live = self.live
        return {seq: live[seq] >> _HOLDER_BITS for seq in seqs if seq in live}

    def sizes(self, seqs: Iterable[int]) -> list[int]:
        live = self.live
        return [live.get(seq, 0) >> _HOLDER_BITS & SIZE_MASK for seq in seqs]

    def expire_kept(self) -> None:
        self.expired.extend(self.kept)
        self.kept.clear()

    def take_expired(self, most: int) -> list[int]:
        """Events whose files can be deleted. One that was made pending again meanwhile is left out."""
        taken = self.expired[:most]
        del self.expired[:most]
        return [seq for seq in taken if seq not in self.live and seq not in self.kept]

    def _finish(self, places: dict[int, Place]) -> None:
        if not self._keep:
            self.expired += places
            return
        self.kept.update(places)
        self.expired += [self.kept.popitem(last=False)[0] for _ in range(len(self.kept) - self._keep)]
