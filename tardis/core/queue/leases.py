"""Which node holds which of a client id's events."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Lease(NamedTuple):
    """One hand-over to a node, shared by the events that went together. A token is the grant, a dash and the seq."""

    grant: str
    node: str
    started: str
    pulled: bool
    alone: bool
    batch: bool = False
    """Its events go to one call of a handler."""
    deadline: float = 0.0


class LeaseTable:
    """The current leases, by event and by node. The two views always agree."""

    def __init__(self) -> None:
        self._by_seq: dict[int, Lease] = {}
        self._by_node: dict[str, dict[int, int]] = {}
        self._freed: dict[str, None] = {}

    @property
    def by_seq(self) -> Mapping[int, Lease]:
        """In order of deadline."""
        return self._by_seq

    @property
    def by_node(self) -> Mapping[str, Mapping[int, int]]:
        """For each node that holds any: seq -> the size of the event's record."""
        return self._by_node

    def start(self, seqs: list[int], sizes: list[int], lease: Lease) -> None:
        self._by_seq.update(dict.fromkeys(seqs, lease))
        self._by_node.setdefault(lease.node, {}).update(zip(seqs, sizes, strict=True))

    def renew(self, seq: int, deadline: float) -> None:
        self._by_seq[seq] = self._by_seq.pop(seq)._replace(deadline=deadline)

    def end(self, seqs: Iterable[int]) -> list[int]:
        """End the leases on these events, and return those that had one."""
        ended, by_seq, last = [], self._by_seq, None
        for seq in seqs:
            if lease := by_seq.pop(seq, None):
                ended.append(seq)
                if lease is not last:
                    last, sizes, self._freed[lease.node] = lease, self._by_node[lease.node], None
                del sizes[seq]
                if not sizes:
                    del self._by_node[lease.node]
        return ended

    def take_freed(self) -> Iterable[str]:
        """The nodes for which a lease has ended since the last call."""
        freed, self._freed = self._freed, {}
        return freed
