"""The console's views of flows on shards, on a standby that takes over, and behind a proxy's path prefix."""

import asyncio
import contextlib

import aiohttp
import pytest
from aiohttp import web
from playwright.async_api import expect
from yarl import URL

from tardis_client.flows._names import CATALOG_KEY
from tardis_client.protocol import shard_of
from tests.cluster.rig import shards
from tests.server.failover.rig import leader_of
from tests.web.page.conftest import browser, open_page  # noqa: F401 (fixtures)
from tests.web.page.flow_scenes import box, expense, notice, says, send, working
from tests.web.page.scenes import button, part

pytestmark = pytest.mark.asyncio(loop_scope="module")

PREFIX = "/ops/tardis"


@contextlib.asynccontextmanager
async def proxied(upstream):
    """A proxy that serves the router `upstream()` under `PREFIX`, and nothing outside that."""

    async def forward(request):
        url = URL(upstream().url + request.raw_path.removeprefix(PREFIX), encoded=True)
        response = None
        with contextlib.suppress(aiohttp.ClientError, ConnectionError):
            async with session.request(
                request.method, url, data=await request.read(), headers=request.headers
            ) as answer:
                response = web.StreamResponse(status=answer.status, headers=answer.headers)
                await response.prepare(request)
                async for chunk in answer.content.iter_any():
                    await response.write(chunk)
        return web.Response(status=502) if response is None else response

    proxy = web.Application()
    proxy.router.add_route("*", PREFIX + "/{rest:.*}", forward)
    runner = web.AppRunner(proxy, handler_cancellation=True, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    async with aiohttp.ClientSession(auto_decompress=False) as session:
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}{PREFIX}"
        finally:
            await runner.cleanup()


async def test_each_shard_says_which_runs_it_has_and_whether_it_has_the_catalog(start_fleet, open_page):  # noqa: F811
    pair = await asyncio.to_thread(start_fleet, *shards(2))
    home = shard_of(CATALOG_KEY, 2)
    here, there = (next(str(n) for n in range(99) if shard_of(f"expense:{n}", 2) == at) for at in (home, 1 - home))
    async with working(pair, expense()) as app:
        for key in (here, there):
            await app.start("expense", key=key, wait=True)
        page = await open_page(f"{pair[home].url}/#/flows/shop/expense")
        await expect(notice(page, "only this shard's runs")).to_be_visible()
        await says(page, "manager", "1 run")
        await page.locator(".runs a").click()
        await says(page, "manager", "waiting")
        await send(page, "Signal", "Send signal")
        await says(page, "finance", "waiting")
        await page.goto(f"{pair[home].url}/#/flows/shop/expense/{there}")
        await expect(page.get_by_text(f"This key belongs to shard {1 - home}")).to_be_visible()

        await page.goto(pair[1 - home].url)
        await expect(page.locator(".engine")).to_contain_text("3 client ids")
        await page.get_by_role("link", name="Flows", exact=True).click()
        await expect(notice(page, "The catalog of shop is on another shard")).to_be_visible()
        await page.get_by_role("link", name="expense", exact=True).click()
        await expect(page.locator(".runs .name")).to_have_text([there])
        await page.locator(".runs a").click()
        await expect(page.locator(".history")).to_contain_text("charge finished")
        await expect(page.get_by_text("Its graph is on another shard")).to_be_visible()
        await expect(page.locator(".heading").get_by_role("button")).to_have_count(0)


async def test_a_run_is_read_and_steered_behind_a_path_prefix(router, open_page):  # noqa: F811
    key = "a/b %2F?#é"
    async with proxied(lambda: router) as url:
        async with working(router, expense()) as app:
            await app.start("expense", key=key, wait=True)
            page = await open_page(f"{url}/#/flows")
            await page.get_by_role("link", name="expense", exact=True).click()
            await page.locator(".runs a").click()
            await box(page, "charge").click()
            await expect(page.locator(".step-card")).to_contain_text("refund@1")
            await says(page, "manager", "waiting")
            await send(page, "Signal", "Send signal")
            await says(page, "finance", "waiting")
        await send(page, "Cancel run", "Cancel the run")
        await button(page, "Withdraw").click()
        await button(page, "Withdraw it").click()
        await expect(notice(page, "is queued")).to_have_count(0)
        assert page.url.startswith(f"{url}/#/flows/shop/expense/{part(key)}")
        await page.close()


async def test_an_open_run_and_its_queued_request_outlast_a_takeover(join, open_page):  # noqa: F811
    routers = [await asyncio.to_thread(join, storage_lease=5) for _ in range(2)]
    both, serving = ",".join(router.url for router in routers), [routers[0]]
    async with proxied(lambda: serving[0]) as url:
        async with working(None, expense(), url=both) as app:
            await app.start("expense", key="7", wait=True)
            page = await open_page(f"{url}/#/flows/shop/expense/7", provokes=["502", "503"])
            await says(page, "manager", "waiting")
        await send(page, "Signal", "Send signal")
        await expect(notice(page, "Signal approve is queued")).to_be_visible()

        serving[0] = routers[1]
        routers[0].kill()
        await expect(page.get_by_text("Lost the router")).to_be_visible()
        await asyncio.to_thread(leader_of, routers[1])
        await expect(page.get_by_text("Live", exact=True)).to_be_visible()
        await expect(notice(page, "Signal approve is queued")).to_be_visible()
        async with working(None, expense(), url=both):
            await says(page, "finance", "waiting")
            await send(page, "Signal", "Send signal")
            await says(page, "pay", "passed")
        await page.close()
