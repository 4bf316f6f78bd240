"""Sharing a client id's ready events among its nodes."""

from bisect import bisect_left
from collections import deque
from itertools import accumulate
from random import Random

from tardis.core.client import ClientId
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.core.nodes import Node, Taker
from tardis.place import Record

NODE_BYTES = 64 * 1024 * 1024
"""A node is sent no more while its leased events take this much."""
PULL_BYTES = 8 * 1024 * 1024


class Sharing:
    """Takers get equal parts, in turn, as far as their credit goes."""

    def __init__(self, ledger: Ledger, random: Random) -> None:
        self._ledger = ledger
        # A random start keeps tokens unique even against a router restored from a backup, or emptied.
        self._grant = random.getrandbits(63)

    def share(self, client: ClientId, takers: deque[Taker], now: Moment) -> bool:
        """Lease what can be leased. Returns whether there is more to do at once."""
        backlog = client.backlog
        draining = self._share_suspects(client, takers, now) if backlog.suspects else None
        suspects = len(backlog.suspects)
        backlog.ready.cut_short = False
        turns = [t for t in takers if t.node is not draining and self._free(t) > 0] if backlog.ready else []
        last = None
        while turns and not backlog.ready.cut_short:
            part = -(-len(backlog.ready) // len(turns))
            served = []
            for taker in turns:
                seqs = backlog.ready.pop(min(part, self._free(taker)), taker.suits())
                if seqs:
                    self._grant_lease(taker, self._within_bytes(taker, seqs), now, alone=False)
                    last = taker
                    served.append(taker)
            turns = [taker for taker in served if self._free(taker) > 0] if backlog.ready else []
        if last is not None:
            takers.rotate(-takers.index(last) - 1)
        return backlog.ready.cut_short or len(backlog.suspects) > suspects

    def _share_suspects(self, client: ClientId, takers: deque[Taker], now: Moment) -> Node | None:
        """Lease events that went down with two nodes, each alone. Returns a node to empty for the next."""
        backlog = client.backlog
        for taker in sorted(takers, key=lambda t: len(backlog.leased_to.get(t.node.name, ()))):
            if taker.credit and not taker.node.stalled and (seqs := backlog.suspects.pop(1, taker.suits())):
                if taker.node.name in backlog.leased_to:
                    backlog.suspects.put_back(seqs)
                    return taker.node
                self._grant_lease(taker, seqs, now, alone=True)
        return None

    def _free(self, taker: Taker) -> int:
        node = taker.node
        if node.stalled:
            return 0
        held = node.client.backlog.leased_to.get(node.name)
        if not held:
            return taker.credit
        if len(held) == 1 and node.client.backlog.leases[next(iter(held))].alone:
            return 0
        if node.pulls:
            return taker.credit
        return taker.credit - len(held) if taker.credit > len(held) and self._bytes_free(taker) > 0 else 0

    def _bytes_free(self, taker: Taker) -> int:
        if taker.node.pulls:
            return PULL_BYTES
        return NODE_BYTES - sum(taker.node.client.backlog.leased_to.get(taker.node.name, {}).values())

    def _within_bytes(self, taker: Taker, seqs: list[int]) -> list[int]:
        totals = list(accumulate(self._ledger.events.sizes(seqs)))
        count = bisect_left(totals, self._bytes_free(taker)) + 1
        taker.node.client.backlog.ready.put_back(seqs[count:])
        return seqs[:count]

    def _grant_lease(self, taker: Taker, seqs: list[int], now: Moment, *, alone: bool) -> None:
        node, backlog = taker.node, taker.node.client.backlog
        self._grant += 1
        grant = f"{self._grant:016x}"
        record: Record = {
            "op": "lease",
            "client": node.client.name,
            "node": node.name,
            "grant": grant,
            "seqs": seqs,
            "time": stamp(now.wall),
        }
        if alone:
            record["alone"] = True
        if node.pulls:
            record["pulled"] = True
            taker.credit = 0
        self._ledger.record(record, now)
        attempts = dict.fromkeys(seqs, 1)
        for seq in backlog.attempts.keys() & seqs if backlog.attempts else ():
            attempts[seq] += backlog.attempts_at(seq).made
        taker.outlet.send(grant, attempts)
