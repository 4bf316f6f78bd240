"""Showing how far long work on a data directory has come."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress as Bars

from tardis.cli.output import say
from tardis.upkeep import Progress

LINE_EVERY = 3.0


@contextmanager
def stages(first: str) -> Iterator[Progress]:
    """A bar on a terminal. Elsewhere, a line every few seconds, so that quick work says nothing."""
    console, said = Console(stderr=True), time.monotonic()
    logging.getLogger("tardis.store").addHandler(logging.NullHandler())  # The command reports what is found.
    with Bars(console=console, transient=True, disable=not console.is_terminal) as bars:
        bar = bars.add_task(first, total=None)

        def show(what: str, done: int, total: int) -> None:
            nonlocal said
            bars.update(bar, description=what, completed=done, total=total)
            if not console.is_terminal and time.monotonic() - said > LINE_EVERY:
                said = time.monotonic()
                say(f"{what}: {done / max(1, total):.0%}")

        yield show
