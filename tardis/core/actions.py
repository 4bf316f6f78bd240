"""What an operator can do to a client id, and the states in which its events are shown."""

from collections.abc import Collection
from typing import Literal

from tardis.core.client import ClientId
from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.errors import Refusal
from tardis_client.protocol import MAX_BATCH, matches

Action = Literal["hurry", "bury", "resend", "discard"]
State = Literal["waiting", "blocked", "paused", "catching_up", "delayed", "in_flight", "backing_off", "dead"]

MAX_PAUSED = 256


def state_of(client: ClientId, seq: int) -> State | None:
    """None if the id does not hold the event."""
    backlog = client.backlog
    if seq not in backlog.pending:
        return "dead" if seq in backlog.dead else None
    if seq in backlog.leases:
        return "in_flight"
    if seq in backlog.delayed.due:
        return "delayed"
    if seq in backlog.backing_off.due:
        return "backing_off"
    if seq in backlog.held:
        return "catching_up"
    if seq in backlog.lines.ahead:
        return "blocked"
    return "paused" if client.paused and client.paused & client.lane_for(backlog.pending[seq]) else "waiting"


def act_on(ledger: Ledger, action: Action, client: ClientId, seqs: list[int], now: Moment) -> None:
    for start in range(0, len(seqs), MAX_BATCH):
        some = seqs[start : start + MAX_BATCH]
        ledger.record({"op": action, "client": client.name, "seqs": some, "time": stamp(now.wall)}, now)


def pause(ledger: Ledger, client: ClientId, patterns: Collection[str], now: Moment) -> None:
    """Events that match go on collecting, and none is leased. Those in flight finish."""
    paused = client.paused.union(patterns)
    if len(paused) > MAX_PAUSED:
        raise Refusal("limit_reached", f"a client id can have {MAX_PAUSED} paused patterns at most")
    ledger.record({"op": "pause", "client": client.name, "types": sorted(paused)}, now)


def resume(ledger: Ledger, client: ClientId, patterns: Collection[str], now: Moment) -> None:
    """Ends each pause that the patterns cover. Part of a wider pause cannot be resumed."""
    left = sorted(p for p in client.paused if not any(matches(pattern, p) for pattern in patterns))
    for pattern in patterns:
        if wider := [p for p in left if matches(p, pattern)]:
            raise Refusal("not_paused", f"{pattern!r} is paused as part of {wider[0]!r}; resume that")
    ledger.record({"op": "pause", "client": client.name, "types": left}, now)
