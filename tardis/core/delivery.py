"""Nodes coming and going, what they say about their leases, and everything that happens with time."""

import heapq
import math
from collections import deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from random import Random

from tardis.core.client import ClientId
from tardis.core.leases import Answer, Leases, Nack, Outcome, current
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.core.nodes import Node, Outlet, Taker
from tardis.core.sharing import Sharing
from tardis.errors import Refusal

AT_ONCE = 2000
"""Timers that fire, or leases that run out, for one id in one step, so that a mass of them stalls nothing."""
WALL_CHECK = 1.0
"""The wall clock can jump, so a wait for a scheduled time is never longer than this."""
MAX_NODES = 10_000


@dataclass
class Crew:
    """The nodes of one client id."""

    nodes: dict[str, Node] = field(default_factory=dict)
    takers: deque[Taker] = field(default_factory=deque)
    next_loss: float = math.inf
    """No node can time out before this."""
    alarm: float = math.inf
    """When this id is next looked at."""


class Delivery:
    """Every lease in the ledger belongs to a node here, and ends when that node is dropped."""

    def __init__(self, ledger: Ledger, random: Random) -> None:
        self.leases = Leases(ledger, random)
        self._ledger = ledger
        self._policy = ledger.policy
        self._sharing = Sharing(ledger, random)
        self._crews: dict[str, Crew] = {}
        self._alarms: list[tuple[float, str]] = []

    def start(self, now: Moment) -> None:
        """Begin serving after recovery. The nodes that held leases get their grace from now."""
        for client in self._ledger.clients.values():
            self.leases.renew(client, list(client.backlog.leases), now)
            for name, held in client.backlog.leased_to.items():
                node = self._add_node(client, name, client.backlog.leases[next(iter(held))].pulled, now)
                node.from_before_restart = True
                if not node.pulls:
                    self._await_return(node, now)
            self._ledger.stirred[client] = None

    def nodes(self, client: ClientId) -> list[Node]:
        """The live ones: connected, or pulling."""
        nodes = self._crew(client).nodes.values()
        return [node for node in nodes if node.back_by is None and not node.from_before_restart]

    def declared(self, client: ClientId) -> set[str]:
        return {pattern for node in self.nodes(client) for pattern in node.patterns}

    def require_no_nodes(self, client: ClientId) -> None:
        """A node between two pulls does not count: it may never pull again."""
        if takers := self._crew(client).takers:
            raise Refusal("still_declared", f"{client.name!r} has a live node, {takers[0].node.name!r}; stop it first")

    def forget(self, client: ClientId) -> None:
        self.require_no_nodes(client)
        del self._crews[client.name]

    def connect(
        self, client: ClientId, name: str, holding: Collection[str], outlet: Outlet, now: Moment
    ) -> tuple[Taker, Answer]:
        """A library node arrives, or returns. It keeps the leases that it names; the rest never started."""
        node = self._node(client, name, False, now)
        for old in list(node.takers):
            self._remove_taker(old)
            old.outlet.drop("the same node connected again")
        answer = Answer()
        held = client.backlog.leased_to.get(name, {})
        kept = {seq for seq in current(client.backlog, holding, answer) if seq in held}
        self.leases.release(client, [seq for seq in held if seq not in kept], now)
        self.leases.renew(client, sorted(kept), now)
        return self._add_taker(Taker(node, outlet)), answer

    def pull(
        self, client: ClientId, name: str, patterns: frozenset[str], most: int, outlet: Outlet, now: Moment
    ) -> Taker:
        node = self._node(client, name, True, now)
        node.patterns |= patterns
        return self._add_taker(Taker(node, outlet, patterns, most))

    def declare(self, taker: Taker, patterns: frozenset[str]) -> None:
        taker.patterns = taker.node.patterns = patterns
        self._ledger.stirred[taker.node.client] = None

    def set_credit(self, taker: Taker, credit: int) -> None:
        taker.credit = credit
        self._ledger.stirred[taker.node.client] = None

    def heard(self, node: Node, now: Moment) -> None:
        node.heard = now
        if node.stalled:
            node.stalled = False
            self._ledger.stirred[node.client] = None

    def disconnect(self, taker: Taker, now: Moment, *, goodbye: bool = False) -> None:
        node = taker.node
        if taker not in node.takers:
            return
        self._remove_taker(taker)
        if node.pulls:
            return
        if goodbye:
            self.leases.release(node.client, list(node.client.backlog.leased_to.get(node.name, ())), now)
        if node.name in node.client.backlog.leased_to:
            self._await_return(node, now)
        else:
            del self._crew(node.client).nodes[node.name]

    def settle(
        self,
        client: ClientId,
        now: Moment,
        *,
        ack: Sequence[str] = (),
        nack: Sequence[Nack] = (),
        release: Sequence[str] = (),
        extend: Sequence[str] = (),
    ) -> Answer:
        answer = Answer()
        self.leases.ack(client, ack, answer, now)
        for failure in nack:
            self.leases.nack(client, failure, answer, now)
        self.leases.release(client, current(client.backlog, release, answer), now)
        self.leases.renew(client, current(client.backlog, extend, answer), now)
        for name in answer.nodes:
            self.heard(self._crew(client).nodes[name], now)
        return answer

    def share(self, now: Moment) -> None:
        """Lease ready events to nodes, for every id that has changed."""
        stirred, self._ledger.stirred = self._ledger.stirred, {}
        for client in stirred:
            crew = self._crew(client)
            if crew.takers and "*" not in client.paused and self._sharing.share(client, crew.takers, now):
                self._ledger.stirred[client] = None
            self._set_alarm(client, crew, now)

    def tick(self, now: Moment) -> None:
        while self._alarms and self._alarms[0][0] <= now.steady:
            when, name = heapq.heappop(self._alarms)
            crew = self._crews.get(name)
            if crew is not None and crew.alarm == when:
                crew.alarm = math.inf
                client = self._ledger.clients[name]
                self._drop_lost_nodes(client, crew, now)
                self._expire_leases(client, crew, now)
                self._fire_timers(client, now)
                self._ledger.stirred[client] = None

    def _drop_lost_nodes(self, client: ClientId, crew: Crew, now: Moment) -> None:
        if crew.next_loss > now.steady:
            return
        for node in [node for node in crew.nodes.values() if self._lost_at(node) <= now.steady]:
            outcome: Outcome = "restarted" if node.from_before_restart else "lost"
            if node.from_before_restart:
                reason = "the router restarted, and the node did not come back"
            elif node.back_by is not None:
                reason = f"the node lost its connection and was not back in {self._policy.reconnect_grace:g} s"
            else:
                reason = f"the node was silent for {self._policy.node_timeout:g} s"
            for taker in list(node.takers):
                self._remove_taker(taker)
                taker.outlet.drop(reason)
            for seq in list(client.backlog.leased_to.get(node.name, ())):
                self.leases.fail(client, seq, outcome, reason, now)
            del crew.nodes[node.name]
        crew.next_loss = min(map(self._lost_at, crew.nodes.values()), default=math.inf)

    def _lost_at(self, node: Node) -> float:
        return node.heard.steady + self._policy.node_timeout if node.back_by is None else node.back_by

    def _expire_leases(self, client: ClientId, crew: Crew, now: Moment) -> None:
        expired: list[tuple[int, Node]] = []
        for seq, lease in client.backlog.leases.items():
            if lease.deadline > now.steady or len(expired) == AT_ONCE:
                break
            expired.append((seq, crew.nodes[lease.node]))
        for seq, node in expired:
            if node.back_by is not None:
                self.leases.renew(client, [seq], now)  # It cannot renew while away; its grace decides.
                continue
            # A waiting pull is itself a sign of life, and may come from another process under this name.
            node.stalled = not node.pulls
            reason = f"no answer within {self._policy.ack_timeout:g} s (delivery.ack_timeout)"
            self.leases.fail(client, seq, "expired", reason, now)

    def _fire_timers(self, client: ClientId, now: Moment) -> None:
        for seq in client.backlog.backing_off.take_due(now.steady, AT_ONCE):
            client.backlog.retry(seq)
        if seqs := client.backlog.delayed.take_due(now.wall, AT_ONCE):
            self._ledger.record({"op": "due", "client": client.name, "seqs": seqs, "time": stamp(now.wall)}, now)

    def _set_alarm(self, client: ClientId, crew: Crew, now: Moment) -> None:
        backlog = client.backlog
        when = min(crew.next_loss, backlog.backing_off.next_time())
        if backlog.leases:
            when = min(when, next(iter(backlog.leases.values())).deadline)
        if backlog.delayed.due:
            when = min(when, now.steady + min(WALL_CHECK, backlog.delayed.next_time() - now.wall))
        if when < crew.alarm:
            crew.alarm = when
            heapq.heappush(self._alarms, (when, client.name))

    def _crew(self, client: ClientId) -> Crew:
        crew = self._crews.get(client.name)
        if crew is None:
            crew = self._crews[client.name] = Crew()
        return crew

    def _node(self, client: ClientId, name: str, pulls: bool, now: Moment) -> Node:
        nodes = self._crew(client).nodes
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

    def _add_node(self, client: ClientId, name: str, pulls: bool, now: Moment) -> Node:
        node = self._crew(client).nodes[name] = Node(client, name, pulls, now)
        self._watch(node)
        return node

    def _await_return(self, node: Node, now: Moment) -> None:
        node.back_by = now.steady + self._policy.reconnect_grace
        self._watch(node)

    def _watch(self, node: Node) -> None:
        crew = self._crew(node.client)
        crew.next_loss = min(crew.next_loss, self._lost_at(node))
        self._ledger.stirred[node.client] = None

    def _add_taker(self, taker: Taker) -> Taker:
        taker.node.takers.append(taker)
        self._crew(taker.node.client).takers.append(taker)
        return taker

    def _remove_taker(self, taker: Taker) -> None:
        taker.node.takers.remove(taker)
        self._crew(taker.node.client).takers.remove(taker)
