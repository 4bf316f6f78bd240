"""Every call that the store makes to the file system. The simulation swaps in a disk that loses writes."""

import errno
import fcntl
import math
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from tardis.store.interface import Space

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # There, fsync stops short of the disk.
    else:
        os.fdatasync(descriptor)


def _write_all(descriptor: int, data: bytes, offset: int) -> None:
    done = os.pwrite(descriptor, data, offset)
    while done < len(data):
        done += os.pwrite(descriptor, data[done:], offset + done)


class Disk:
    """Files and directories are made readable by their owner only."""

    def read(self, path: str, offset: int = 0, size: int = -1) -> bytes:
        with open(path, "rb", buffering=0) as file:  # A buffer would read on into a bad block nearby.
            file.seek(offset)
            data = file.read(size)
            while len(data) < size and (more := file.read(size - len(data))):
                data += more
            return data

    def write(self, path: str, data: bytes, offset: int = 0, *, new: bool = False, sync: bool = False) -> None:
        """With `new`, the file is created or emptied first. Without it, the file must exist."""
        descriptor = os.open(path, os.O_WRONLY | (os.O_CREAT | os.O_TRUNC if new else 0), 0o600)
        try:
            _write_all(descriptor, data, offset)
            if sync:
                _sync(descriptor)
        finally:
            os.close(descriptor)

    def put(self, folder: str, files: Iterable[tuple[str, bytes]]) -> None:
        """Give each named file its content. One that exists is not emptied first, so it keeps its block."""
        inside = os.open(folder, os.O_RDONLY)
        try:
            for name, data in files:
                descriptor = os.open(name, os.O_WRONLY | os.O_CREAT, 0o600, dir_fd=inside)
                try:
                    _write_all(descriptor, data, 0)
                    if os.lseek(descriptor, 0, os.SEEK_END) > len(data):
                        os.ftruncate(descriptor, len(data))
                finally:
                    os.close(descriptor)
        finally:
            os.close(inside)

    def move_directory(self, source: str, target: str) -> None:
        """Fails if the target has anything in it."""
        os.rename(source, target)

    def truncate(self, path: str, size: int) -> None:
        os.truncate(path, size)

    def size(self, path: str) -> int:
        return os.stat(path).st_size

    def rename(self, source: str, target: str) -> None:
        os.replace(source, target)

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            os.unlink(path)

    def names(self, path: str) -> list[str]:
        try:
            return sorted(os.listdir(path))
        except FileNotFoundError:
            return []

    def make_directory(self, path: str) -> None:
        os.makedirs(path, 0o700, exist_ok=True)

    def remove_if_empty(self, path: str) -> None:
        with suppress(OSError):
            os.rmdir(path)

    def sync_directory(self, path: str) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def space(self, path: str) -> Space:
        free = os.statvfs(path)
        # A file system with no fixed number of inodes says that it has none at all.
        return Space(free.f_bavail * free.f_frsize, free.f_favail if free.f_files else math.inf, free.f_frsize)

    def lock(self, path: str) -> int:
        """Raises BlockingIOError if it is held. Locking the directory itself leaves no file to delete."""
        descriptor = os.open(path, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            os.close(descriptor)
            raise
        return descriptor

    def unlock(self, descriptor: int) -> None:
        os.close(descriptor)

    def replace(self, path: str, pieces: Iterable[bytes]) -> int:
        """Write a file so that a power cut leaves either the old one or all of the new. Returns its size."""
        draft, size = path + ".tmp", 0
        try:
            self.write(draft, b"", new=True)
            for piece in pieces:
                self.write(draft, piece, size)
                size += len(piece)
            self.write(draft, b"", sync=True)
            self.rename(draft, path)
        except OSError:
            self.remove(draft)
            raise
        self.sync_directory(os.path.dirname(path))
        return size
