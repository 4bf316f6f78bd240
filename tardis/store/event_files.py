"""A readable file for each event. It holds exactly the event's newest journal record."""

import logging
import re
from collections.abc import Iterator
from typing import NamedTuple

from tardis.store import lines
from tardis.store.directory import Directory

log = logging.getLogger("tardis.store")

FOLDER = "events"
FILES_IN_FOLDER = 1000

_FOLDER_NAME = re.compile(r"\d{9,}")
_FILE_NAME = re.compile(r"\d{12,}\.json")


class EventFile(NamedTuple):
    seq: int
    position: int
    line: bytes


class EventFiles:
    """The files are never synced: after a power cut they are rebuilt from the journal."""

    def __init__(self, directory: Directory) -> None:
        self._directory = directory
        self._disk = directory.disk
        self._root = directory.path(FOLDER)

    def path(self, seq: int) -> str:
        return f"{self._root}/{seq // FILES_IN_FOLDER:09d}/{seq:012d}.json"

    def name(self, seq: int) -> str:
        return FOLDER + self.path(seq).removeprefix(self._root)

    def write(self, seq: int, line: bytes) -> None:
        try:
            self._disk.write(self.path(seq), line, new=True)
        except FileNotFoundError:
            self._directory.make_folder(FOLDER)
            self._disk.make_directory(self._folder(seq // FILES_IN_FOLDER))
            self._disk.write(self.path(seq), line, new=True)

    def update(self, new: dict[int, bytes], expired: list[int]) -> None:
        """Write the new files, each taken out of `new` once it is there, and get rid of the expired ones.

        Where it can, it makes the one into the other: deleting and creating cost several times as much.
        """
        spare = [seq for seq in expired if seq not in new]
        try:
            for seq, line in list(new.items()):
                if not (spare and self._reuse(spare, seq, line)):
                    self.write(seq, line)
                del new[seq]
        finally:
            self._remove(spare)
            for folder in sorted({seq // FILES_IN_FOLDER for seq in expired}):
                self._disk.remove_if_empty(self._folder(folder))

    def _remove(self, seqs: list[int]) -> None:
        try:
            for seq in seqs:
                self._disk.remove(self.path(seq))
        except OSError as error:
            log.warning("cannot delete the files of finished events: %s", error)

    def _reuse(self, spare: list[int], seq: int, line: bytes) -> bool:
        try:
            self._disk.reuse(self.path(spare[-1]), self.path(seq), line)
        except OSError:  # Mostly the new folder is not there yet. Writing it plainly meets any real fault.
            return False
        spare.pop()
        return True

    def content(self, seq: int) -> bytes:
        return self._directory.read(self.path(seq))

    def read(self, seq: int) -> EventFile | None:
        line = self.content(seq)
        if not lines.is_whole(line):
            return None
        record = lines.decode(line)
        return EventFile(seq, record["at"], line) if record.get("seq") == seq else None

    def seqs(self, *, newest_first: bool = False) -> Iterator[list[int]]:
        """One folder at a time."""
        step = -1 if newest_first else 1
        for folder in filter(_FOLDER_NAME.fullmatch, self._disk.names(self._root)[::step]):
            names = self._disk.names(f"{self._root}/{folder}")[::step]
            yield [int(name.removesuffix(".json")) for name in names if _FILE_NAME.fullmatch(name)]

    def whole(self, *, newest_first: bool = False) -> Iterator[EventFile]:
        return filter(None, (self.read(seq) for seqs in self.seqs(newest_first=newest_first) for seq in seqs))

    def _folder(self, number: int) -> str:
        return f"{self._root}/{number:09d}"
