"""Standard output, for lines that are acked once they are out."""

import errno
import fcntl
import os
import select
import stat
import sys
import termios
import time

READ_WITHIN = 1.0


class Stdout:
    """Unbuffered, so that a thread may be left blocked in `write` when the program ends."""

    def __init__(self) -> None:
        self._fd = sys.stdout.fileno()
        self._is_pipe = stat.S_ISFIFO(os.fstat(self._fd).st_mode)

    def write(self, line: str) -> None:
        """Raises `BrokenPipeError` if the reader went away without the line.

        A write to a pipe succeeds even if the reader is just leaving, as `head -1` is after one line. So a reader
        that keeps up is given time to take each line. One that has fallen behind is trusted to read on.
        """
        keeps_up = self._is_pipe and not self._unread()
        data = memoryview(f"{line}\n".encode())
        while data:
            data = data[os.write(self._fd, data) :]
        began = time.monotonic()
        while keeps_up and self._unread() and (waited := time.monotonic() - began) < READ_WITHIN:
            if self.reader_left() and self._unread():
                raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
            time.sleep(waited / 4)

    def reader_left(self) -> bool:
        poll = select.poll()
        poll.register(self._fd, select.POLLERR)
        return self._is_pipe and bool(poll.poll(0))

    def _unread(self) -> bool:
        return any(fcntl.ioctl(self._fd, termios.FIONREAD, bytes(4)))
