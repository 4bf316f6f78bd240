"""A backlog as the records of a checkpoint."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tardis.core.columns import columns_of, slices
from tardis.core.queue.attempts import Attempts
from tardis.pointers import Pointer
from tardis.records import Json

Chunks = Iterator[tuple[list[int], Iterable[str]]]


class Dump:
    """A flat copy of a backlog's tables, which another thread can turn into records for `Backlog.restore`."""

    def __init__(self, groups: Chunks, pending: Chunks, **tables: Mapping[int, Any]) -> None:
        # The pending events come last: where one stands depends on all the other tables.
        self._chunked = {"groups": groups, "pending": pending}
        self._tables = {name: columns_of(table) for name, table in tables.items() if table}

    def failure_records(self) -> Iterator[Pointer]:
        """Where the journal holds the failed attempts that the backlog remembers."""
        _, attempts = self._tables.get("attempts", ((), ()))
        return (pointer for packed in attempts for _, pointer in Attempts.unpack(packed).notes)

    def records(self) -> Iterator[Json]:
        for table, columns in self._tables.items():
            for seqs, values in slices(columns):
                if table == "attempts":
                    values = [packed.hex() for packed in values]
                elif table == "leases":
                    values = [lease[:-1] for lease in values]  # A deadline means nothing after a restart.
                yield {"op": table, "seqs": seqs, "values": values}
        for table, chunks in self._chunked.items():
            for seqs, names in chunks:
                yield {"op": table, "seqs": seqs, "values": list(names)}
