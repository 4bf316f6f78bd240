"""Which events are still needed, and where each one's newest record is."""

from collections import OrderedDict

from tardis.place import Place

_HOLDER_BITS = 16
MAX_HOLDERS = (1 << _HOLDER_BITS) - 1


def place_in(entry: int) -> Place:
    return entry >> _HOLDER_BITS


class EventTable:
    """An event is `live` while it is pending or dead for any client id, which is then one of its holders.

    After that it is `kept` until `keep` newer ones have finished, and then `expired`: its file may go.
    """

    def __init__(self, keep: int) -> None:
        self.live: dict[int, int] = {}  # seq -> its place and the number of its holders, packed
        self.kept: OrderedDict[int, Place] = OrderedDict()
        self.expired: list[int] = []
        self._keep = keep

    def store(self, seq: int, place: Place, new_holders: int) -> None:
        entry = self.live.get(seq)
        if entry is None:
            self.kept.pop(seq, None)
        holders = new_holders + ((entry or 0) & MAX_HOLDERS)
        if holders:
            self.live[seq] = place << _HOLDER_BITS | holders
        else:
            self._finish(seq, place)

    def release(self, seq: int) -> None:
        entry = self.live[seq]
        if entry & MAX_HOLDERS > 1:
            self.live[seq] = entry - 1
        else:
            del self.live[seq]
            self._finish(seq, entry >> _HOLDER_BITS)

    def place(self, seq: int) -> Place | None:
        entry = self.live.get(seq)
        return self.kept.get(seq) if entry is None else entry >> _HOLDER_BITS

    def expire_kept(self) -> None:
        self.expired.extend(self.kept)
        self.kept.clear()

    def take_expired(self, most: int) -> list[int]:
        """Events whose files can be deleted. One that was made pending again meanwhile is left out."""
        taken = self.expired[:most]
        del self.expired[:most]
        return [seq for seq in taken if seq not in self.live and seq not in self.kept]

    def _finish(self, seq: int, place: Place) -> None:
        self.kept[seq] = place
        if len(self.kept) > self._keep:
            self.expired.append(self.kept.popitem(last=False)[0])
