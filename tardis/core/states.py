"""The state of each (client id, key): its labels, its times, and where the texts of its fields are."""

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import NamedTuple

from tardis.core.moment import Moment, stamp, unstamp
from tardis.core.timers import Timers
from tardis.place import Place, Record, position_of, size_of

HEAD = ""
"""The head is kept as a field, under a name that no other can have."""

Range = tuple[int, int]


class State(NamedTuple):
    """All but `fields` is replaced, never changed, so a checkpoint copies only that."""

    fields: dict[str, Place]
    labels: tuple[str, ...] = ()
    updated: str = ""
    expires: str | None = None
    damaged: bool = False

    @property
    def entries(self) -> int:
        return 1 + len(self.fields) + len(self.labels)


class Table:
    """One client id's states."""

    def __init__(self) -> None:
        self.states: dict[str, State] = {}
        self.labelled: dict[str, set[str]] = {}  # label -> keys


class States:
    """`entries`, `expiries` and each table's `labelled` always agree with the states.

    The methods that take a record apply it. Like the ledger, they assume no earlier record.
    """

    def __init__(self) -> None:
        self.tables: dict[str, Table] = {}  # only of the ids that have ever had state
        self.changes = 0
        """The number of the last commit that changed state. A number that no record bears shows a loss."""
        self.entries = 0
        self.dropped = 0
        """States that have gone since the start, each of which may have freed a segment."""
        self.expiries: Timers[tuple[str, str]] = Timers()  # on the wall clock
        self.assessed: list[Range] = []
        """Damage that an earlier start has turned into marks already."""

    def get(self, client: str, key: str) -> State | None:
        table = self.tables.get(client)
        return table.states.get(key) if table else None

    def count(self, client: str) -> int:
        return len(self.tables[client].states) if client in self.tables else 0

    def change(self, record: Record) -> None:
        client, key = record["client"], record["key"]
        self.changes = max(self.changes, record["change"])
        if "gone" in record:
            self.put(client, key, None)
            return
        old = self.get(client, key)
        fields = {} if old is None or "clear" in record else old.fields
        for name in record.get("delete", ()):
            self.entries -= fields.pop(name, None) is not None
        labels = tuple(map(sys.intern, record["labels"]))
        self.put(client, key, State(fields, labels, record["time"], record.get("expires"), "damaged" in record))

    def set_field(self, record: Record, place: Place, now: Moment) -> None:
        state = self.get(record["client"], record["key"])
        if state is None:
            self.put(record["client"], record["key"], state := State({}, updated=stamp(now.wall)))
        self.changes = max(self.changes, record.get("change", 0))
        self.entries += record["name"] not in state.fields
        state.fields[record["name"]] = place

    def mark(self, record: Record) -> None:
        """A marked state does not expire: the commit that would have kept it may be what was lost."""
        lost = overlaps(record["lost"])
        for key in record["keys"]:
            old = self.get(record["client"], key) or State({}, updated=record["time"])
            fields = {name: place for name, place in old.fields.items() if not lost(place)}
            self.put(record["client"], key, old._replace(fields=fields, expires=None, damaged=True))

    def drop(self, client: str, keys: Iterable[str]) -> None:
        for key in keys:
            self.put(client, key, None)

    def remove(self, client: str) -> None:
        if client in self.tables:
            self.drop(client, list(self.tables[client].states))
            del self.tables[client]

    def put(self, client: str, key: str, new: State | None) -> None:
        table = self.tables.get(client) or self.tables.setdefault(client, Table())
        old = table.states.get(key)
        self.entries += (new.entries if new else 0) - (old.entries if old else 0)
        before, after = old.labels if old else (), new.labels if new else ()
        if before != after:
            for label in before:
                table.labelled[label].discard(key)
                if not table.labelled[label]:
                    del table.labelled[label]
            for label in after:
                table.labelled.setdefault(label, set()).add(key)
        if old and old.expires:
            self.expiries.cancel((client, key))
        if new and new.expires:
            self.expiries.start((client, key), unstamp(new.expires))
        if new:
            table.states[key] = new
        elif old:
            del table.states[key]
            self.dropped += 1

    def within(self, stretches: Iterable[Range]) -> Iterator[tuple[str, str]]:
        """The client id and key of each state that has a text in these parts of the journal."""
        lost = overlaps(stretches)
        for client, table in self.tables.items():
            yield from ((client, key) for key, state in table.states.items() if any(map(lost, state.fields.values())))


def overlaps(stretches: Iterable[Range]) -> Callable[[Place], bool]:
    ranges = sorted(stretches)
    starts, reach = [start for start, _ in ranges], list(accumulate((end for _, end in ranges), max, initial=0))

    def test(place: Place) -> bool:
        position = position_of(place)
        return position < reach[bisect_left(starts, position + size_of(place))]

    return test
