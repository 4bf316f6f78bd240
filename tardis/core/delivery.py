"""Delivery to nodes: who is connected, who asks for events, and what happens when a node or a lease times out."""

import heapq
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import islice
from random import Random

from tardis.core.client import ClientId
from tardis.core.clock import ClockReading
from tardis.core.dispatcher import Dispatcher
from tardis.core.ledger import Ledger
from tardis.core.nodes import CreditRequest, CreditRequests, Declared, Node, Receiver
from tardis.core.quota import DiskQuota
from tardis.core.scheduler import Scheduler
from tardis.core.settlement import Nack, Settlement, Settler, Split, current
from tardis.errors import Refusal
from tardis.records import Outcome

AT_ONCE = 2000
"""Back-offs that end for one id in one tick, so that a mass of them stalls nothing."""
FAILURES_AT_ONCE = 500
"""Leases that run out or are lost in one tick, over all ids."""
EXPIRE_AT_ONCE = 2000
"""Events in one step, over all ids."""
IDS_AT_ONCE = 1000
CLOCK_JUMP = 0.25
MAX_NODES = 10_000


@dataclass
class NodeGroup:
    """The nodes of one client id."""

    nodes: dict[str, Node] = field(default_factory=dict)
    requests: CreditRequests = field(default_factory=CreditRequests)
    next_loss: float = math.inf
    """No node can time out before this."""
    alarm: float = math.inf
    """When this id is next looked at."""


class Delivery:
    """Keeps track of each client id's nodes, has events leased to them, and ends the leases that time out.

    Every lease in the ledger belongs to a node here, and ends when that node is dropped.
    """

    def __init__(self, ledger: Ledger, random: Random, quota: DiskQuota) -> None:
        self.settler = Settler(ledger, random)
        self.scheduler = Scheduler(ledger, quota)
        self._ledger = ledger
        self._policy = ledger.policy
        self._dispatcher = Dispatcher(ledger, random)
        self._groups: dict[str, NodeGroup] = {}
        self._alarms: list[tuple[float, str]] = []
        self._failures_left = 0
        self._wall_ahead_by = 0.0

    def start(self, now: ClockReading) -> None:
        """Begin serving after recovery. The nodes that held leases get their grace from now."""
        self._wall_ahead_by = now.wall - now.steady
        for client in self._ledger.clients.values():
            self.settler.renew(client, list(client.backlog.leases), now)
            client.backlog.offers.end_batch_waits()
            client.backlog.start_timeouts([seq for seq, lease in client.backlog.leases.items() if lease.pulled], now)
            for name, held in client.backlog.leased_to.items():
                node = self._add_node(client, name, client.backlog.leases[next(iter(held))].pulled, now)
                node.from_before_restart = True
                if not node.pulls:
                    self._await_return(node, now)
            self._ledger.mark_dirty(client)

    def nodes(self, client: ClientId) -> list[Node]:
        """The id's live nodes, which are connected or pulling."""
        return list(filter(_is_live, self._group(client).nodes.values()))

    def undeclared(self, client: ClientId) -> list[str]:
        """The id's subscriptions that no live node declares."""
        undeclared = set(client.subscriptions)
        for node in filter(_is_live, self._group(client).nodes.values()):
            if not (undeclared := undeclared - node.patterns):
                break
        return sorted(undeclared)

    def require_no_nodes(self, client: ClientId) -> None:
        """Refuse if a node is asking for events. One between two pulls does not count: it may never pull again."""
        for request in self._group(client).requests:
            raise Refusal("still_declared", f"{client.name!r} has a live node, {request.node.name!r}; stop it first")

    def forget(self, client: ClientId) -> None:
        self.require_no_nodes(client)
        del self._groups[client.name]

    def connect(
        self, client: ClientId, name: str, holding: Collection[str], receiver: Receiver, now: ClockReading
    ) -> tuple[CreditRequest, Settlement]:
        """A library node arrives, or returns. It keeps the leases that it names; the rest never started."""
        node = self._node(client, name, False, now)
        for old in list(node.requests):
            self._remove_request(old)
            old.receiver.drop("the same node connected again")
        settlement = Settlement()
        self.keep_only(node, holding, settlement, now)
        return self._add_request(CreditRequest(node, receiver)), settlement

    def keep_only(self, node: Node, holding: Collection[str], settlement: Settlement, now: ClockReading) -> None:
        """Renew the leases that a node names, and release its others, which never reached it."""
        client = node.client
        held = client.backlog.leased_to.get(node.name, {})
        kept = {seq for seq in current(client.backlog, holding, settlement) if seq in held}
        self.settler.release(client, [seq for seq in held if seq not in kept], now)
        self.settler.renew(client, sorted(kept), now)

    def pull(
        self, client: ClientId, name: str, declared: Declared, most: int, receiver: Receiver, now: ClockReading
    ) -> CreditRequest:
        node = self._node(client, name, True, now)
        node.patterns |= declared.patterns
        return self._add_request(CreditRequest(node, receiver, declared, most))

    def declare(self, request: CreditRequest, declared: Declared, slots: int) -> None:
        self._group(request.node.client).requests.declare(request, declared, slots)
        request.node.patterns = declared.patterns
        self._offer_to(request.node)

    def set_credit(self, request: CreditRequest, credit: int) -> None:
        request.credit = credit
        self._offer_to(request.node)

    def heard(self, node: Node, now: ClockReading) -> None:
        node.heard = now
        if node.stalled:
            node.stalled = False
            self._offer_to(node)

    def disconnect(self, request: CreditRequest, now: ClockReading, *, goodbye: bool = False) -> None:
        node = request.node
        if request not in node.requests:
            return
        self._remove_request(request)
        if node.pulls:
            return
        if goodbye:
            self.settler.release(node.client, list(node.client.backlog.leased_to.get(node.name, ())), now)
        if node.name in node.client.backlog.leased_to:
            self._await_return(node, now)
        else:
            del self._group(node.client).nodes[node.name]

    def settle(
        self,
        client: ClientId,
        now: ClockReading,
        *,
        ack: Sequence[str] = (),
        nack: Sequence[Nack] = (),
        release: Sequence[str] = (),
        extend: Sequence[str] = (),
        split: Sequence[Split] = (),
    ) -> Settlement:
        settlement = Settlement()
        self.settler.ack(client, ack, settlement, now)
        for failure in nack:
            self.settler.nack(client, failure, settlement, now)
        for batch in split:
            self.settler.split(client, batch, settlement, now)
        self.settler.release(client, current(client.backlog, release, settlement), now)
        self.settler.renew(client, current(client.backlog, extend, settlement), now)
        for name in settlement.nodes:
            self.heard(self._group(client).nodes[name], now)
        return settlement

    def dispatch(self, now: ClockReading) -> None:
        """Expire events, publish ticks and lease what is ready, for the ids that have changed.

        Those that must wait their turn stay dirty.
        """
        self._dispatcher.begin()
        self.scheduler.begin()
        expiries_left = EXPIRE_AT_ONCE
        for client in self._ledger.take_dirty(IDS_AT_ONCE):
            group = self._group(client)
            if client.backlog.next_expiry() <= now.wall:
                expiries_left -= self.settler.expire(client, expiries_left, now)
            next_tick = self.scheduler.advance(client, now) if client.timings else math.inf
            client.backlog.offers.note_time(now.wall)
            for name in client.backlog.take_freed_nodes():
                if name in group.nodes:
                    group.requests.line_up(*group.nodes[name].requests)
            if group.requests and "*" not in client.paused and self._dispatcher.dispatch(client, group.requests, now):
                self._ledger.mark_dirty(client)
            self._set_alarm(client, group, next_tick, now)

    def next_alarm(self) -> float:
        """The steady time before which `tick` has nothing to do."""
        return self._alarms[0][0] if self._alarms else math.inf

    def tick(self, now: ClockReading) -> None:
        if abs(now.wall - now.steady - self._wall_ahead_by) > CLOCK_JUMP:  # Alarms for wall times are off by as much.
            self._wall_ahead_by = now.wall - now.steady
            for client in self._ledger.clients.values():
                self._ledger.mark_dirty(client)
        self._failures_left = FAILURES_AT_ONCE
        while self._alarms and self._alarms[0][0] <= now.steady and self._failures_left:
            when, name = heapq.heappop(self._alarms)
            group = self._groups.get(name)
            if group is not None and group.alarm == when:
                group.alarm = math.inf
                client = self._ledger.clients[name]
                self._drop_lost_nodes(client, group, now)
                self._expire_leases(client, group, now)
                self._time_out(client, now)
                client.backlog.end_back_offs(now, AT_ONCE)
                self._ledger.mark_dirty(client)

    def _drop_lost_nodes(self, client: ClientId, group: NodeGroup, now: ClockReading) -> None:
        if group.next_loss > now.steady:
            return
        for node in [node for node in group.nodes.values() if self._lost_at(node) <= now.steady]:
            outcome: Outcome = "restarted" if node.from_before_restart else "lost"
            if node.from_before_restart:
                reason = "the router restarted, and the node did not come back"
            elif node.back_by is not None:
                reason = f"the node lost its connection and was not back in {self._policy.reconnect_grace:g} s"
            else:
                reason = f"the node was silent for {self._policy.node_timeout:g} s"
            for request in list(node.requests):
                self._remove_request(request)
                request.receiver.drop(reason)
            seqs = list(islice(client.backlog.leased_to.get(node.name, ()), self._failures_left))
            self._failures_left -= len(seqs)
            self.settler.lose(client, seqs, outcome, reason, now)
            if node.name not in client.backlog.leased_to:
                del group.nodes[node.name]
        group.next_loss = min(map(self._lost_at, group.nodes.values()), default=math.inf)

    def _lost_at(self, node: Node) -> float:
        return node.heard.steady + self._policy.node_timeout if node.back_by is None else node.back_by

    def _expire_leases(self, client: ClientId, group: NodeGroup, now: ClockReading) -> None:
        expired: list[tuple[int, Node]] = []
        for seq, lease in client.backlog.leases.items():
            if lease.deadline > now.steady or len(expired) == self._failures_left:
                break
            expired.append((seq, group.nodes[lease.node]))
        self._failures_left -= len(expired)
        for seq, node in expired:
            if seq not in client.backlog.leases:
                continue  # It went with its batch.
            if node.back_by is not None:
                self.settler.renew(client, [seq], now)  # It cannot renew while away; its grace decides.
                continue
            # A waiting pull is itself a sign of life, and may come from another process under this name.
            node.stalled = not node.pulls
            reason = f"no answer within {self._policy.ack_timeout:g} s (delivery.ack_timeout)"
            batch = client.backlog.batch_of(seq)
            for each in batch:  # Unlike a release, this keeps the lease on record, so that a late ack still counts.
                self.settler.fail(client, each, "expired", reason, now, in_batch_of=len(batch))

    def _time_out(self, client: ClientId, now: ClockReading) -> None:
        """End the leases of pulled events that are past their subscription's `timeout`. A batch is halved."""
        backlog = client.backlog
        for seq in backlog.take_timed_out(now, self._failures_left):
            if seq not in backlog.leases:
                continue  # It went with its batch.
            self._failures_left -= 1
            reason = "no answer within the subscription's timeout"
            if len(batch := backlog.batch_of(seq)) > 1:
                tokens = [f"{backlog.leases[seq].grant}-{each}" for each in batch]
                self.settler.split(client, Split(tokens, reason), Settlement(), now)
            else:
                self.settler.fail(client, seq, "expired", reason, now)

    def _set_alarm(self, client: ClientId, group: NodeGroup, next_tick: float, now: ClockReading) -> None:
        backlog = client.backlog
        wall = min(next_tick, backlog.next_expiry(), backlog.offers.next_time(now.wall))
        if wall <= now.wall:  # There was more than one step may do.
            self._ledger.mark_dirty(client)
        when = min(group.next_loss, backlog.next_retry(), backlog.next_timeout(), now.steady + (wall - now.wall))
        if backlog.leases:
            when = min(when, next(iter(backlog.leases.values())).deadline)
        if when < group.alarm:
            group.alarm = when
            heapq.heappush(self._alarms, (when, client.name))

    def _group(self, client: ClientId) -> NodeGroup:
        group = self._groups.get(client.name)
        if group is None:
            group = self._groups[client.name] = NodeGroup()
        return group

    def _node(self, client: ClientId, name: str, pulls: bool, now: ClockReading) -> Node:
        nodes = self._group(client).nodes
        node = nodes.get(name)
        if node is None:
            if len(nodes) >= MAX_NODES:
                raise Refusal("limit_reached", f"{client.name!r} has {MAX_NODES:,} nodes, which is the limit")
            return self._add_node(client, name, pulls, now)
        if node.pulls != pulls:
            raise Refusal("invalid", f"the node name {name!r} is in use on the other transport")
        node.back_by, node.from_before_restart = None, False
        self.heard(node, now)
        self._watch(node)
        return node

    def _add_node(self, client: ClientId, name: str, pulls: bool, now: ClockReading) -> Node:
        node = self._group(client).nodes[name] = Node(client, name, pulls, now)
        self._watch(node)
        return node

    def _await_return(self, node: Node, now: ClockReading) -> None:
        node.back_by = now.steady + self._policy.reconnect_grace
        self._watch(node)

    def _offer_to(self, node: Node) -> None:
        """Note that the node may take events that it could not before."""
        self._group(node.client).requests.line_up(*node.requests)
        self._ledger.mark_dirty(node.client)

    def _watch(self, node: Node) -> None:
        group = self._group(node.client)
        group.next_loss = min(group.next_loss, self._lost_at(node))
        self._ledger.mark_dirty(node.client)

    def _add_request(self, request: CreditRequest) -> CreditRequest:
        request.node.requests.append(request)
        self._group(request.node.client).requests.add(request)
        return request

    def _remove_request(self, request: CreditRequest) -> None:
        request.node.requests.remove(request)
        self._group(request.node.client).requests.remove(request)


def _is_live(node: Node) -> bool:
    return node.back_by is None and not node.from_before_restart
