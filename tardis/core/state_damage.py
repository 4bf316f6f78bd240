"""Which keys' states damage to the journal may have touched. State has no second copy, so they are marked."""

from collections import Counter
from collections.abc import Iterable, Sequence

from tardis.core.ledger import Ledger
from tardis.core.moment import Moment, stamp
from tardis.core.states import Range
from tardis.place import Record
from tardis_client.protocol import MAX_BATCH

Key = tuple[str, str]
"""A client id and a key."""


def mark(ledger: Ledger, keys: Iterable[Key], lost: Sequence[Range], now: Moment) -> None:
    """Texts that lie in the `lost` stretches are dropped from these states."""
    by_client: dict[str, list[str]] = {}
    for client, key in keys:
        by_client.setdefault(client, []).append(key)
    for client, own in by_client.items():
        for start in range(0, len(own), MAX_BATCH):
            record = {"op": "state_damaged", "client": client, "keys": own[start : start + MAX_BATCH]}
            ledger.record(record | {"lost": lost, "time": stamp(now.wall)}, now)


class Assessment:
    """Is shown every whole record that a start has replayed, and works out which commits lack a part.

    What is left of a commit names its key. One that is gone altogether took its ack with it, so its event is
    unfinished again. If events are gone too, it could have been any key's.
    """

    def __init__(self, last_seq: int, changes: int, damaged: Sequence[Range]) -> None:
        """`last_seq` and `changes` are those of the checkpoint."""
        self._after_seq, self._after_change = last_seq, changes
        self._damage_ends = max(end for _, end in damaged)
        self._seq_after_damage: int | None = None
        self._events: set[int] = set()
        self._keys: dict[int, Key] = {}  # by change
        self._parts: Counter[int] = Counter()
        self._acks: dict[int, tuple[int, list[int]]] = {}  # change -> its other lines, and the events it stored

    def see(self, position: int, record: Record) -> None:
        if record["op"] in ("event", "copy"):
            self._events.add(record["seq"])
        elif record["op"] == "commit" and position >= self._damage_ends and self._seq_after_damage is None:
            self._seq_after_damage = record["last_seq"]
        elif change := record.get("change"):
            if "key" in record:
                self._keys[change] = record["client"], record["key"]
            if record["op"] == "ack":
                self._acks[change] = record["parts"], [seq for _, seq, known in record["emitted"] if not known]
            else:
                self._parts[change] += 1

    def verdict(self, ledger: Ledger, now: Moment) -> tuple[set[Key], bool]:
        """The keys in doubt, and whether whole commits may be gone."""
        keys = {key for change, key in self._keys.items() if not self._is_whole(change)}
        # Each batch's end gives the count so far. With none after the damage, the count itself is in doubt.
        vanished = self._seq_after_damage is None or len(self._keys) < ledger.states.changes - self._after_change
        if vanished:
            last_seq = ledger.last_seq if self._seq_after_damage is None else self._seq_after_damage
            any_key = not self._events.issuperset(range(self._after_seq + 1, last_seq + 1))
            for name, table in ledger.states.tables.items():
                backlog = ledger.client(name).backlog
                for seq, key in backlog.keys.items():
                    if seq <= last_seq and backlog.delayed.due.get(seq, 0) <= now.wall:
                        keys.add((name, key))
                keys.update((name, key) for key in (table.states if any_key else ()))
        return {key for key in keys if key[0] in ledger.clients}, vanished

    def _is_whole(self, change: int) -> bool:
        parts, emitted = self._acks.get(change, (None, ()))
        return parts == self._parts[change] and self._events.issuperset(emitted)
