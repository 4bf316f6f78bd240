"""Keeping a forked child away from its parent's connections, signals and work."""

import os
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn
from weakref import WeakSet

depth = 0
"""How many forks lie between the program's start and this process. It is cheaper to compare than a process id."""

_sockets: WeakSet[socket.socket] = WeakSet()
_hooks: list[Callable[[], None]] = []
_forking = threading.local()


def in_each_child(hook: Callable[[], None]) -> None:
    """Have a forked child call this before any signal reaches it. Python drops a signal that comes during the hooks."""
    _hooks.append(hook)


def drop_loop_signals() -> None:
    """Undo an event loop's signal handling in a child, which would ignore each signal and pass it to its parent."""
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        handler = signal.getsignal(number)
        defined_in = getattr(getattr(handler, "func", handler), "__module__", None) or ""
        if defined_in.partition(".")[0] in ("asyncio", "uvloop"):
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)


def keep_from_children(private: socket.socket) -> socket.socket:
    """Have a forked child drop this socket, whose peer could otherwise not tell that the parent has died."""
    _sockets.add(private)
    return private


def end_child(error: BaseException | None = None) -> NoReturn:
    """End a forked child that has returned from a handler, or raised in it, with the status that a script would have.

    It would otherwise go on to handle its parent's events. The exit hooks are the parent's too, so none runs.
    """
    status = 1
    try:
        code = error.code if isinstance(error, SystemExit) else error
        if code is None or isinstance(code, int):
            status = (code or 0) & 0xFF
        elif isinstance(code, BaseException):
            traceback.print_exception(code)
        else:
            print(code, file=sys.stderr)
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError):
                stream.flush()
    finally:
        os._exit(status)


def ending_children(call: Callable[[], object]) -> object:
    """Call a plain handler, from which only this process comes back."""
    before = depth
    try:
        result = call()
    except BaseException as error:
        if depth != before:
            end_child(error)
        raise
    if depth != before:
        end_child()
    return result


def _drop_sockets() -> None:
    """Each is swapped for an unconnected one. Closing it would free a number that the parent's objects still use."""
    if numbers := [number for private in _sockets if (number := private.fileno()) != -1]:
        with socket.socket() as unconnected:
            for number in numbers:
                os.dup2(unconnected.fileno(), number, inheritable=False)
    _sockets.clear()


if sys.platform != "win32":  # Windows has no fork.

    def _block_signals() -> None:
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])

    def _unblock_signals() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def _in_child() -> None:
        global depth
        depth += 1
        try:
            for hook in (*_hooks, _drop_sockets):
                hook()
        finally:
            _unblock_signals()

    os.register_at_fork(before=_block_signals, after_in_parent=_unblock_signals, after_in_child=_in_child)
