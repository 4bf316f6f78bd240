"""`tardis publish --file`."""

import asyncio
import os
import signal
import stat
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack
from itertools import chain
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from tardis.cli.api import remote
from tardis.cli.commands.publish.batch_publisher import BatchPublisher, with_retries
from tardis.cli.commands.publish.bookmark import Bookmark, default_path
from tardis.cli.commands.publish.documents import BadLine
from tardis.cli.commands.publish.event_lines import EventLine, batches, split_by_router
from tardis.cli.output.text import print_json, say
from tardis.words import some
from tardis_client import TardisError
from tardis_client._connection.endpoint import Endpoint
from tardis_client._program.text import printable
from tardis_client.protocol import Invalid, show_shard

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Interrupts:
    """A block in which the first signal waits for the end, so that the batch under way gets its answer."""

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
        runner.run(remote.reach(url, timeout))
        ending.callback(lambda: runner.run(connection.aclose()))
        endpoints = sorted(Endpoint.resolve(url, None, None), key=str)
        routers = [runner.run(connection.enter_async_context(remote.session(endpoint))) for endpoint in endpoints]
        bar = ending.enter_context(_bar())
        task = bar.add_task("", total=status.st_size if is_file else None, count=0)

        def read(size: int) -> bytes:
            chunk = os.read(file.fileno(), size)
            bar.advance(task, len(chunk))
            return chunk

        bookmarks, publishers, interrupts = dict[str, Bookmark](), dict[str, BatchPublisher](), _Interrupts()
        try:
            unread = filter(None, batches(read))
            if (first := next(unread, None)) is None:
                say(f"There are no events in {shown}.")
                print_json({"published": 0, "duplicates": 0, "skipped": 0})
                return
            input_name = os.path.realpath(name) if is_named else first[0].position.digest
            numbers = {router.url: runner.run(with_retries(router.shard, timeout)) for router in routers}
            for index, router in enumerate(routers):
                path, place, shard = bookmark_at, router.url, numbers[router.url]
                if len(routers) > 1:  # Which lines are this router's depends on all of these.
                    path = path and Path(f"{path}.{index}")
                    place += f" ({show_shard(shard)}, at place {index + 1} in a list of {len(routers)})"
                bookmark = Bookmark(path or default_path(router.url, input_name), place, afresh=again)
                bookmarks[router.url] = ending.enter_context(bookmark)
                publishers[router.url] = BatchPublisher(router, shard, bookmark, publisher, timeout)
                runner.run(publishers[router.url].resume())
            skipped = _done(bookmarks.values())
            for address, batch in _after_bookmarks(bookmarks, split_by_router(chain([first], unread), numbers), shown):
                with interrupts:
                    runner.run(publishers[address].store(batch))
                bar.update(task, count=_done(bookmarks.values()))
        except BadLine as error:
            raise _stopped(f"{shown}, {error}", bookmarks.values()) from None
        except TardisError as error:
            raise _stopped(str(error), bookmarks.values()) from None
        except KeyboardInterrupt:
            raise _stopped("interrupted", bookmarks.values()) from None
        for bookmark in () if is_named or bookmark_at else bookmarks.values():
            bookmark.path.unlink()
    counts = {name: sum(getattr(each, name) for each in publishers.values()) for name in ("published", "duplicates")}
    print_json(counts | {"skipped": skipped})
    if skipped:
        say(f"Skipped {some(skipped, 'event')} that an earlier run published; --again publishes all of them.")
    if without_subscriber := sum(each.without_subscriber for each in publishers.values()):
        say(f"Stored {some(without_subscriber, 'event')} that nobody subscribes to yet.")


def _after_bookmarks(
    bookmarks: Mapping[str, Bookmark], unread: Iterator[dict[str, list[EventLine]]], shown: str
) -> Iterator[tuple[str, list[EventLine]]]:
    """What follows each router's bookmark, once all before it has proved to be what was published."""
    positions = {url: bookmark.done for url, bookmark in bookmarks.items()}
    ahead = {url for url, done in positions.items() if done.events}
    for url, batch in chain.from_iterable(parts.items() for parts in unread):
        if url in ahead and any(line.position == positions[url] for line in batch):
            ahead.remove(url)
        if new := [line for line in batch if line.position.events > positions[url].events]:
            if url in ahead:
                break
            yield url, new
    if ahead:
        count = some(sum(done.events for done in positions.values()), "event")
        raise Invalid(
            f"{shown} no longer begins with the {count} that an earlier run published from it; "
            "put them back as they were, or pass --again to publish all of it"
        )


def _done(bookmarks: Collection[Bookmark]) -> int:
    return sum(bookmark.done.events for bookmark in bookmarks)


def _stopped(cause: str, bookmarks: Collection[Bookmark]) -> click.ClickException:
    done, unanswered = _done(bookmarks), any(bookmark.unanswered for bookmark in bookmarks)
    if not (done or unanswered):
        return click.ClickException(printable(f"{cause} (nothing was published)"))
    so_far = f"{'at least ' if unanswered else ''}{some(done, 'event')} published so far"
    return click.ClickException(printable(f"{cause} ({so_far}; run it again, without --again, to go on from there)"))


def _bar() -> Progress:
    columns = TextColumn("Publishing"), BarColumn(), TaskProgressColumn(), TextColumn("{task.fields[count]:,} events")
    console = Console(stderr=True)
    return Progress(*columns, TimeRemainingColumn(), console=console, transient=True, disable=not sys.stderr.isatty())
