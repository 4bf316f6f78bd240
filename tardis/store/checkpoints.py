"""Checkpoints: the whole ledger at one journal position, so that a start need not read what came before."""

import re
from collections.abc import Iterable, Iterator

from tardis.place import Record
from tardis.store import lines
from tardis.store.directory import Directory

FOLDER = "checkpoints"
KEPT = 2

_NAME = re.compile(r"\d{16}\.jsonl")


def checkpoint_name(position: int) -> str:
    return f"{position:016d}.jsonl"


def encoded(position: int, records: Iterable[Record], previous: int) -> Iterator[bytes]:
    count = 0
    for record in records:
        count += 1
        yield lines.encode(record)
    yield lines.encode({"op": "end", "position": position, "records": count, "previous": previous})


def end_of(content: bytes, position: int) -> Record | None:
    """A checkpoint's closing record, unless any of it is damaged."""
    count, line = -1, b""
    for _, line in lines.split(content):
        count += 1
        if not lines.is_whole(line):
            return None
    end = lines.decode(line) if lines.has_op(line, b"end") else {}
    return end if (end.get("position"), end.get("records")) == (position, count) else None


def records_in(content: bytes) -> Iterator[Record]:
    return (lines.decode(line) for _, line in lines.split(content) if not lines.has_op(line, b"end"))


class Checkpoints:
    def __init__(self, directory: Directory) -> None:
        self.good: list[int] = []
        self.bad: list[int] = []
        self._previous: dict[int, int] = {}
        self._sizes: dict[int, int] = {}
        self._directory = directory
        self._disk = directory.disk

    def examine(self) -> None:
        positions = self._positions()
        self.good = [position for position in positions if self._whole(position)]
        self.bad = [position for position in positions if position not in self.good]

    def lacks_older(self) -> bool:
        """Each names the one before it, which is deleted only when a later one is synced."""
        return len(self.good) == 1 and not self.bad and self._previous[self.good[0]] > 0

    def recheck(self, *, thorough: bool) -> list[int]:
        """Stop relying on those that have changed since they were written or examined, and return them."""
        changed = [
            position
            for position in self.good
            if self._directory.size(self.path(position)) != self._sizes[position]
            or (thorough and not self._whole(position))
        ]
        for position in changed:
            self._directory.set_aside_file(FOLDER, checkpoint_name(position))
        self.good = [position for position in self.good if position not in changed]
        return changed

    def clear_away(self) -> None:
        """Set damaged checkpoints aside, and delete those that a crash left half written."""
        for position in self.bad:
            self._directory.set_aside_file(FOLDER, checkpoint_name(position))
        for name in self._names():
            if name.endswith(".tmp"):
                self._disk.remove(self._directory.path(FOLDER, name))
        self._disk.sync_directory(self._directory.path(FOLDER))

    def records(self, position: int) -> Iterator[Record]:
        content = self._whole(position)
        if not content:
            raise self._directory.unsteady("a checkpoint")
        yield from records_in(content)

    def content(self, position: int) -> bytes:
        return self._directory.read(self.path(position))

    def save(self, position: int, records: Iterable[Record]) -> int:
        self._directory.make_folder(FOLDER)
        size = self._disk.replace(self.path(position), encoded(position, records, max(self.good, default=0)))
        self.good = [*self.good, position][-KEPT:]
        self._sizes = {kept: self._sizes.get(kept, size) for kept in self.good}
        for old in self._positions():  # A save that failed late can have left one that was never counted.
            if old not in self.good:
                self._disk.remove(self.path(old))
        return size

    def _whole(self, position: int) -> bytes:
        """Its content, or nothing if any of it is damaged."""
        content = self.content(position)
        if not (end := end_of(content, position)):
            return b""
        self._previous[position], self._sizes[position] = end["previous"], len(content)
        return content

    def _positions(self) -> list[int]:
        return [int(name[:16]) for name in self._names() if _NAME.fullmatch(name)]

    def _names(self) -> list[str]:
        return self._disk.names(self._directory.path(FOLDER))

    def path(self, position: int) -> str:
        return self._directory.path(FOLDER, checkpoint_name(position))
