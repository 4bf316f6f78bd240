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


def _last_line(position: int, count: int) -> bytes:
    return lines.encode({"op": "end", "position": position, "records": count})


class Checkpoints:
    def __init__(self, directory: Directory) -> None:
        self.good: list[int] = []
        self.bad: list[int] = []
        self._directory = directory
        self._disk = directory.disk

    def examine(self) -> None:
        positions = [int(name[:16]) for name in self._names() if _NAME.fullmatch(name)]
        self.good = [position for position in positions if self._is_whole(position)]
        self.bad = [position for position in positions if position not in self.good]

    def clear_away(self) -> None:
        """Set damaged checkpoints aside, and delete those that a crash left half written."""
        for position in self.bad:
            self._directory.set_aside_file(FOLDER, checkpoint_name(position))
        for name in self._names():
            if name.endswith(".tmp"):
                self._disk.remove(self._directory.path(FOLDER, name))
        self._disk.sync_directory(self._directory.path(FOLDER))

    def records(self, position: int) -> Iterator[Record]:
        for _, line in lines.split(self.content(position)):
            if not lines.has_op(line, b"end"):
                yield lines.decode(line)

    def content(self, position: int) -> bytes:
        return self._disk.read(self.path(position))

    def save(self, position: int, records: Iterable[Record]) -> int:
        def encoded() -> Iterator[bytes]:
            count = 0
            for record in records:
                count += 1
                yield lines.encode(record)
            yield _last_line(position, count)

        size = self._disk.replace(self.path(position), encoded())
        positions = sorted({*self.good, position})
        self.good = positions[-KEPT:]
        for old in positions[:-KEPT]:
            self._disk.remove(self.path(old))
        return size

    def _is_whole(self, position: int) -> bool:
        count, line = -1, b""
        for _, line in lines.split(self.content(position)):
            count += 1
            if not lines.is_whole(line):
                return False
        return line == _last_line(position, count)

    def _names(self) -> list[str]:
        return self._disk.names(self._directory.path(FOLDER))

    def path(self, position: int) -> str:
        return self._directory.path(FOLDER, checkpoint_name(position))
