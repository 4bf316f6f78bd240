"""The data directory itself: its lock, its format version, and the small files at its top."""

import os
from contextlib import suppress
from typing import NamedTuple
from zlib import crc32

import orjson

from tardis.errors import CannotStart
from tardis.place import Record
from tardis.store import lines
from tardis.store.disk import Disk

FORMAT = 1
FORMAT_FILE = "format.json"
HEAD_FILE = "head.json"
ROSTER_FILE = "clients.json"
_HEAD_SIZE = 128


class Head(NamedTuple):
    """How far the journal is known to reach. Without it, a journal cut short would look merely old.

    It is written after each sync and not synced itself, so it may lag the journal but never leads it.
    """

    position: int = 0
    last_seq: int = 0
    checkpoint: int = 0

    def encode(self) -> bytes:
        return lines.encode(self._asdict()).ljust(_HEAD_SIZE)


def format_bytes() -> bytes:
    return orjson.dumps({"format": FORMAT}, option=orjson.OPT_APPEND_NEWLINE)


class Directory:
    def __init__(self, disk: Disk, root: str) -> None:
        self.disk = disk
        self.root = root
        self._lock: int | None = None

    def path(self, *parts: str) -> str:
        return os.path.join(self.root, *parts)

    def open(self) -> None:
        """Lock it, and refuse it untouched if a newer release wrote it."""
        try:
            self.disk.make_directory(self.root)
            self._lock = self.disk.lock(self.root)
            found = self.read_format()
        except BlockingIOError:
            raise CannotStart(
                f"the data directory {self.root} is locked by another router; stop it, or pass --data-dir"
            ) from None
        except OSError as error:
            raise self.unusable(error) from None
        if found is not None and found > FORMAT:
            self.close()
            raise CannotStart(
                f"{self.path(FORMAT_FILE)} says format {found}, and this release reads up to {FORMAT}; upgrade Tardis"
            )

    def close(self) -> None:
        if self._lock is not None:
            self.disk.unlock(self._lock)
            self._lock = None

    def unusable(self, error: OSError) -> CannotStart:
        where = f" ({error.filename})" if error.filename not in (None, self.root) else ""
        return CannotStart(f"cannot write to the data directory {self.root}: {error.strerror}{where}")

    def read_format(self) -> int | None:
        found = self._read_json(FORMAT_FILE).get("format")
        return found if type(found) is int and found > 0 else None

    def write_format(self) -> None:
        self.disk.replace(self.path(FORMAT_FILE), [format_bytes()])

    def read_head(self) -> Head | None:
        line = self._read(HEAD_FILE).partition(b"\n")[0] + b"\n"
        return Head(*(lines.decode(line)[field] for field in Head._fields)) if lines.is_whole(line) else None

    def write_head(self, head: Head) -> None:
        try:
            self.disk.write(self.path(HEAD_FILE), head.encode())
        except FileNotFoundError:
            self.disk.replace(self.path(HEAD_FILE), [head.encode()])

    def read_roster(self) -> Record | None:
        content = self._read_json(ROSTER_FILE)
        clients = content.get("clients")
        return clients if isinstance(clients, dict) and content.get("crc") == _checksum(clients) else None

    def write_roster(self, clients: Record) -> None:
        self.disk.replace(self.path(ROSTER_FILE), [roster_bytes(clients)])

    def set_aside(self, name: str, data: bytes) -> None:
        """Keep bytes that are about to be overwritten or cut off, for a person to look at."""
        if data := data.strip(b"\0"):
            self.disk.make_directory(self.path("damaged"))
            self.disk.replace(self.path("damaged", f"{name}.{crc32(data):08x}"), [data])

    def set_aside_file(self, *parts: str) -> None:
        self.set_aside(parts[-1], self._read(*parts))
        self.disk.remove(self.path(*parts))

    def _read(self, *parts: str) -> bytes:
        try:
            return self.disk.read(self.path(*parts))
        except FileNotFoundError:
            return b""

    def _read_json(self, name: str) -> Record:
        with suppress(orjson.JSONDecodeError):
            content = orjson.loads(self._read(name))
            if isinstance(content, dict):
                return content
        return {}


def roster_bytes(clients: Record) -> bytes:
    content = {"crc": _checksum(clients), "clients": clients}
    return orjson.dumps(content, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)


def _checksum(clients: Record) -> str:
    return f"{crc32(orjson.dumps(clients)):08x}"
