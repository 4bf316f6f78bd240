"""The flow engine's own ids and events stay out of the console and the commands, unless asked for or in trouble."""

import asyncio
import contextlib
import json
import re

import pytest
from playwright.async_api import expect

from tardis_client.flows import Flow
from tests.harness import TARDIS, Process, until
from tests.web.page.flow_scenes import rejects, working
from tests.web.page.scenes import button, rows

pytestmark = pytest.mark.asyncio(loop_scope="module")


@contextlib.asynccontextmanager
async def ordered(router, **functions):
    """A run that has published `invoice.sent`, and waits with a timeout."""

    async def charge(ctx):
        ctx.publish("invoice.sent", {"order": 4711})

    flow = Flow("order", on="order.placed", key="id", start="charge").step("charge", run="charge@1", next="parcel")
    async with working(
        router, flow.wait("parcel", signals={"arrived": "end"}, timeout="14d"), charge=charge, **functions
    ) as app:
        router.pull("mailer", "invoice.sent")
        router.publish("order.placed", '{"id": 4711}', id="placed", publisher="web")
        await until(lambda: router.counts("flows.shop.runs")["delayed"] and router.status()["totals"]["pending"] == 2)
        yield app


async def dead_letter(router):
    router.publish("flows.shop.run.signal", "not JSON 4711", key="order:4711", id="broken", publisher="web")
    await until(lambda: router.counts("flows.shop.runs")["dead"])


async def test_the_overview_leaves_out_the_engines_types_of_whoever_steers_a_run(router, open_page):
    async with ordered(router):
        router.publish("flows.shop.run.signal", '{"name": "arrived"}', key="order:4711", publisher="web")
        page = await open_page(router.url)
        web = page.locator("table.clients tr").filter(has=page.get_by_role("link", name="web", exact=True))
        await expect(web.locator(".chip")).to_have_text(["order.placed"])
        await page.get_by_role("link", name="Show them").click()
        await expect(web).to_contain_text("flows.shop.run.signal")


async def test_the_overview_and_the_map_show_an_id_of_the_engine_only_in_trouble_or_on_request(router, open_page):
    async with ordered(router, refund=rejects) as app:
        page = await open_page(router.url)
        ids = page.locator("table.clients .lead a.name")
        await expect(ids).to_have_text(["mailer", "web"])
        await expect(page.locator(".engine")).to_contain_text("3 client ids of the flow engine are hidden")
        await expect(page.get_by_text("delayed event")).to_have_count(0)
        await page.get_by_role("link", name="Show them").click()
        await expect(ids).to_have_count(5)
        await page.get_by_role("link", name="Hide them").click()
        await page.get_by_label("Filter by id or type").fill("flows.shop.steps")
        await expect(ids).to_have_text(["flows.shop.steps"])

        await page.get_by_role("link", name="Map", exact=True).click()
        await expect(page.locator("ul.types .name")).to_have_text(["invoice.sent", "order.placed"])
        await expect(page.locator("ul.subscribers .name")).to_have_text(["mailer", "flows.shop"])
        await expect(page.locator(".causes .chip")).to_have_text(["order.placed", "the flows of shop", "invoice.sent"])
        await page.get_by_role("link", name="Show them").click()
        await expect(page.locator(".causes")).to_contain_text("flows.shop.run.start")

        await dead_letter(router)
        await app.cancel("order", 4711)
        await page.get_by_role("link", name="Overview").click()
        await expect(ids).to_have_text(["flows.shop.runs", "mailer", "web"])
        await page.locator(".attention").get_by_role("link", name="shop / order").click()
        await expect(page.get_by_role("heading", name="Parked runs")).to_be_visible()
        await expect(page.locator(".runs li")).to_contain_text("Parked while undoing")


async def test_tail_search_and_story_hide_its_events_and_say_how_many(router, open_page):
    async with ordered(router):
        own = router.call("/v1/events?type=flows.*")["events"]
        page = await open_page(f"{router.url}/#/tail")
        types = page.locator("a.event .name")
        engines = types.filter(has_text=re.compile(r"^flows\."))
        for view in ("tail", "events"):
            await page.goto(f"{router.url}/#/{view}")
            await expect(page.locator(".engine")).to_contain_text(f"{len(own)} events of the flow engine are hidden")
            await expect(types.last).to_have_text("order.placed")
            await expect(engines).to_have_count(0)
            await page.get_by_role("link", name="Show them").click()
            await expect(engines).to_have_count(len(own))
            await page.goto(f"{router.url}/#/{view}?type=flows.shop.run.start")
            await expect(types).to_have_text(["flows.shop.run.start"])
        await page.goto(f"{router.url}/#/events?text={own[0]['id']}")
        await expect(engines).to_have_count(1)

        await page.goto(f"{router.url}/#/events/placed")
        story = page.locator(".story .published a.name")
        await expect(page.locator(".story .depth-1 .published a.name")).to_have_text(["flow.shop.order.task.charge"])
        await expect(page.locator(".story .depth-2").filter(has_text="invoice.sent")).to_have_count(1)
        await expect(story.filter(has_text="flows.")).to_have_count(0)
        await page.get_by_role("link", name="Show them").click()
        await expect(story.nth(1)).to_have_text("flows.shop.run.start")

        await dead_letter(router)
        await until(lambda: router.status()["totals"]["dead"])
        await page.goto(f"{router.url}/#/events?text=4711")
        await expect(engines).to_have_text(["flows.shop.run.signal"])


async def test_a_flood_of_its_events_pushes_no_other_out_of_the_tail_or_a_search(router, open_page):
    router.publish("order.placed")
    for _ in range(300):
        router.publish("flows.shop.edge.words.a.b")
    page = await open_page(router.url)
    for view, hidden in (("tail", "Over 100 events"), ("events", "300 events")):
        await page.goto(f"{router.url}/#/{view}")
        await expect(page.locator(".engine")).to_contain_text(hidden)
        await expect(page.locator("a.event .name")).to_have_text(["order.placed"])


async def test_cancelling_all_delayed_events_spares_the_hidden_timers_of_runs(router, open_page):
    async with ordered(router):
        router.publish("reminder", delay=3600)
        page = await open_page(f"{router.url}/#/delayed")
        await expect(page.locator(".engine")).to_contain_text("1 delayed event of the flow engine is hidden")
        await expect(rows(page)).to_have_count(1)
        await button(page, "Cancel matching").click()
        await button(page, "Cancel for everyone").click()
        await expect(rows(page)).to_have_count(0)
        await page.get_by_role("link", name="Show them").click()
        await expect(rows(page)).to_contain_text("flows.shop.run.timer")


async def test_the_commands_hide_them_from_people_and_not_from_json(router, tmp_path):
    async def printed(*arguments):
        done = await asyncio.to_thread(router.cli, *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout, done.stderr

    async with ordered(router):
        out, _ = await printed("status")
        assert "flows.shop" not in out and "3 client ids of the flow engine are hidden" in out
        assert "flows.shop.steps" in (await printed("status", "--all"))[0]
        assert len(json.loads((await printed("status", "--json"))[0])["clients"]) == 5

        for command in (("find", "4711"), ("story", "placed")):
            out, said = await printed(*command)
            assert "flows.shop.run." not in out and "invoice.sent" in out
            whole = [json.loads(line) for line in (await printed(*command, "--json"))[0].splitlines()]
            own = [event for event in whole if event["type"].startswith("flows.")]
            assert f"{len(own)} events of the flow engine are hidden; --all shows them." in said
            assert "flows.shop.run.start" in (await printed(*command, "--all"))[0]
            assert own[0]["type"] in (await printed(command[0], own[0]["id"]))[0]
        assert "\n\u2514\u2500 flow.shop.order.task.charge" in out and "No client id subscribed" not in out
        assert "flows.shop.run.start" in (await printed("find", "4711", "--type", "flows.*"))[0]

        await dead_letter(router)
        out, _ = await printed("status")
        assert "flows.shop.runs" in out and "2 client ids of the flow engine are hidden" in out
        assert "flows.shop.run.signal" in (await printed("find", "4711"))[0]

    ways = {"plain": ["--count", "1"], "all": ["--all", "--count", "2"], "named": ["flows.*", "--count", "1"]}
    tails = {way: Process([*TARDIS, "tail", *ways[way]], tmp_path, way, {"TARDIS_URL": router.url}) for way in ways}
    try:
        await until(lambda: all("Watching" in tail.stderr for tail in tails.values()))
        for event_type in ("flows.shop.edge.a", "order.placed"):
            router.publish(event_type)
        await until(lambda: all(tail.popen.poll() == 0 for tail in tails.values()))
    finally:
        for tail in tails.values():
            tail.kill()
    assert ["flows.shop.edge.a" in tail.stdout for tail in tails.values()] == [False, True, True]
    assert "1 event of the flow engine is hidden" in tails["plain"].stderr
