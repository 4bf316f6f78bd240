"""The events that are not due yet. They belong to the router, whether or not anyone subscribes to them."""

import sys
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import compress

from tardis.core.columns import columns_of, slices
from tardis.core.event_table import EventTable
from tardis.core.events import Reference
from tardis.core.routes import Routes
from tardis.core.timers import Timers
from tardis.pointers import Pointer
from tardis.records import EventOptions, Json

CHECKPOINT_OPS = (
    "delayed_types",
    "delayed_keys",
    "delayed_times",
    "delayed_options",
    "delayed_taken",
    "delayed_excluded",
)


class DelayedEvents:
    """Every delayed event, until it comes due or is cancelled. Each holds its entry in the `EventTable` once.

    An event is meant for the client ids that subscribe to its type at the moment of asking, so a subscription
    need not be told about it. An id is excluded once an operator has sent it the event early, or discarded it there.

    A timer is a delayed event that has a name. Name and key together identify it.
    """

    def __init__(self, events: EventTable, routes: Routes) -> None:
        self._events = events
        self._routes = routes
        self._types: dict[int, str] = {}
        self._keys: dict[int, str] = {}
        self._timers: Timers[int] = Timers()  # on the wall clock
        self._options: dict[int, EventOptions] = {}
        self._named: dict[str, dict[str | None, int]] = {}  # name -> key -> seq
        self._count_named = 0
        self._excluded: dict[str, dict[int, None]] = {}  # client id -> seqs
        self._taken_early: dict[int, None] = {}
        self._by_type: Counter[str] = Counter()
        self._by_client: Counter[str] = Counter()
        self._counted_at = -1  # the version of the routes for which `_by_client` holds

    def __contains__(self, seq: int) -> bool:
        return seq in self._types

    def __len__(self) -> int:
        return len(self._types)

    def seqs(self) -> list[int]:
        return list(self._types)

    def type_of(self, seq: int) -> str | None:
        return self._types.get(seq)

    def key_of(self, seq: int) -> str | None:
        return self._keys.get(seq)

    def keys_in_use(self) -> list[str]:
        """What ties each to its shard, for those that are tied: the key, or else the timer's name."""
        return [*self._keys.values(), *(name for name, by_key in self._named.items() if None in by_key)]

    def reference(self, seq: int, pointer: Pointer) -> Reference:
        return Reference(seq, pointer, self._types[seq], self._keys.get(seq), self._options.get(seq))

    def timer_of(self, seq: int) -> str | None:
        return self._options[seq].get("timer") if seq in self._options else None

    def timers_named(self, name: str) -> Mapping[str | None, int]:
        """The seq of the timer under each key."""
        return self._named.get(name, {})

    def count_timers(self) -> int:
        return self._count_named

    def due_at(self, seq: int) -> float | None:
        return self._timers.due.get(seq)

    def recipients(self, seq: int) -> list[str]:
        """The client ids that would get the event if it came due now."""
        subscribers = self._routes.subscribers(self._types[seq])
        excluded = set(self.excluded_from(seq))
        return [name for name in subscribers if name not in excluded] if excluded else subscribers

    def excluded_from(self, seq: int) -> list[str]:
        return [name for name, seqs in self._excluded.items() if seq in seqs]

    def still_waiting(self, seqs: Iterable[int]) -> list[int]:
        """Those that cannot have started: they are not due, and no client id has taken them early."""
        return [seq for seq in seqs if seq in self._types and seq not in self._taken_early]

    def is_for(self, name: str, seq: int) -> bool:
        event_type = self._types.get(seq)
        return bool(event_type and seq not in self._excluded.get(name, ()) and self._subscribes(name, event_type))

    def seqs_for(self, name: str) -> list[int]:
        if not self.count_for(name):
            return []
        types = {event_type for event_type in self._by_type if self._subscribes(name, event_type)}
        seqs, excluded = compress(self._types, map(types.__contains__, self._types.values())), self._excluded.get(name)
        return [seq for seq in seqs if seq not in excluded] if excluded else list(seqs)

    def count_for(self, name: str) -> int:
        if self._counted_at != self._routes.version:
            self._count_again()
        return self._by_client[name]

    def count_unsubscribed(self) -> int:
        """How many have a type that nobody subscribes to."""
        return sum(count for event_type, count in self._by_type.items() if not self._routes.subscribers(event_type))

    def add(self, seq: int, event_type: str, key: str | None, due: float, options: EventOptions | None) -> None:
        """Delay an event. The caller counts this table as its holder in the `EventTable`."""
        self._types[seq] = event_type
        if key is not None:
            self._keys[seq] = key
        if options:
            self._add_options(seq, options)
        self._timers.start(seq, due)
        self._by_type[event_type] += 1
        self._count(self._routes.subscribers(event_type), 1)

    def remove(self, seqs: Iterable[int]) -> None:
        removed = []
        for seq in filter(self.__contains__, seqs):
            self._count(self.recipients(seq), -1)
            for name in self.excluded_from(seq):
                self._end_exclusion(name, seq)
            event_type = self._types.pop(seq)
            self._by_type[event_type] -= 1
            if not self._by_type[event_type]:
                del self._by_type[event_type]
            self._remove_options(seq)
            self._keys.pop(seq, None)
            self._taken_early.pop(seq, None)
            self._timers.cancel(seq)
            removed.append(seq)
        self._events.release(removed)

    def exclude(self, name: str, seq: int) -> None:
        if self.is_for(name, seq):
            self._count([name], -1)
        if seq in self._types:
            self._excluded.setdefault(name, {})[seq] = None

    def note_taken_early(self, seq: int) -> None:
        self._taken_early[seq] = None

    def include(self, name: str, seq: int) -> None:
        if seq in self._excluded.get(name, ()):
            self._end_exclusion(name, seq)
            self._count([name], self.is_for(name, seq))

    def forget_client(self, name: str) -> None:
        """Forget what a removed id was excluded from, so that a new id of that name gets every delayed event."""
        self._excluded.pop(name, None)
        self._counted_at = -1

    def next_time(self) -> float:
        """The wall time before which no event is due."""
        return self._timers.next_time()

    def take_due(self, wall: float, most: int) -> list[int]:
        """Those whose time has come, earliest first. The caller has each of them removed."""
        return self._timers.take_due(wall, most)

    def dump(self) -> Iterator[Json]:
        """The records of a checkpoint. The tables are copied at once, so another thread may go through them."""
        tables: list[Mapping[int, object]] = [
            self._types,
            self._keys,
            self._timers.due,
            self._options,
            self._taken_early,
        ]
        copies = [({"op": op}, columns_of(table)) for op, table in zip(CHECKPOINT_OPS, tables, strict=False)]
        copies += [({"op": "delayed_excluded", "client": n}, columns_of(seqs)) for n, seqs in self._excluded.items()]
        return (head | {"seqs": seqs, "values": values} for head, copy in copies for seqs, values in slices(copy))

    def restore(self, record: Json) -> None:
        """Take in the next record of a `dump`."""
        rows = zip(record["seqs"], record["values"], strict=True)
        match record["op"]:
            case "delayed_types":
                self._types.update((seq, sys.intern(event_type)) for seq, event_type in rows)
                self._by_type.update(record["values"])
            case "delayed_keys":
                self._keys.update((seq, sys.intern(key)) for seq, key in rows)
            case "delayed_times":
                for seq, due in rows:
                    self._timers.start(seq, due)
            case "delayed_options":
                for seq, options in rows:
                    self._add_options(seq, options)
            case "delayed_taken":
                self._taken_early.update(rows)
            case "delayed_excluded":
                self._excluded.setdefault(record["client"], {}).update(rows)
        self._counted_at = -1

    def _add_options(self, seq: int, options: EventOptions) -> None:
        self._options[seq] = options
        if name := options.get("timer"):
            by_key, key = self._named.setdefault(name, {}), self._keys.get(seq)
            by_key[key] = max(seq, by_key.get(key, 0))  # The earlier one is about to be cancelled.
            self._count_named += 1

    def _remove_options(self, seq: int) -> None:
        if (options := self._options.pop(seq, None)) and (name := options.get("timer")):
            self._count_named -= 1
            if self.timers_named(name).get(key := self._keys.get(seq)) == seq:
                del self._named[name][key]
                if not self._named[name]:
                    del self._named[name]

    def _subscribes(self, name: str, event_type: str) -> bool:
        subscribers = self._routes.subscribers(event_type)
        index = bisect_left(subscribers, name)
        return subscribers[index : index + 1] == [name]

    def _end_exclusion(self, name: str, seq: int) -> None:
        del self._excluded[name][seq]
        if not self._excluded[name]:
            del self._excluded[name]

    def _count(self, names: Iterable[str], more: int) -> None:
        for name in names:
            self._by_client[name] += more

    def _count_again(self) -> None:
        self._by_client, self._counted_at = Counter(), self._routes.version
        for event_type, count in self._by_type.items():
            self._count(self._routes.subscribers(event_type), count)
        for name, seqs in self._excluded.items():
            for event_type, count in Counter(map(self._types.__getitem__, seqs)).items():
                self._by_client[name] -= count * self._subscribes(name, event_type)
