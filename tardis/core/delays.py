"""The two ends of a delay: the event comes due, or it is cancelled."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from tardis import records
from tardis.core.clock import ClockReading, stamp
from tardis.core.events import NewEvents, as_fields
from tardis.core.ledger import Ledger
from tardis.core.submission import Permit, require_own
from tardis.errors import Refusal


def come_due(ledger: Ledger, seqs: Sequence[int], now: ClockReading) -> None:
    """Give delayed events, in this order, to the client ids that subscribe to them now."""
    delayed, pointers = ledger.delayed, ledger.events.pointers(seqs)
    audiences = {seq: (delayed.recipients(seq), delayed.excluded_from(seq)) for seq in seqs}
    for (to, excluded), alike in groupby(seqs, audiences.__getitem__):
        events = [delayed.reference(seq, pointers[seq]) for seq in alike]
        ledger.record({"op": "due", "to": to, "excluded": excluded, "time": stamp(now.wall), **as_fields(events)}, now)


def cancellable(ledger: Ledger, seqs: Iterable[int], permit: Permit) -> list[int]:
    """Those that are still delayed. It is refused unless the asker may publish their types, which it is not told."""
    types = {seq: event_type for seq in seqs if (event_type := ledger.delayed.type_of(seq))}
    for event_type, seq in {event_type: seq for seq, event_type in types.items()}.items():
        try:
            permit(event_type)
        except Refusal as refusal:
            raise Refusal(refusal.code, f"cancelling event {seq} takes the right to publish its type") from None
    return sorted(types)


def timers_to_cancel(ledger: Ledger, name: str, key: str | None, permit: Permit) -> list[int]:
    """The timer with this name and key, or with no key given, those under every key.

    It is refused unless the asker may publish their types, which it is not told.
    """
    if key is not None and ledger.shard:
        require_own(ledger.shard, "key", key)
    by_key = ledger.delayed.timers_named(name)
    seqs = list(by_key.values()) if key is None else [by_key[key]] if key in by_key else []
    _require_right(ledger, seqs, permit, f"cancelling the timer {name!r}")
    return seqs


def require_right_to_replace(ledger: Ledger, name: str, key: str | None, permit: Permit) -> None:
    if seq := ledger.delayed.timers_named(name).get(key):
        _require_right(ledger, [seq], permit, f"replacing the timer {name!r}")


def replaced_by(ledger: Ledger, events: NewEvents) -> list[int]:
    """The timers whose places these events will take, once they are recorded. Some may be among them."""
    replaced = []
    newest: dict[tuple[str, str | None], int | None] = {}
    for seq, key, due in zip(events.seqs, events.keys, events.dues, strict=True) if events.options else ():
        if seq in events.options and (name := events.options[seq].get("timer")):
            if earlier := newest.get((name, key), ledger.delayed.timers_named(name).get(key)):
                replaced.append(earlier)
            newest[name, key] = seq if due else None
    return replaced


def _require_right(ledger: Ledger, seqs: list[int], permit: Permit, action: str) -> None:
    try:
        for event_type in filter(None, set(map(ledger.delayed.type_of, seqs))):
            permit(event_type)
    except Refusal as refusal:
        raise Refusal(refusal.code, f"{action} takes the right to publish the type of its event") from None


def cancel_record(seqs: Iterable[int], now: ClockReading) -> records.Cancel:
    return {"op": "cancel", "seqs": sorted(seqs), "time": stamp(now.wall)}
