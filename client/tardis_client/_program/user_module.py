"""Importing a user's module so that it finds the process as it would under `python -m`."""

import asyncio
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.machinery import PathFinder
from types import ModuleType

from tardis_client._program import spawned_main
from tardis_client._program.text import fail


def import_module(name: str, passing: tuple[type[Exception], ...] = ()) -> ModuleType:
    """Import the module. An error in it is printed and ends the command, unless it is one of `passing`."""
    sys.path.insert(0, os.getcwd())
    sys.argv = [os.path.abspath(f"{name.replace('.', os.sep)}.py")]  # The module may parse its arguments.
    _give_up_own_name()
    try:
        with _keeping_loggers():
            __import__(name)  # Unlike importlib, this leaves the import machinery out of a traceback.
    except passing:
        raise
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            hint = "; leave out the .py" if name.endswith(".py") else ""
            fail(f"there is no module {name!r} in {os.getcwd()!r} or installed{hint}")
        traceback.print_exception(type(error), error, error.__traceback__ and error.__traceback__.tb_next)
        raise SystemExit(1) from None
    return sys.modules[name]


def make_main(name: str) -> None:
    """Have `__main__` stand for this module, which keeps its own name.

    A pickle that the module wrote as a script then loads, and a spawned process imports the module as it starts.
    """

    def look_up(attribute: str) -> object:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        return getattr(sys.modules.get(name), attribute)

    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main).update(__file__=spawned_main.__file__, __getattr__=look_up)
    os.environ[spawned_main.MODULE_VARIABLE] = name


def event_loop() -> asyncio.AbstractEventLoop:
    """The loop that the module has set, on which it may have opened connections or made tasks, or else a new one."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning), suppress(RuntimeError):
        if not (loop := asyncio.get_event_loop()).is_closed():
            return loop
    asyncio.set_event_loop(loop := asyncio.new_event_loop())
    return loop


def _give_up_own_name() -> None:
    """Let the project's own tardis.py be imported. The command has by now imported all that it needs of itself."""
    ours, theirs = sys.modules.get("tardis"), PathFinder.find_spec("tardis", [os.getcwd()])
    if ours and ours.__file__ and theirs and theirs.origin and not os.path.samefile(theirs.origin, ours.__file__):
        for name in [name for name in sys.modules if name.partition(".")[0] == "tardis"]:
            del sys.modules[name]


@contextmanager
def _keeping_loggers() -> Iterator[None]:
    """Undo what `dictConfig` and `fileConfig` do by default to the loggers that report failures.

    They disable every logger that exists by then, so which ones they hit is an accident of the order of imports.
    """
    unused = logging.getLogger("tardis_unused")  # Nothing else would disable this one.
    yield
    if unused.disabled:
        for name, logger in logging.root.manager.loggerDict.copy().items():
            if isinstance(logger, logging.Logger) and name.split(".")[0] in ("tardis", "tardis_client", "asyncio"):
                logger.disabled = False
