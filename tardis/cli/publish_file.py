"""`tardis publish --file`."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack
from itertools import chain
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from tardis.cli import remote
from tardis.cli.bookmark import Bookmark, default_path
from tardis.cli.event_lines import BadLine, Line, batches
from tardis.cli.loading import Loader
from tardis.cli.output import print_json, printable, say, some
from tardis_client import TardisError
from tardis_client.protocol import Invalid

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Interrupts:
    """The first signal lets the batch under way get its answer, so that the bookmark is left with no doubt."""

    def __init__(self) -> None:
        self._sending = self._asked = False
        for number in _SIGNALS:
            if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
                signal.signal(number, self._on_signal)

    def _on_signal(self, *_: object) -> None:
        if self._asked or not self._sending:
            raise KeyboardInterrupt
        self._asked = True

    def __enter__(self) -> None:
        self._sending = True

    def __exit__(self, *_: object) -> None:
        self._sending = False
        if self._asked:
            raise KeyboardInterrupt


def publish_file(
    name: str, *, url: str | None, publisher: str | None, timeout: float, bookmark_at: Path | None, again: bool
) -> None:
    with ExitStack() as ending:
        file = sys.stdin.buffer if name == "-" else ending.enter_context(open(name, "rb"))
        status = os.fstat(file.fileno())
        is_file = stat.S_ISREG(status.st_mode)
        # Standard input and pipes have no name to be known by, so they are known by their first event.
        is_named = is_file and name != "-"
        shown = "standard input" if name == "-" else name

        # Only requests run on the loop: reading may block for as long as it likes.
        runner, connection = ending.enter_context(asyncio.Runner()), AsyncExitStack()
        router = runner.run(connection.enter_async_context(remote.connect(url, timeout)))
        ending.callback(lambda: runner.run(connection.aclose()))
        bar = ending.enter_context(_bar())
        task = bar.add_task("", total=status.st_size if is_file else None, count=0)

        def read(size: int) -> bytes:
            chunk = os.read(file.fileno(), size)
            bar.advance(task, len(chunk))
            return chunk

        bookmark, interrupts = None, _Interrupts()
        try:
            unread = filter(None, batches(read))
            if (first := next(unread, None)) is None:
                say(f"There are no events in {shown}.")
                print_json({"published": 0, "duplicates": 0, "skipped": 0})
                return
            source = os.path.realpath(name) if is_named else first[0].mark.digest
            path = bookmark_at or default_path(str(router.url), source)
            bookmark = ending.enter_context(Bookmark(path, str(router.url), afresh=again))
            loader = Loader(router, bookmark, publisher, timeout)
            runner.run(loader.resume())
            skipped = bookmark.done.events
            for batch in _past(bookmark, chain([first], unread), shown):
                with interrupts:
                    runner.run(loader.store(batch))
                bar.update(task, count=bookmark.done.events)
        except BadLine as error:
            raise _stopped(f"{shown}, {error}", bookmark) from None
        except TardisError as error:
            raise _stopped(str(error), bookmark) from None
        except KeyboardInterrupt:
            raise _stopped("interrupted", bookmark) from None
        if not is_named and not bookmark_at:
            path.unlink()
    print_json({"published": loader.published, "duplicates": loader.duplicates, "skipped": skipped})
    if skipped:
        say(f"Skipped {some(skipped, 'event')} that an earlier run published; --again publishes all of them.")
    if loader.untaken:
        say(f"Stored {some(loader.untaken, 'event')} that nobody subscribes to yet.")


def _past(bookmark: Bookmark, unread: Iterator[list[Line]], shown: str) -> Iterator[list[Line]]:
    """What follows the bookmark, once all before it has proved to be what was published."""
    done = bookmark.done
    reached = not done.events
    for batch in unread:
        reached = reached or any(line.mark == done for line in batch)
        if new := [line for line in batch if line.mark.events > done.events]:
            if not reached:
                break
            yield new
    if not reached:
        raise Invalid(
            f"{shown} no longer begins with the {some(done.events, 'event')} that an earlier run published from it; "
            "put them back as they were, or pass --again to publish all of it"
        )


def _stopped(cause: str, bookmark: Bookmark | None) -> click.ClickException:
    if bookmark is None or not (bookmark.done.events or bookmark.doubt):
        return click.ClickException(printable(f"{cause} (nothing was published)"))
    so_far = f"{'at least ' if bookmark.doubt else ''}{some(bookmark.done.events, 'event')} published so far"
    return click.ClickException(printable(f"{cause} ({so_far}; run it again, without --again, to go on from there)"))


def _bar() -> Progress:
    columns = TextColumn("Publishing"), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[count]:,} events")
    console = Console(stderr=True)
    return Progress(*columns, TimeRemainingColumn(), console=console, transient=True, disable=not sys.stderr.isatty())
