"""New events in a row that differ only in payload and key, as one object."""

from collections.abc import Iterator
from itertools import count, repeat
from typing import NamedTuple

from tardis.place import Record


class Run(NamedTuple):
    """Most have one event. A longer one is a run of the library's: its seqs, counters and ids count up."""

    first: Record
    seqs: list[int]
    more: list[str]
    """The payloads after the first."""
    more_keys: list[str] | None = None

    def records(self) -> Iterator[Record]:
        """Of a run with `more`. Each is valid only until the next is asked for: the later ones share a dictionary."""
        yield self.first
        record, instance = dict(self.first), self.first["id"].rpartition("-")[0]
        rest = zip(count(record["n"] + 1), self.seqs[1:], self.more_keys or repeat(None), self.more)
        for counter, record["seq"], record["key"], record["payload"] in rest:
            record["n"] = counter
            record["id"] = f"{instance}-{counter}"
            yield record
