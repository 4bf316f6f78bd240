"""A topology: one component splits lines into words, and another counts each word."""

import asyncio
import re
from collections.abc import AsyncIterator

from tardis_client import Client, Event
from tardis_client.flows import App, Context, Flow

app = App("words")


@app.step("split@1")
async def split(ctx: Context) -> AsyncIterator[dict[str, str]]:
    for word in re.findall(r"\w+", ctx.props["line"].lower()):
        yield {"word": word}


@app.step("count@1")
async def count(ctx: Context) -> None:
    # The count, the event and the ack are one commit, so a crash never counts a word twice.
    total = int(ctx.state.head or 0) + 1
    ctx.state.head = str(total)
    ctx.publish("word.counted", {"word": ctx.key, "count": total}, key=ctx.key)


topology = Flow("count", mode="stream", on="line.written", start="split")
topology.step("split", run="split@1", next="count")
topology.step("count", run="count@1", key="word")
app.add(topology)


async def main() -> None:
    line, counted = "to be or not to be", asyncio.Queue[Event]()
    reader = Client("word-reader")

    @reader.on("word.counted", since="now")
    async def hear(event: Event) -> None:
        counted.put_nowait(event)

    async with app, reader:
        await app.ready()
        await reader.ready()
        await reader.publish("line.written", {"line": line})
        for _ in line.split():
            print("{word}: {count}".format_map((await counted.get()).json()))


if __name__ == "__main__":
    asyncio.run(main())
