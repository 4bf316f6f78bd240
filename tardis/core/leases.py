"""How a lease ends, or goes on: ack, nack, release, renewal, and failure without an answer."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from random import Random
from typing import Literal, NamedTuple

from tardis.core.backlog import Backlog
from tardis.core.client import ClientId
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis_client.protocol import shorten_error

Outcome = Literal["failed", "rejected", "expired", "lost", "restarted", "unread"]

JITTER = 0.2
"""A back-off is up to this much longer than its doubling says, and never longer than `retry_max`."""


class Nack(NamedTuple):
    lease: str
    error: str | None = None
    delay: float | None = None
    reject: bool = False


@dataclass
class Answer:
    unknown: list[str] = field(default_factory=list)
    """Tokens that name no unfinished event of this id."""
    stale: list[str] = field(default_factory=list)
    """Tokens whose lease had ended, and which changed nothing."""
    nodes: set[str] = field(default_factory=set)
    """Who held the current leases among them."""


def current(backlog: Backlog, tokens: Iterable[str], answer: Answer) -> list[int]:
    """The events whose leases these are now. The other tokens are noted in the answer."""
    seqs, leases, last = [], backlog.leases, None
    for token in tokens:
        grant, _, digits = token.partition("-")
        seq = int(digits) if digits.isdecimal() else 0
        lease = leases.get(seq)
        if lease is not None and lease.grant == grant:
            seqs.append(seq)
            if lease is not last:
                answer.nodes.add(lease.node)
                last = lease
        elif seq in backlog.attempts and backlog.attempts_at(seq).has_grant(grant):
            answer.stale.append(token)
        else:
            answer.unknown.append(token)
    return seqs


class Leases:
    def __init__(self, ledger: Ledger, random: Random) -> None:
        self._ledger = ledger
        self._random = random

    def ack(self, client: ClientId, tokens: Iterable[str], answer: Answer, now: Moment) -> None:
        stale = len(answer.stale)
        seqs = current(client.backlog, tokens, answer)
        if seqs:
            self._ledger.record({"op": "ack", "client": client.name, "seqs": seqs, "time": stamp(now.wall)}, now)
        # The work was done, however late: the event is finished, but a newer lease on it runs its course.
        for token in answer.stale[stale:]:
            grant, _, seq = token.partition("-")
            record = {"op": "ack", "client": client.name, "seqs": [int(seq)], "time": stamp(now.wall)}
            self._ledger.record({**record, "late": grant}, now)
        del answer.stale[stale:]

    def nack(self, client: ClientId, nack: Nack, answer: Answer, now: Moment) -> None:
        for seq in current(client.backlog, [nack.lease], answer):
            self.fail(client, seq, "rejected" if nack.reject else "failed", nack.error, now, nack.delay)

    def renew(self, client: ClientId, seqs: Iterable[int], now: Moment) -> None:
        for seq in seqs:
            client.backlog.renew(seq, now.steady + self._ledger.policy.ack_timeout)

    def release(self, client: ClientId, seqs: list[int], now: Moment) -> None:
        """Take back events that were never started. That costs them no attempt."""
        if seqs:
            record = {"op": "release", "client": client.name, "seqs": seqs, "time": stamp(now.wall)}
            self._ledger.record(record, now)

    def fail(
        self,
        client: ClientId,
        seq: int,
        outcome: Outcome,
        error: str | None,
        now: Moment,
        delay: float | None = None,
    ) -> None:
        lease, before = client.backlog.leases[seq], client.backlog.attempts_at(seq)
        # Innocent events go down with a poisonous one, so a loss counts only when there were no others.
        counts = lease.alone if outcome == "lost" else outcome in ("failed", "rejected", "expired")
        failures = before.failures + counts
        losses = 0 if outcome in ("failed", "rejected") else before.losses + (outcome == "lost")
        limit = client.max_attempts(client.backlog.pending[seq]) if seq in client.backlog.pending else None
        if delay is None:
            delay = self._back_off(failures) if counts else 0.0
        record = {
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
            "wait": delay,
            "dead": outcome == "rejected" or (counts and limit is not None and failures >= limit),
            "error": error and shorten_error(error),
        }
        self._ledger.record(record, now)

    def _back_off(self, failures: int) -> float:
        policy = self._ledger.policy
        wait = policy.retry_first * 2.0 ** min(failures - 1, 64)
        # Jitter goes downward at the cap, so that events which failed together still spread out there.
        jitter = 1 + JITTER * self._random.random()
        return wait * jitter if wait * (1 + JITTER) <= policy.retry_max else min(wait, policy.retry_max / jitter)
