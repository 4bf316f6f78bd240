"""Lists of routers, as processes."""

import asyncio
import itertools
from concurrent.futures import ThreadPoolExecutor

from tardis_client.protocol import shard_of
from tests.harness import RouterProcess, until


class Fleet(list):
    """Routers that are started together. Like one of them, it has a `url` and a `cli`."""

    def __init__(self, folder, settings):
        super().__init__(RouterProcess(folder / f"router{n}", **each) for n, each in enumerate(settings))

    def start(self):
        with ThreadPoolExecutor() as threads:
            list(threads.map(RouterProcess.start, self))
        return self

    def end(self):
        for router in self:
            if router.process:
                router.kill()
        for router in self:
            assert "Traceback" not in router.log, router.log

    @property
    def url(self):
        return " ".join(router.url for router in self)

    def cli(self, *arguments, env=None, **options):
        return self[0].cli(*arguments, env={"TARDIS_URL": self.url} | (env or {}), **options)

    def counts(self, client_id, count):
        return [router.counts(client_id).get(count, 0) for router in self]

    async def reached_by(self, client):
        """Start a library client, and wait until every router has it, however slow one is."""
        await client.__aenter__()
        await until(lambda: all(self.counts(client.id, "nodes")))
        await client.ready()
        return client


def shards(count, **settings):
    return [{"cluster_shard": n, "cluster_shards": count, **settings} for n in range(count)]


def key_of(shard, count, prefix="key"):
    return next(key for n in itertools.count() if shard_of(key := f"{prefix}-{n}", count) == shard)


async def revive(router):
    await asyncio.to_thread(router.start)
