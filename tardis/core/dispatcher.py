"""Sharing a client id's ready events among its nodes."""

import math
from bisect import bisect_left
from itertools import accumulate
from random import Random

from tardis import records
from tardis.core.client import ClientId
from tardis.core.clock import ClockReading, stamp
from tardis.core.ledger import Ledger
from tardis.core.nodes import CreditRequest, CreditRequests, Declared, Node
from tardis.core.queue.picker import Demand, Offer
from tardis_client.protocol import MAX_HELD

NODE_BYTES = 64 * 1024 * 1024
"""A node is sent no more while its leased events take this much."""
PULL_BYTES = 8 * 1024 * 1024
LEASE_AT_ONCE = 10_000
"""Events in one step, over all client ids."""
GRANT_COST = 50
"""A hand-over takes about as long as that many events in it."""


class Dispatcher:
    """Leases a client id's ready events to its nodes. Each gets an equal part in turn, as far as its credit goes."""

    def __init__(self, ledger: Ledger, random: Random) -> None:
        self._ledger = ledger
        # A random start keeps tokens unique even against a router restored from a backup, or emptied.
        self._grant = random.getrandbits(63)
        self._allowance = 0

    @property
    def is_spent(self) -> bool:
        """Whether it has done as much since `begin` as one step may."""
        return self._allowance <= 0

    def begin(self) -> None:
        self._allowance = LEASE_AT_ONCE

    def dispatch(self, client: ClientId, requests: CreditRequests, now: ClockReading) -> bool:
        """Lease what can be leased. Returns whether there is more to do at once."""
        offers = client.backlog.offers
        is_sorting = offers.prepare(now.wall)
        draining = self._dispatch_suspects(client, requests, now) if offers.queued(suspects=True) else None
        suspects, cut_short = offers.queued(suspects=True), offers.was_cut_short()
        passed: list[CreditRequest] = []
        unsuited: set[Declared] = set()  # No ready event is for the nodes that declare these.
        turns = 0
        while requests.in_line and (queued := offers.queued()) and not (cut_short := cut_short or self.is_spent):
            turns = turns or requests.in_line
            request, part, turns = requests.take_first(), -(-queued // turns), turns - 1
            if request.node is draining or request.declared in unsuited:
                passed.append(request)
            elif free := self._free(request):  # One without room is out of line until that changes.
                demand = self._demand(request, min(part, free))
                if (offer := offers.take(demand)).seqs:
                    self._grant_lease(request, self._within_bytes(request, offer), now, alone=False)
                    requests.line_up(request)
                else:
                    passed.append(request)
                    if demand.slots > 0 and demand.room >= max(demand.batches.values(), default=0):
                        unsuited.add(request.declared)
                cut_short = offers.was_cut_short()
                if len(unsuited) == requests.count_declarations():
                    break
        requests.put_first(passed)
        return is_sorting or cut_short or offers.queued(suspects=True) > suspects

    def _dispatch_suspects(self, client: ClientId, requests: CreditRequests, now: ClockReading) -> Node | None:
        """Lease the suspects: events that may kill their node, since two nodes have died while holding them.

        Each node gets only a few, never as a batch, and its other slots go on working.
        Returns a node that must first be emptied for an event that is to run alone.
        """
        backlog = client.backlog
        for request in sorted(requests, key=lambda r: len(backlog.leased_to.get(r.node.name, ()))):
            if not request.credit or request.node.stalled or not (first := self._next_suspect(request)):
                continue
            if not backlog.attempts_at(first[0]).must_run_alone:
                backlog.offers.put_back(first)
                if seqs := self._suspects_for(request):
                    self._grant_lease(request, self._within_bytes(request, Offer(seqs)), now, alone=False)
            elif request.node.name in backlog.leased_to:
                backlog.offers.put_back(first)
                return request.node
            else:
                self._grant_lease(request, Offer(first), now, alone=True)
        return None

    def _suspects_for(self, request: CreditRequest) -> list[int]:
        """The next suspects, for as long as each of them and of those that the node holds allows that many."""
        backlog, free, seqs = request.node.client.backlog, self._free(request), list[int]()
        if backlog.offers.rules.limits:  # They count an event only once it is leased.
            free = min(free, 1)
        held = map(backlog.attempts_at, backlog.leased_to.get(request.node.name, ()))
        limits = [attempts.suspects_allowed for attempts in held if attempts.suspect]
        allowed = min(limits, default=math.inf)
        while len(seqs) < free and (taken := self._next_suspect(request)):
            attempts = backlog.attempts_at(taken[0])
            allowed = min(allowed, attempts.suspects_allowed)
            if attempts.must_run_alone or len(limits) + len(seqs) >= allowed:
                backlog.offers.put_back(taken)
                break
            seqs += [seq for seq in taken if seq not in seqs]
        return seqs

    def _next_suspect(self, request: CreditRequest) -> list[int]:
        demand = self._demand(request, 1)._replace(batches={})
        return request.node.client.backlog.offers.take(demand, suspects=True).seqs

    def _demand(self, request: CreditRequest, most: int) -> Demand:
        node, (patterns, batches) = request.node, request.declared
        backlog = node.client.backlog
        if node.pulls:
            return Demand(patterns, most, most, dict(batches), MAX_HELD)
        slots = request.slots - backlog.offers.limits.slots_taken(node.name)
        return Demand(patterns, most, slots, dict(batches), MAX_HELD - len(backlog.leased_to.get(node.name, ())))

    def _free(self, request: CreditRequest) -> int:
        """How many more events, or batches, the node can be given now."""
        node, backlog = request.node, request.node.client.backlog
        if node.stalled:
            return 0
        held = backlog.leased_to.get(node.name)
        if not held:
            return request.credit
        if backlog.is_running_alone(node.name):
            return 0
        if node.pulls:
            return request.credit
        free = request.credit - len(held) + backlog.offers.limits.batched(node.name)
        return free if free > 0 and self._bytes_free(request) > 0 else 0

    def _bytes_free(self, request: CreditRequest) -> int:
        if request.node.pulls:
            return PULL_BYTES
        return NODE_BYTES - sum(request.node.client.backlog.leased_to.get(request.node.name, {}).values())

    def _within_bytes(self, request: CreditRequest, offer: Offer) -> Offer:
        totals = list(accumulate(self._ledger.events.sizes(offer.seqs)))
        count = bisect_left(totals, self._bytes_free(request)) + 1
        if count >= len(offer.seqs):
            return offer
        request.node.client.backlog.offers.put_back(offer.seqs[count:])
        return offer._replace(seqs=offer.seqs[:count])

    def _grant_lease(self, request: CreditRequest, offer: Offer, now: ClockReading, *, alone: bool) -> None:
        node, backlog, seqs = request.node, request.node.client.backlog, offer.seqs
        self._allowance -= GRANT_COST + len(seqs)
        self._grant += 1
        grant = f"{self._grant:016x}"
        record: records.Lease = {
            "op": "lease",
            "client": node.client.name,
            "node": node.name,
            "grant": grant,
            "seqs": seqs,
            "time": stamp(now.wall),
        }
        if alone:
            record["alone"] = True
        if offer.is_batch:
            record["batch"] = True
        if node.pulls:
            record["pulled"] = True
            request.fill()
            backlog.start_timeouts(seqs, now)
        self._ledger.record(record, now)
        request.receiver.send(grant, backlog.next_attempts(seqs), is_batch=offer.is_batch)
