"""Flows on the page, with real workers."""

import asyncio
import contextlib
import itertools
import random
import re

import pytest
from playwright.async_api import expect

from tardis_client import Reject
from tardis_client.flows import App, Flow, Outcome
from tests.web.page.scenes import button, part

pytestmark = pytest.mark.asyncio(loop_scope="module")


def order(last="thank"):
    flow = Flow("order", on="order.placed", key="order_id", start="charge")
    flow.step("charge", run="charge@1", next="parcel")
    flow.wait("parcel", signals={"parcel.delivered": last}, timeout="14d", on_timeout="give_up")
    flow.step(last, run="pass@1")
    flow.step("give_up", run="fail@1")
    return flow


@contextlib.asynccontextmanager
async def shop(router, flow, charge=None, refund=None):
    async def nothing(ctx):
        return None

    app = App("shop", url=router.url, grace=0)
    app.step("charge@1", undo="refund@1")(charge or nothing)
    app.step("refund@1")(refund or nothing)
    app.step("pass@1")(nothing)
    app.add(flow)
    async with app:
        await app.ready()
        yield app


def box(page, step):
    return page.locator(f'[data-step="{step}"]')


def says(page, step, text):
    return expect(box(page, step)).to_have_attribute("aria-label", re.compile(f"^{step}: {text};"))


async def test_a_run_is_followed_across_the_graph_signalled_and_seen_to_finish(router, open_page):
    key, paid = "<img src=x>/17 ?#", asyncio.Event()

    async def charge(ctx):
        await paid.wait()
        return {"charge_id": 2**63 + 1}

    page = await open_page(router.url)
    await expect(page.get_by_text("Live", exact=True)).to_be_visible()
    await expect(page.get_by_role("link", name="Flows", exact=True)).to_have_count(0)
    fetched = await page.evaluate("performance.getEntriesByType('resource').map(({name}) => name)")
    assert fetched
    assert [url for url in fetched if "flows" in url] == []

    async with shop(router, order(), charge) as app:
        await app.start("order", key=key, wait=True)
        await page.get_by_role("link", name="Flows", exact=True).click()
        await page.get_by_role("link", name="order", exact=True).click()
        await says(page, "charge", "1 run")
        await box(page, "charge").press("Enter")
        await expect(page.get_by_role("heading", name="Runs at charge")).to_be_visible()
        await page.get_by_role("link", name=key).click()
        await says(page, "charge", "running")
        await says(page, "parcel", "not reached")
        paid.set()
        await says(page, "parcel", "waiting")

        await button(page, "Signal").click()
        await page.get_by_role("textbox", name="Properties").fill("[1]")
        await button(page, "Send signal").click()
        await expect(page.get_by_role("dialog")).to_contain_text("must be a JSON object")
        await page.get_by_role("textbox", name="Properties").fill('{"by": "<b>ada</b>"}')
        await button(page, "Send signal").click()

        await expect(page.locator(".heading .badge")).to_have_text("Done")
        story = ["Started", "charge finished", "parcel got the signal parcel.delivered", "thank finished", "Done"]
        await expect(page.locator(".history li")).to_contain_text(story)
        taken = await page.locator(".arrow.lit").evaluate_all("all => all.map(arrow => arrow.dataset.edge)")
        assert set(taken) == {"(start) charge", "charge parcel", "parcel thank", "thank (after thank)"}
        await expect(page.locator("pre")).to_contain_text('"charge_id": 9223372036854775809')
        await expect(page.locator("pre")).to_contain_text("<b>ada</b>")
        assert page.url.endswith(f"#/flows/shop/order/{part(key)}")


async def test_a_run_of_an_old_revision_is_cancelled_parks_on_its_undo_and_is_retried(router, open_page):
    bank = {"open": False}

    async def refund(ctx):
        if not bank["open"]:
            raise Reject("the bank is shut")

    old = order()
    async with shop(router, old) as app:
        await app.start("order", key="17", wait=True)
        page = await open_page(f"{router.url}/#/flows/shop/order")
        await says(page, "parcel", "1 run")
    async with shop(router, order(last="survey"), refund=refund):
        await page.reload()
        await says(page, "survey", "0 runs")
        await says(page, "parcel", "0 runs")
        await page.get_by_role("link", name=f"{old.revision[:7]} 1 run").click()
        await says(page, "parcel", "1 run")
        await page.get_by_label("Open a run by its key").fill("17")
        await page.keyboard.press("Enter")
        await says(page, "thank", "not reached")

        await button(page, "Cancel run").click()
        await page.get_by_label("Reason").fill("ordered twice")
        await button(page, "Cancel the run").click()
        await says(page, "charge", "undo failed")
        await page.get_by_role("link", name="order", exact=True).click()
        await page.get_by_role("link", name="Parked 1").click()
        await expect(page.get_by_role("heading", name="Parked runs")).to_be_visible()
        await page.get_by_role("link", name="the bank is shut").click()
        bank["open"] = True
        await button(page, "Retry").click()
        await button(page.get_by_role("dialog"), "Retry").click()
        await says(page, "charge", "undone")
        await expect(page.locator(".notice")).to_have_text("Cancelled. ordered twice")


async def test_a_run_with_a_loop_and_a_transaction_that_can_only_fail_shows_its_path(router, open_page):
    async def count(ctx):
        turn = ctx.props.get("turn", 0) + 1
        return Outcome("again", {"turn": turn}) if turn < 60 else {"large": "x" * 20_000}

    flow = Flow("trip", start="count").step("count", run="charge@1", outcomes={"again": "count"}, next="booking")
    flow.transaction("booking", start="book", next="go", on_failure="stay")
    flow.step("book", run="pass@1", undo="refund@1", next="pay").step("pay", run="fail@1")
    flow.step("go", run="pass@1").step("stay", run="pass@1")
    async with shop(router, flow, count) as app:
        await app.result("trip", await app.start("trip", key="k"))
    page = await open_page(f"{router.url}/#/flows/shop/trip/k")
    for step, text in {"book": "undone", "pay": "failed", "go": "not reached", "stay": "passed"}.items():
        await says(page, step, text)
    await expect(box(page, "count").locator(".mark")).to_contain_text("60")
    await expect(page.locator("pre")).to_contain_text("x" * 20_000)
    await page.get_by_role("button", name="Show earlier").click()
    await expect(page.locator(".timeline li").first).to_contain_text("Started")


async def test_a_topology_shows_the_rate_and_backlog_of_each_edge(router, open_page):
    async def twice(ctx):
        return [{}, {}]

    words = Flow("words", mode="stream", on="line", start="split")
    words.step("split", run="charge@1", next="count").step("count", run="pass@1")
    async with shop(router, words, twice):
        await asyncio.to_thread(router.call, "/v1/clients/flows.shop.words.count/pause", {})
        page = await open_page(f"{router.url}/#/flows/shop/words")
        first, second = (page.locator(f'.tag[data-edge="{edge}"]') for edge in ("(start) split", "split count"))
        await expect(first).to_have_text("0/s · 0 pending")
        await asyncio.to_thread(router.publish, "line", {})
        await expect(first).to_have_text(re.compile(r"^(?!0/)[\d.]+/s · 0 pending"))
        await expect(second).to_contain_text("· 2 pending")


def tangle(seed):
    """Over fifty steps: a fork and a transaction, then a chain with loops, jumps and a shared failure edge."""
    chance = random.Random(seed)
    flow = Flow("tangle", start="both")
    flow.fork("both", branches=["left", "right"], join="met").join("met", next="booking")
    flow.step("left", run="pass@1", next="met").map("right", over="items", run="pass@1", next="met")
    flow.transaction("booking", start="book", next="s0", on_failure="sorry").step("book", run="pass@1")
    for number in range(45):
        onward, other = f"s{number + 1}", f"s{min(45, max(0, number + chance.randint(-4, 4)))}"
        if number % 5 == 0:
            flow.wait(f"s{number}", signals={"go.on": onward}, timeout="1h", on_timeout=other)
        elif number % 3 == 0:
            flow.step(f"s{number}", run="pass@1", next=onward, outcomes={"other": other}, on_failure="sorry")
        else:
            flow.step(f"s{number}", run="pass@1", next=onward)
    return flow.step("s45", run="pass@1", outcomes={"again": "s45", "enough": "end"}).step("sorry", run="fail@1")


async def test_fifty_tangled_steps_stay_apart_and_readable_on_a_phone(router, open_page):
    flow = tangle(1)
    async with shop(router, flow):
        page = await open_page(f"{router.url}/#/flows/shop/tangle", viewport={"width": 390, "height": 800})
        await expect(page.locator("a.stop")).to_have_count(len(flow.steps))
    measure = "all => all.map(shape => shape.getBoundingClientRect().toJSON())"
    for a, b in itertools.combinations(await page.locator(".outline, .tag rect").evaluate_all(measure), 2):
        assert a["right"] <= b["left"] or b["right"] <= a["left"] or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]
    assert min(shape["height"] for shape in await page.locator("a.stop .outline").evaluate_all(measure)) > 35
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
