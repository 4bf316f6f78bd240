"""How a lease ends, or goes on: ack, nack, release, renewal, and failure without an answer."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from random import Random
from typing import NamedTuple
from zlib import crc32

from tardis import records
from tardis.core.client import ClientId
from tardis.core.clock import ClockReading, stamp
from tardis.core.columns import cut
from tardis.core.ledger import Ledger
from tardis.core.queue.attempts import LOSSES_TO_SUSPECT
from tardis.core.queue.backlog import Backlog
from tardis.core.queue.leases import Lease
from tardis.core.queue.rules import Rule
from tardis.records import Outcome
from tardis_client.protocol import shorten_error

LEASES_AT_ONCE = 4096
NACKS_AT_ONCE = 200
JITTER = 0.2
"""A back-off is up to this much longer than its doubling says, and never longer than `retry_max`."""


class Nack(NamedTuple):
    """A node's report that an attempt failed. With `reject`, the event becomes a dead letter at once."""

    lease: str
    error: str | None = None
    delay: float | None = None
    reject: bool = False


class Split(NamedTuple):
    """A node's report that a batch failed, and that it does not know which event is to blame."""

    leases: Sequence[str]
    error: str | None = None


class Reports(NamedTuple):
    """What one request says about leases."""

    ack: Sequence[str] = ()
    nack: Sequence[Nack] = ()
    release: Sequence[str] = ()
    extend: Sequence[str] = ()
    split: Sequence[Split] = ()

    def parts(self) -> list["Reports"]:
        """The same, in requests that are quick to handle."""
        leases = len(self.ack) + len(self.release) + len(self.extend)
        if len(self.nack) <= NACKS_AT_ONCE and leases <= LEASES_AT_ONCE and not self.split:
            return [self]
        return [
            *(Reports(ack=part) for part in cut(self.ack, LEASES_AT_ONCE)),
            *(Reports(nack=part) for part in cut(self.nack, NACKS_AT_ONCE)),
            *(Reports(split=[split]) for split in self.split),
            *(Reports(release=part) for part in cut(self.release, LEASES_AT_ONCE)),
            *(Reports(extend=part) for part in cut(self.extend, LEASES_AT_ONCE)),
        ]


@dataclass
class Settlement:
    """What the router made of the lease tokens in one request."""

    unknown: list[str] = field(default_factory=list)
    """Tokens that name no unfinished event of this id."""
    stale: list[str] = field(default_factory=list)
    """Tokens whose lease had ended, and which changed nothing."""
    nodes: set[str] = field(default_factory=set)
    """Who held the current leases among them."""

    def plus(self, other: "Settlement") -> "Settlement":
        return Settlement(self.unknown + other.unknown, self.stale + other.stale, self.nodes | other.nodes)


def current(backlog: Backlog, tokens: Iterable[str], settlement: Settlement) -> list[int]:
    """The seqs of the tokens that name a current lease. The other tokens are noted in the settlement."""
    seqs, leases, last = [], backlog.leases, None
    for token in tokens:
        grant, _, digits = token.partition("-")
        seq = int(digits) if digits.isdecimal() else 0
        lease = leases.get(seq)
        if lease is not None and lease.grant == grant:
            seqs.append(seq)
            if lease is not last:
                settlement.nodes.add(lease.node)
                last = lease
        elif backlog.attempts_at(seq).has_grant(grant):
            settlement.stale.append(token)
        else:
            settlement.unknown.append(token)
    return seqs


class Settler:
    """Decides what becomes of an event when its lease ends: it is finished, retried, or made a dead letter."""

    def __init__(self, ledger: Ledger, random: Random) -> None:
        self._ledger = ledger
        self._random = random

    def ack(self, client: ClientId, tokens: Iterable[str], settlement: Settlement, now: ClockReading) -> None:
        stale = len(settlement.stale)
        seqs = current(client.backlog, tokens, settlement)
        if seqs:
            self._ledger.record({"op": "ack", "client": client.name, "seqs": seqs, "time": stamp(now.wall)}, now)
        # The work was done, however late: the event is finished, but a newer lease on it runs its course.
        for grant, late in groupby(settlement.stale[stale:], lambda token: token.partition("-")[0]):
            seqs, time = [int(token.partition("-")[2]) for token in late], stamp(now.wall)
            self._ledger.record({"op": "ack", "client": client.name, "seqs": seqs, "time": time, "late": grant}, now)
        del settlement.stale[stale:]

    def nack(self, client: ClientId, nack: Nack, settlement: Settlement, now: ClockReading) -> None:
        for seq in current(client.backlog, [nack.lease], settlement):
            self.fail(client, seq, "rejected" if nack.reject else "failed", nack.error, now, nack.delay)

    def split(self, client: ClientId, split: Split, settlement: Settlement, now: ClockReading) -> None:
        """Have a batch come again in halves, with no attempt counted. An event that is alone has failed."""
        seqs, error = current(client.backlog, dict.fromkeys(split.leases), settlement), split.error
        if len(split.leases) == 1 and seqs:
            self.fail(client, seqs[0], "failed", error, now)
        elif seqs:
            record: records.Release = {"op": "release", "client": client.name, "seqs": seqs, "time": stamp(now.wall)}
            self._ledger.record({**record, "split": (len(seqs) + 1) // 2, "error": error and shorten_error(error)}, now)

    def expire(self, client: ClientId, most: int, now: ClockReading) -> int:
        """Drop up to so many events that have expired. Returns how many there were."""
        if seqs := client.backlog.take_expired(now, most):
            self._ledger.record({"op": "expired", "client": client.name, "seqs": seqs, "time": stamp(now.wall)}, now)
        return len(seqs)

    def renew(self, client: ClientId, seqs: Iterable[int], now: ClockReading) -> None:
        for seq in seqs:
            client.backlog.renew(seq, now.steady + self._ledger.policy.ack_timeout)

    def release(self, client: ClientId, seqs: list[int], now: ClockReading) -> None:
        """Take back events that were never started. That costs them no attempt."""
        if seqs:
            self._ledger.record({"op": "release", "client": client.name, "seqs": seqs, "time": stamp(now.wall)}, now)

    def lose(self, client: ClientId, seqs: list[int], outcome: Outcome, reason: str, now: ClockReading) -> None:
        """End the leases of a node that is gone.

        Those that were suspects already are counted apart from those that become suspects now. Otherwise the events
        that go down beside a suspect would refill its group as fast as it is halved.
        """
        losses = {seq: min(client.backlog.attempts_at(seq).losses, LOSSES_TO_SUSPECT) for seq in seqs}
        groups = Counter(losses.values())
        for seq in seqs:
            self.fail(client, seq, outcome, reason, now, suspects=groups[losses[seq]] if outcome == "lost" else None)

    def fail(
        self,
        client: ClientId,
        seq: int,
        outcome: Outcome,
        error: str | None,
        now: ClockReading,
        delay: float | None = None,
        suspects: int | None = None,
        in_batch_of: int = 1,
    ) -> None:
        lease, before = client.backlog.leases[seq], client.backlog.attempts_at(seq)
        # Innocent events go down with a poisonous one, so a loss counts only when there were no others.
        counts = lease.alone if outcome == "lost" else outcome in ("failed", "rejected", "expired") and in_batch_of == 1
        failures = before.failures + counts
        losses = 0 if outcome in ("failed", "rejected") else before.losses + (outcome == "lost")
        rule = client.backlog.rule_of(seq)
        limit = rule.max_attempts
        if delay is None:
            delay = self._back_off(failures, rule, lease) if counts else 0.0
        record: records.Fail = {
            "op": "fail",
            "client": client.name,
            "seq": seq,
            "attempt": before.made + 1,
            "grant": lease.grant,
            "node": lease.node,
            "started": lease.started,
            "time": stamp(now.wall),
            "outcome": outcome,
            "failures": failures,
            "losses": losses,
            "suspects": suspects or before.suspects,
            "wait": delay,
            "dead": outcome == "rejected" or (counts and limit is not None and failures >= limit),
            "error": error and shorten_error(error),
        }
        if in_batch_of > 1:
            record["split"] = (in_batch_of + 1) // 2
        self._ledger.record(record, now)

    def _back_off(self, failures: int, rule: Rule, lease: Lease) -> float:
        first, longest = rule.backoff or (self._ledger.policy.retry_first, self._ledger.policy.retry_max)
        wait = first * 2.0 ** min(failures - 1, 64)
        # The events of a batch share their jitter, so that they come back together.
        jitter = 1 + JITTER * (crc32(lease.grant.encode()) / 2**32 if lease.batch else self._random.random())
        # It goes downward at the cap, so that events which failed together still spread out there.
        return wait * jitter if wait * (1 + JITTER) <= longest else min(wait, longest / jitter)
