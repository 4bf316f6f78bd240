"""Dealing a file's lines out to the routers of a list, the same way in every run."""

from collections.abc import Iterator, Mapping

import orjson

from tardis.cli.event_lines import BadLine, Line, Mark
from tardis_client import TardisError
from tardis_client.protocol import Shard, pin_of, shard_of
from tardis_client.shards import Shards


def dealt(batches: Iterator[list[Line]], numbers: Mapping[str, Shard | None]) -> Iterator[dict[str, list[Line]]]:
    """Each batch, parted by URL. A router's lines are marked as if they were a file of their own, and a line's router
    depends on that line alone: so mending a refused line leaves the other routers' bookmarks true.
    """
    urls = sorted(numbers)
    if len(urls) == 1:
        yield from ({urls[0]: batch} for batch in batches)
        return
    shards, marks = Shards(numbers, len(urls)), dict.fromkeys(urls, Mark())
    for batch in batches:
        parts: dict[str, list[Line]] = {url: [] for url in urls}
        for line in batch:
            try:
                pinned = (pin := pin_of(line.event, None)) and shards.router_for([pin])
            except TardisError as error:
                yield parts
                raise BadLine(line.number, str(error)) from None
            url = pinned or urls[shard_of(orjson.dumps(line.event).decode(), len(urls))]
            marks[url] = marks[url].after(line.event)
            parts[url].append(line._replace(mark=marks[url]))
        yield parts
