"""Checkpoints as tables, with the same bytes as their files."""

from collections.abc import Iterable, Iterator
from contextlib import suppress

from tardis.place import Record
from tardis.store.checkpoints import KEPT, encoded, end_of
from tardis.store.postgres import tables
from tardis.store.postgres.tables import CHECKPOINT, table
from tardis.store.postgres.term import Term
from tardis.store.stream import SLICE

ROWS_AT_ONCE = 8


class Checkpoints:
    def __init__(self, term: Term) -> None:
        self.sizes: dict[int, int] = {}
        """The good ones by position, oldest first. It is replaced, never changed, so any thread may read it."""
        self._term = term

    def content(self, position: int) -> bytes:
        """In several statements, since each has a time limit."""
        pieces, after = [], -1
        query = (
            f"select * from {table(CHECKPOINT, position)} where position > %(after)s order by 1 limit {ROWS_AT_ONCE}"
        )
        with suppress(FileNotFoundError):
            while rows := self._term.run(query, {"after": after}):
                pieces += [data for _, data in rows]
                after = rows[-1][0]
        self._term.confirm()
        return b"".join(pieces)

    def whole(self, position: int) -> bytes:
        """Its content, or nothing if any of it is damaged."""
        content = self.content(position)
        return content if end_of(content, position) else b""

    def save(self, position: int, records: Iterable[Record]) -> int:
        name, size = table(CHECKPOINT, position), 0
        with self._term.transaction() as session:
            tables.create(session, name)
            for piece in _in_rows(encoded(position, records, max(self.sizes, default=0))):
                tables.insert(session, name, size, piece)
                size += len(piece)
            existing = tables.positions(session)[CHECKPOINT]
        self.sizes = dict([*self.sizes.items(), (position, size)][-KEPT:])
        for old in existing:
            if old not in self.sizes:
                with suppress(OSError):  # Someone is reading it. The next checkpoint tries again.
                    self._term.drop([table(CHECKPOINT, old)])
        return size


def _in_rows(lines: Iterable[bytes]) -> Iterator[bytes]:
    row = bytearray()
    for line in lines:
        row += line
        if len(row) >= SLICE:
            yield bytes(row)
            row.clear()
    if row:
        yield bytes(row)
