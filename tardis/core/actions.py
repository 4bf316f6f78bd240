"""What an operator can do to a client id."""

from collections.abc import Collection, Sequence

from tardis.core.client import ClientId
from tardis.core.clock import ClockReading, stamp
from tardis.core.ledger import Ledger
from tardis.core.seq_set import SeqSet
from tardis.errors import Refusal
from tardis.records import Action, Replay
from tardis_client.protocol import MAX_BATCH, matches

MAX_PAUSED = 256
MAX_REPLAYS = 16


def act_on(ledger: Ledger, action: Action, client: ClientId, seqs: list[int], now: ClockReading) -> None:
    for start in range(0, len(seqs), MAX_BATCH):
        some = seqs[start : start + MAX_BATCH]
        ledger.record({"op": action, "client": client.name, "seqs": some, "time": stamp(now.wall)}, now)


def pause(ledger: Ledger, client: ClientId, patterns: Collection[str], now: ClockReading) -> None:
    """Stop leasing the events that match. They go on collecting, and those in flight finish."""
    paused = client.paused.union(patterns)
    if len(paused) > MAX_PAUSED:
        raise Refusal("limit_reached", f"a client id can have {MAX_PAUSED} paused patterns at most")
    ledger.record({"op": "pause", "client": client.name, "types": sorted(paused)}, now)


def pauses_ended_by(client: ClientId, patterns: Collection[str], *, exact: bool) -> list[str]:
    """The pauses that the patterns cover, or if `exact`, that they are. Part of a wider pause cannot be resumed."""
    ending = {p for p in client.paused if (p in patterns if exact else any(matches(each, p) for each in patterns))}
    for pattern in patterns:
        if wider := [p for p in sorted(client.paused - ending) if matches(p, pattern)]:
            raise Refusal("not_paused", f"{pattern!r} is paused as part of {wider[0]!r}; resume that")
    return sorted(ending)


def resume(
    ledger: Ledger, client: ClientId, patterns: Collection[str], now: ClockReading, *, exact: bool = False
) -> None:
    left = client.paused.difference(pauses_ended_by(client, patterns, exact=exact))
    ledger.record({"op": "pause", "client": client.name, "types": sorted(left)}, now)


def replay(
    ledger: Ledger,
    client: ClientId,
    types: Sequence[str],
    since: str,
    until: str,
    now: ClockReading,
    only: SeqSet | None = None,
) -> None:
    if len(client.catch_ups) >= MAX_REPLAYS:
        raise Refusal("limit_reached", f"{client.name!r} has {MAX_REPLAYS} replays waiting, which is the limit")
    record: Replay = {"op": "replay", "client": client.name, "types": list(types), "since": since, "until": until}
    if only is not None:
        record["only"] = only.as_record()
    ledger.record(record, now)


def remove(ledger: Ledger, client: ClientId, now: ClockReading) -> None:
    """Remove a client id. Its last events are discarded by seq first, so that their traces say so."""
    act_on(ledger, "discard", client, [*client.backlog.pending(), *client.backlog.dead()], now)
    ledger.record({"op": "remove", "client": client.name}, now)
