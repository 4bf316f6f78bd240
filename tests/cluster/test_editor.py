"""The flow editor on three shards, and on a standby that takes over."""

import asyncio

import pytest
from playwright.async_api import expect

from tardis_client.flows._names import CATALOG_KEY
from tardis_client.protocol import shard_of
from tests.cluster.rig import shards
from tests.cluster.test_flow_views import proxied
from tests.harness import PATIENCE
from tests.server.failover.rig import leader_of
from tests.web.page.conftest import browser, open_page  # noqa: F401 (fixtures)
from tests.web.page.drawing import (
    DESKTOP,
    EXPENSE,
    begin,
    box,
    confirm,
    confirm_deploy,
    deploy,
    dialog,
    editor_url,
    entry,
    has_steps,
    is_sound,
    item,
    office,
)
from tests.web.page.flow_scenes import notice
from tests.web.page.scenes import button

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def run_to_its_end(page):
    """From a flow's page, and back to it."""
    await confirm(page, "Start a run", "Start")
    await expect(page.locator(".heading .badge").first).to_have_text("Done")
    await page.go_back()


async def test_a_flow_is_drawn_run_changed_and_stopped_on_three_shards(start_fleet, open_page):  # noqa: F811
    fleet = await asyncio.to_thread(start_fleet, *shards(3))
    home, other = shard_of(CATALOG_KEY, 3), (shard_of(CATALOG_KEY, 3) + 1) % 3
    away = next(str(n) for n in range(99) if shard_of(f"expense:{n}", 3) == other)
    async with office(fleet[home], url=fleet.url) as app:
        page = await open_page(f"{fleet[home].url}/#/flows", **DESKTOP)
        await begin(page, "expense")
        await item(page, "pay@1").click()
        await confirm_deploy(page)
        for _ in range(4):  # Each gets a random key.
            await run_to_its_end(page)
        await button(page, "Start a run").click()
        await dialog(page).get_by_label("Key").fill(away)
        await button(page, "Start").click()
        await expect(dialog(page).get_by_role("alert")).to_contain_text(f"shard {other}")
        await button(page, "Cancel").click()

        await page.get_by_role("link", name="Edit", exact=True).click()
        await box(page, "pay").click()
        await item(page, "notify@1").click()
        await confirm_deploy(page, "notify")
        await app.start("expense", key=away, wait=True)
        await app.result("expense", away, timeout=PATIENCE)
        assert [name for name, _ in app.calls[-2:]] == ["pay", "notify"]
        await confirm(page, "Make current")
        await expect(box(page, "notify")).to_have_count(0)
        await confirm(page, "Stop")
        assert entry(fleet[home])["stopped"]
        for router in fleet:
            assert router.status()["attention"] == []

        await page.goto(editor_url(fleet[other]))
        await expect(notice(page, "The catalog of office is on another shard")).to_be_visible()
        await expect(button(page, "Deploy")).to_have_count(0)


async def test_an_open_draft_outlasts_a_takeover_and_is_deployed_on_the_new_leader(join, open_page):  # noqa: F811
    routers = [await asyncio.to_thread(join, storage_lease=5) for _ in range(2)]
    serving = [routers[0]]
    async with proxied(lambda: serving[0]) as url, office(routers[0], url=",".join(each.url for each in routers)):
        first = (await deploy(routers[0], EXPENSE))["revision"]
        page = await open_page(f"{url}/#/flows/office/~edit/expense", provokes=["502", "503"], **DESKTOP)
        await box(page, "pay").click()
        await item(page, "notify@1").click()
        await is_sound(page)

        serving[0] = routers[1]
        routers[0].kill()
        await expect(page.get_by_text("Lost the router")).to_be_visible()
        await page.get_by_label("Name", exact=True).fill("mail")
        await asyncio.to_thread(leader_of, routers[1])
        await expect(page.get_by_text("Live", exact=True)).to_be_visible()
        await has_steps(page, "reserve", "pay", "mail")
        await is_sound(page)
        await expect(notice(page, "No worker")).to_have_count(0)
        await confirm_deploy(page, "mail")
        await run_to_its_end(page)
        await confirm(page, "Make current")
        await expect(box(page, "mail")).to_have_count(0)
        await confirm(page, "Stop")
        assert (entry(routers[1])["revision"], entry(routers[1])["stopped"]) == (first, True)
        await page.close()
